//! The tower service that every request goes through, in the proxy and in the library's layer alike.
//!
//! [`Frontend`] answers memory hits itself, before any future is allocated. It passes every other
//! request on to an axum `Router`, which costs about a microsecond more.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::Router;
use axum::handler::HandlerWithoutStateExt;
use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::{BoxFuture, Either};
use http::request::Parts;
use http::{Method, Request, Response, Uri};
use tower::{BoxError, Service};

use crate::cache::{Answer, Backend, Context, CorsRequest, Engine};
use crate::http::body::Body;
use crate::policy::outcome::Reason;
use crate::telemetry::evidence::Answered;
use crate::telemetry::trace::Span;

/// What stands between clients and the engine, and is all that the proxy and the layer differ in.
pub(crate) trait Gateway: Send + Sync + 'static {
    /// What it needs to know about a client's connection.
    type Connection: Clone + Send + Sync;

    /// What it knows about one request: the engine's context, and whatever it needs itself.
    type Visit: From<Context> + Borrow<Context> + Clone + Send + Sync;

    fn engine(&self) -> &Engine;

    /// The backend of the route that [`Self::admit`] picked.
    fn backend(&self, visit: &Self::Visit) -> &Backend;

    /// Does what can be done without waiting: cleans the head, and fills in the context.
    fn admit(&self, head: &mut Parts, visit: &mut Self::Visit, connection: &Self::Connection) -> Admission;

    /// Answers an admitted request that was not a memory hit.
    fn forward(
        &self,
        request: axum::extract::Request,
        visit: &mut Self::Visit,
        connection: &Self::Connection,
    ) -> impl Future<Output = Answer> + Send;

    /// Writes a request's line in the access log, if there is one.
    fn log(&self, _: &Self::Visit, _: &Answer, _took: Duration, _: &Span) {}
}

pub(crate) enum Admission {
    /// Nothing stands between the request and the cache.
    Cleared,
    /// The request must be forwarded even if memory has its entry, as when a guard has to ask Redis.
    Pending,
    Refused(Box<Answer>),
}

/// What a request takes through the router, as its one extension.
struct Admitted<G: Gateway> {
    gateway: Arc<G>,
    connection: G::Connection,
    visit: G::Visit,
}

impl<G: Gateway> Clone for Admitted<G> {
    fn clone(&self) -> Self {
        Self { gateway: self.gateway.clone(), connection: self.connection.clone(), visit: self.visit.clone() }
    }
}

pub(crate) struct Frontend<G: Gateway> {
    /// A reload swaps this. Each request keeps the gateway that admitted it.
    gateway: Arc<ArcSwap<G>>,
    connection: G::Connection,
    router: Router,
}

impl<G: Gateway> Frontend<G> {
    pub(crate) fn new(gateway: Arc<ArcSwap<G>>, connection: G::Connection) -> Self {
        // As a service and not as a handler, or axum would give an empty answer to HEAD a length of 0.
        let router = Router::new().fallback_service(forward::<G>.into_service());
        Self { gateway, connection, router }
    }

    /// The same service, for the requests of another connection.
    pub(crate) fn for_connection(&self, connection: G::Connection) -> Self {
        Self { gateway: self.gateway.clone(), connection, router: self.router.clone() }
    }
}

impl<G: Gateway> Clone for Frontend<G> {
    fn clone(&self) -> Self {
        self.for_connection(self.connection.clone())
    }
}

impl<G: Gateway, B> Service<Request<B>> for Frontend<G>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<
        Ready<Result<Response<Body>, Infallible>>,
        BoxFuture<'static, Result<Response<Body>, Infallible>>,
    >;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut context, gateway) = (Context::new(), self.gateway.load());
        let (mut head, body) = request.into_parts();
        context.cors = CorsRequest::of(&head);
        let mut visit = G::Visit::from(context);
        let admission = gateway.admit(&mut head, &mut visit, &self.connection);
        let (backend, context): (_, &Context) = (gateway.backend(&visit), visit.borrow());
        let span = Span::of_request(&head, || &backend.route.name, context.client);
        if let Some(recorder) = &backend.recorder {
            recorder.requested(&backend.route, &head, &context.key.headers, context.began);
        }
        let answer = match admission {
            Admission::Cleared if body.is_end_stream() => gateway.engine().hit(backend, &mut head, context),
            Admission::Cleared | Admission::Pending => None,
            Admission::Refused(answer) => Some(*answer),
        };
        if let Some(answer) = answer {
            return Either::Left(ready(Ok(finish(
                answer,
                &head.method,
                &head.uri,
                &**gateway,
                &visit,
                &span,
            ))));
        }
        let (gateway, connection) = (Arc::clone(&gateway), self.connection.clone());
        head.extensions.insert(Admitted { gateway, connection, visit });
        let routed = span.scope(self.router.call(Request::from_parts(head, body)));
        Either::Right(Box::pin(
            routed.map_ok(|response| response.map(|body| Body::with_idle_timeout(body, Duration::MAX))),
        ))
    }
}

/// The router's handler for every method and path.
async fn forward<G: Gateway>(mut request: axum::extract::Request) -> axum::response::Response {
    // It is taken out, where axum's `Extension` extractor would copy it.
    let Some(admitted) = request.extensions_mut().remove::<Admitted<G>>() else {
        unreachable!("only `Frontend::call` calls the router, and it admits every request first")
    };
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut forwarded = Forwarded { admitted, method, uri, span: Span::current(), is_finished: false };
    let Admitted { gateway, connection, visit } = &mut forwarded.admitted;
    let answer = gateway.forward(request, visit, connection).await;
    forwarded.finish(answer).map(axum::body::Body::new)
}

/// A request that is waiting for its response. If its client hangs up, it is dropped, and is still counted and logged.
struct Forwarded<G: Gateway> {
    admitted: Admitted<G>,
    method: Method,
    uri: Uri,
    span: Span,
    is_finished: bool,
}

impl<G: Gateway> Forwarded<G> {
    fn finish(&mut self, answer: Answer) -> Response<Body> {
        self.is_finished = true;
        let Admitted { gateway, visit, .. } = &self.admitted;
        finish(answer, &self.method, &self.uri, &**gateway, visit, &self.span)
    }
}

impl<G: Gateway> Drop for Forwarded<G> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.finish(Answer::failed(&Reason::ClientGone.into()));
        }
    }
}

/// The last step for every request: an error gets its CORS headers, the response gets its route's
/// `response_headers`, and the request is counted, logged and traced.
fn finish<G: Gateway>(
    mut answer: Answer,
    method: &Method,
    uri: &Uri,
    gateway: &G,
    visit: &G::Visit,
    span: &Span,
) -> Response<Body> {
    let context: &Context = visit.borrow();
    let (backend, took) = (gateway.backend(visit), context.began.elapsed());
    if let Some(request) = &context.cors {
        let (cors, headers) = (&gateway.engine().cors, answer.response.headers_mut());
        if answer.is_own_error {
            cors.add_to_error(&backend.route, request, headers);
        } else {
            cors.remember(&backend.route, request, headers);
        }
    }
    if let Some(headers) = &backend.route.response_headers {
        headers.apply(answer.response.headers_mut(), answer.outcome, &context.key.headers);
    }
    backend.metrics.answered(answer.outcome, took, answer.cost);
    if let Some(recorder) = &backend.recorder {
        let (route, status) = (&backend.route, answer.response.status());
        recorder.answered(&Answered {
            route,
            method,
            uri,
            began: context.began,
            status,
            outcome: answer.outcome,
        });
    }
    gateway.log(visit, &answer, took, span);
    if span.is_on() {
        let (outcome, reason) = answer.outcome.labels();
        span.end_request(answer.response.status(), outcome, reason);
    }
    answer.for_method(method).response
}
