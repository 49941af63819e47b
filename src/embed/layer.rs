//! The engine as a tower layer, with the service behind it for an origin.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::OriginalUri;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri, header};
use http_body::Body as _;
use tower::{BoxError, Layer, Service, ServiceExt};

use super::policy::as_origin;
use super::{Cache, Policy};
use crate::body::Body;
use crate::cache::{Answer, Backend};
use crate::clock::Moment;
use crate::origin::{Origin, OriginResponse, Turn};
use crate::policy::outcome::Failure;
use crate::policy::outcome::Reason;
use crate::route::{Route, Routes};

const ROUTE: &str = "(layer)";

/// Caches the responses of an axum service. Made by [`Cache::layer`].
#[derive(Clone, Debug)]
pub struct CacheLayer {
    cache: Cache,
    routes: Arc<Routes>,
    timeout: Duration,
}

/// A service behind a [`CacheLayer`].
#[derive(Clone)]
pub struct CacheService {
    layer: CacheLayer,
    source: Arc<Backend>,
}

/// On a request that has been through a layer. A second one, waiting for the same key, would wait for ever.
#[derive(Clone)]
struct Layered;

/// The URL as the service expects it, which under `Router::nest` is shorter than the one that is keyed.
#[derive(Clone)]
struct InnerUri(Uri);

impl Cache {
    /// A layer that does for an axum service what the proxy does for an origin, with its default rules.
    ///
    /// GET and HEAD are cached by host, path, query and `Vary`. Unless the policy says otherwise, a
    /// request with `Authorization`, `Cookie` or `X-Api-Key` is not cached. Nor is an answer that is
    /// `private` or sets a cookie. Of two layers on one request, only the outer one caches.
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
    pub fn layer(&self, policy: &Policy) -> CacheLayer {
        self.layer_in_scope(&[ROUTE], policy)
    }

    /// A [`layer`](Self::layer) whose entries no layer of another name can see.
    ///
    /// Name your layers if two applications or routers share one cache or Redis prefix. Otherwise a
    /// client that sends the other's `Host` is served the other's pages.
    #[must_use]
    pub fn named_layer(&self, name: &str, policy: &Policy) -> CacheLayer {
        self.layer_in_scope(&[name, "(named layer)"], policy)
    }

    fn layer_in_scope(&self, scope: &[&str], policy: &Policy) -> CacheLayer {
        let mut rules = policy.rules.clone();
        rules.key.headers.push(header::HOST);
        let scope = policy.tags.iter().map(String::as_str).chain(scope.iter().copied());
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
        let source = Backend {
            route: self.routes.all()[0].clone(),
            origin: Arc::new(Behind { service, timeout: self.timeout }),
            metrics: self.cache.engine().metrics.route(ROUTE),
        };
        CacheService { layer: self.clone(), source: Arc::new(source) }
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
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (this, request) = (
            self.clone(),
            request.map(|body| Body::with_idle_timeout(axum::body::Body::new(body), Duration::MAX)),
        );
        Box::pin(async move { Ok(this.answer(request).await.map(axum::body::Body::new)) })
    }
}

impl CacheService {
    async fn answer(self, request: Request<Body>) -> Response<Body> {
        let (began, engine) = (Moment::now(), self.layer.cache.engine());
        let (mut head, body) = request.into_parts();
        if head.extensions.insert(Layered).is_some() {
            let answered = self.source.call(Request::from_parts(head, body), Turn::Queue).await;
            return answered
                .map_or_else(|failure| Answer::failed(&failure).response, |answered| answered.response);
        }
        if let Some(OriginalUri(whole)) = head.extensions.get().cloned() {
            let inner = std::mem::replace(&mut head.uri, whole);
            head.extensions.insert(InnerUri(inner));
        }
        if let Some(host) = head.uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
            head.headers.insert(header::HOST, host);
        }
        let method = head.method.clone();
        let answer = if head.headers.contains_key(header::UPGRADE) && method.is_safe() {
            self.source.pass(Request::from_parts(head, body), Reason::Upgrade).await
        } else if let Some(hit) =
            body.is_end_stream().then(|| engine.hit(&self.source, &mut head, began)).flatten()
        {
            hit
        } else {
            engine.answer(&self.source, &self.layer.routes, head, body).await
        };
        self.source.conclude(answer, &method, began)
    }
}

impl std::fmt::Debug for CacheService {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CacheService").field("layer", &self.layer).finish_non_exhaustive()
    }
}

struct Behind<S> {
    service: S,
    timeout: Duration,
}

impl<S> Origin for Behind<S>
where
    S: Service<axum::extract::Request, Response: IntoResponse, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    fn send(&self, mut request: Request<Body>, _: Turn) -> BoxFuture<'_, Result<OriginResponse, Failure>> {
        if let Some(InnerUri(uri)) = request.extensions_mut().remove() {
            *request.uri_mut() = uri;
        }
        let call = self.service.clone().oneshot(request.map(axum::body::Body::new));
        Box::pin(as_origin(self.timeout, async {
            let response = call.await.map_err(Into::into)?.into_response();
            Ok(response.map(|body| Body::with_idle_timeout(body, Duration::MAX)))
        }))
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }
}
