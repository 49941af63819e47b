//! Answers `server.health_path` on the proxy's own listener, as `/readyz` answers on the admin listener.
//!
//! This comes before routes, so a probe needs no `Host`, meets no guard, and is neither counted nor logged.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use arc_swap::ArcSwapOption;
use futures_util::future::Either;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use tower::Service;

use crate::http::body::Body;
use crate::server::admin::Readiness;

pub(super) struct HealthPath {
    path: ArcSwapOption<String>,
    pub(super) readiness: Arc<Mutex<Readiness>>,
}

/// Passes every request but a probe on to `inner`.
pub(super) struct WithHealthPath<S> {
    health: Arc<HealthPath>,
    inner: S,
}

impl HealthPath {
    pub(super) fn new(path: Option<String>) -> Self {
        Self { path: ArcSwapOption::from_pointee(path), readiness: Arc::new(Mutex::new(Readiness::Starting)) }
    }

    /// Moves the path, for open connections too.
    pub(super) fn set(&self, path: Option<String>) {
        self.path.store(path.map(Arc::new));
    }

    pub(super) fn before<S>(self: &Arc<Self>, inner: S) -> WithHealthPath<S> {
        WithHealthPath { health: self.clone(), inner }
    }

    fn answer(&self, method: &Method) -> Response<Body> {
        // HAProxy probes with OPTIONS unless it is told otherwise.
        let (status, text) = match *method {
            Method::GET | Method::HEAD | Method::OPTIONS => self.readiness.lock().answer(),
            _ => (StatusCode::METHOD_NOT_ALLOWED, ""),
        };
        let mut response =
            Response::new(if method == Method::HEAD { Body::empty() } else { Body::Whole(text.into()) });
        *response.status_mut() = status;
        response.headers_mut().extend([
            (header::ALLOW, HeaderValue::from_static("GET, HEAD, OPTIONS")),
            (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
            (header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")),
            (header::CONTENT_LENGTH, text.len().into()),
        ]);
        response
    }
}

impl<S, B> Service<Request<B>> for WithHealthPath<S>
where
    S: Service<Request<B>, Response = Response<Body>, Error = Infallible>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<Ready<Result<Response<Body>, Infallible>>, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        if self.health.path.load().as_deref().is_some_and(|path| path == request.uri().path()) {
            return Either::Left(ready(Ok(self.health.answer(request.method()))));
        }
        Either::Right(self.inner.call(request))
    }
}
