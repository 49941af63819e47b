//! The whole proxy as a tower service, for an axum application to mount.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::ConnectInfo;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Request;
use tower::{BoxError, Service};

use super::cache::Cache;
use super::error::Error;
use crate::address::Address;
use crate::cache::frontend::Frontend;
use crate::proxy::config::Inputs;
use crate::proxy::gateway::{Peer, Site};
use crate::proxy::running::RunningProxy;

/// The proxy as a service, built from the TOML that `herdless serve` reads. Clones share it.
///
/// The application owns the listener, so `[admin]` and the listener's settings in `[server]` have no
/// effect, and a warning in the log says so. Serve with `into_make_service_with_connect_info::<SocketAddr>()`,
/// or every client counts as `0.0.0.0`. Under `nest_service`, routes and the origin see the path without the prefix.
///
/// ```
/// use axum::{Router, routing::get};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), herdless::Error> {
/// let proxy = herdless::Proxy::from_toml("upstream.url = 'http://127.0.0.1:3000'").await?;
/// let app: Router = Router::new().route("/hello", get(async || "hello")).fallback_service(proxy.clone());
///
/// proxy.cache().invalidate_url("/shop/1").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Proxy {
    frontend: Frontend<Site>,
    cache: Cache,
    running: Arc<RunningProxy>,
}

impl Proxy {
    /// Starts a proxy from a config file, and waits until it is ready, as `/readyz` would.
    ///
    /// # Errors
    ///
    /// [`Error::Settings`], with the line to blame and the fix. A Redis that does not answer is not an error.
    pub async fn from_file(file: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::start(Inputs { file: Some(file.into()), ..Inputs::default() }).await
    }

    /// Like [`from_file`](Self::from_file), for the text of one. Relative paths start from the working directory.
    ///
    /// # Errors
    ///
    /// [`Error::Settings`], with the setting to blame and the fix.
    pub async fn from_toml(text: &str) -> Result<Self, Error> {
        Self::start(Inputs { text: text.into(), ..Inputs::default() }).await
    }

    /// The proxy's cache: for purging, for its figures, and for shutting down.
    #[must_use]
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    async fn start(inputs: Inputs) -> Result<Self, Error> {
        // With these addresses, nothing in the file can clash with listeners that are never opened.
        let unused = Some((Ipv4Addr::LOCALHOST, 0).into());
        let config =
            Inputs { listen: unused.map(Address::Tcp), admin_listen: unused, is_mounted: true, ..inputs }
                .load()
                .map_err(Error::settings)?;
        let running = Arc::new(RunningProxy::start(config).map_err(Error::settings)?);
        let site = running.site();
        let proxy = Self {
            frontend: running.frontend(),
            cache: Cache::new(site.engine.clone(), site.routes.clone()),
            running,
        };
        proxy.running.ready().await;
        Ok(proxy)
    }
}

impl<B> Service<Request<B>> for Proxy
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = axum::response::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
        let address = peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip());
        let answer =
            self.frontend.for_connection(Peer::new(address, self.running.site().secure)).call(request);
        // The service may be the last handle, and dropping that stops the engine.
        let cache = self.cache.clone();
        Box::pin(async move {
            let Ok(response) = answer.await;
            drop(cache);
            Ok(response.map(axum::body::Body::new))
        })
    }
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proxy").field("cache", &self.cache).finish_non_exhaustive()
    }
}
