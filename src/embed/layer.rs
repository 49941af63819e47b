//! The engine as a tower layer, with the service behind it for an origin.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::extract::OriginalUri;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, header};
use tower::{BoxError, Layer, Service, ServiceExt};

use super::cache::Cache;
use super::policy::{Policy, as_origin};
use crate::cache::frontend::{Admission, Frontend, Gateway};
use crate::cache::origin::{Origin, OriginResponse, Turn};
use crate::cache::{Answer, Backend, Context, Engine};
use crate::http::body::Body;
use crate::policy::key::headers::KeyedHeaders;
use crate::policy::outcome::{Failure, Reason};
use crate::route::{Route, Routes};
use crate::tasks::INSTANCE;

const ROUTE: &str = "(layer)";

/// Caches the responses of an axum service. Made by [`Cache::named_layer`].
#[derive(Clone, Debug)]
pub struct CacheLayer {
    cache: Cache,
    routes: Arc<Routes>,
    timeout: Duration,
}

/// A service behind a [`CacheLayer`].
#[derive(Clone)]
pub struct CacheService {
    frontend: Frontend<LayerGateway>,
    /// The service itself, for requests that another layer has taken on already.
    inner: Arc<dyn Origin>,
}

impl Cache {
    /// A layer that does for an axum service what the proxy does for an origin, with its default rules.
    ///
    /// GET and HEAD are cached by host, path, query and `Vary`. Unless the policy says otherwise, a
    /// request with `Authorization`, `Cookie` or `X-Api-Key` is not cached. Nor is an answer that is
    /// `private` or sets a cookie. Of two layers on one request, only the outer one caches.
    ///
    /// Layers share entries only if they have the same `name`. Give each application or router its own,
    /// or a client that sends another's `Host` would be served that one's pages.
    ///
    /// If you tell users apart by anything else, say so in `Vary`. A successful write purges its path.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use axum::{Router, body::Body, http::Request, routing::get};
    /// use herdless::{Cache, Policy};
    /// use tower::ServiceExt;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = Cache::builder().connect().await?;
    /// let app = Router::new()
    ///     .route("/menu", get(async || "soup"))
    ///     .layer(cache.named_layer("public", &Policy::new(Duration::from_secs(3600))));
    ///
    /// for expected in ["None", "3600"] {
    ///     let response = app.clone().oneshot(Request::get("/menu").body(Body::empty())?).await?;
    ///     assert_eq!(response.headers()["x-cache-ttl"], expected);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn named_layer(&self, name: &str, policy: &Policy) -> CacheLayer {
        let mut rules = policy.rules.clone();
        rules.key.headers.push(header::HOST);
        let scope = policy.tags.iter().map(String::as_str).chain([name, "(named layer)"]);
        let routes = Arc::new(Routes::new(policy.tagged(Route::plain(ROUTE, rules, scope))));
        CacheLayer { cache: self.clone(), routes, timeout: policy.timeout }
    }
}

impl<S> Layer<S> for CacheLayer
where
    S: Service<axum::extract::Request, Response: IntoResponse, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    type Service = CacheService;

    fn layer(&self, service: S) -> CacheService {
        let inner: Arc<dyn Origin> = Arc::new(InnerService { service, timeout: self.timeout });
        let metrics = self.cache.engine().metrics.route(ROUTE);
        let backend = Arc::new(Backend {
            route: self.routes.all()[0].clone(),
            origin: inner.clone(),
            metrics,
            recorder: None,
            confirmer: None,
        });
        let gateway = LayerGateway { layer: self.clone(), backend };
        CacheService { frontend: Frontend::new(Arc::new(ArcSwap::from_pointee(gateway)), ()), inner }
    }
}

impl<B> Service<Request<B>> for CacheService
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = axum::response::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    /// Always ready: a hit does not need the service, and a fill waits for it.
    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        if request.extensions().get::<FromOuterLayer>().is_none() {
            return Box::pin(
                self.frontend.call(request).map_ok(|response| response.map(axum::body::Body::new)),
            );
        }
        let (inner, request) = (self.inner.clone(), request.map(|body| adopt(axum::body::Body::new(body))));
        Box::pin(async move {
            let sent = inner.send(request, INSTANCE, Turn::Queue).await;
            let response =
                sent.map_or_else(|failure| Answer::failed(&failure).response, |sent| sent.response);
            Ok(response.map(axum::body::Body::new))
        })
    }
}

/// A gateway with one route and no guards. The application's own server has dealt with the connection.
struct LayerGateway {
    layer: CacheLayer,
    backend: Arc<Backend>,
}

impl Gateway for LayerGateway {
    type Connection = ();
    type Visit = Context;

    fn engine(&self) -> &Engine {
        self.layer.cache.engine()
    }

    fn backend(&self, _: &Context) -> &Backend {
        &self.backend
    }

    fn admit(&self, head: &mut Parts, context: &mut Context, (): &()) -> Admission {
        // `Router::nest` cuts its prefix off the URL. The key has the whole URL, and the service gets the cut one.
        if let Some(OriginalUri(whole)) = head.extensions.get().cloned() {
            context.origin_uri = Some(Box::new(std::mem::replace(&mut head.uri, whole)));
        }
        if let Some(host) = head.uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
            head.headers.insert(header::HOST, host);
        }
        context.key.headers = KeyedHeaders::of(head, &self.backend.route.rules, |_, _| false);
        if is_upgrade(&head.method, &head.headers) { Admission::Pending } else { Admission::Cleared }
    }

    async fn forward(&self, request: axum::extract::Request, context: &mut Context, (): &()) -> Answer {
        let request = request.map(adopt);
        if is_upgrade(request.method(), request.headers()) {
            return self.backend.pass(request, context, Reason::Upgrade).await;
        }
        self.layer.cache.engine().answer(&self.backend, &self.layer.routes, request, context).await
    }
}

fn is_upgrade(method: &http::Method, request: &http::HeaderMap) -> bool {
    request.contains_key(header::UPGRADE) && method.is_safe()
}

/// Timeouts on the application's own bodies are the application's business.
fn adopt(body: axum::body::Body) -> Body {
    Body::with_idle_timeout(body, Duration::MAX)
}

impl std::fmt::Debug for CacheService {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CacheService").finish_non_exhaustive()
    }
}

/// Marks a request that a layer has passed on. An inner layer does not cache it again, since that
/// could mean waiting for the outer layer's fill, for ever.
#[derive(Clone)]
struct FromOuterLayer;

/// The service behind a layer, as an origin.
struct InnerService<S> {
    service: S,
    timeout: Duration,
}

impl<S> Origin for InnerService<S>
where
    S: Service<axum::extract::Request, Response: IntoResponse, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    fn send(
        &self,
        mut request: Request<Body>,
        _: IpAddr,
        turn: Turn,
    ) -> BoxFuture<'_, Result<OriginResponse, Failure>> {
        request.extensions_mut().insert(FromOuterLayer);
        let (ready, client_gone) = (self.service.clone().ready_oneshot(), turn.client_gone());
        Box::pin(async move {
            let mut is_abandoned = false;
            let result = as_origin(self.timeout, async {
                let mut service = ready.await.map_err(Into::into)?;
                is_abandoned = client_gone.is_some_and(|gone| gone.is_cancelled());
                if is_abandoned {
                    return Err("its client has gone".into());
                }
                let response = service.call(request.map(axum::body::Body::new)).await.map_err(Into::into)?;
                Ok(response.into_response().map(adopt))
            })
            .await;
            if is_abandoned { Err(Reason::ClientGone.into()) } else { result }
        })
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }
}
