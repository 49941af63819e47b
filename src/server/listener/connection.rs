//! One client's connection: TLS, then HTTP/1.1 or HTTP/2, until either side has had enough.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{Either, select};
use http::{Request, Response, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder};

use super::activity::{Activity, Order};
use super::cork::cork;
use super::http2;
use super::port::{Accepted, opens_as_http2};
use super::socket::{ClientSocket, Stream};
use crate::http::body::{Body, Observed, Progress};
use crate::proxy::gateway::Peer;

const LARGEST_HEAD: u32 = 64 << 10;
/// What hyper may buffer in each direction. Its default is 400 KiB, which every slow client would fill.
const HTTP1_BUFFER: usize = LARGEST_HEAD as usize + (8 << 10);

/// The tower service that answers one connection's requests. It must be always ready, as an axum
/// `Router` is, because hyper has no way to wait for it.
pub(crate) trait HttpService:
    Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send> + Send + 'static
{
}

impl<S> HttpService for S where
    S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Send
        + 'static
{
}

/// Makes the service for each connection out of a router that does not care who the peer is.
pub(crate) fn for_every_peer(
    router: axum::Router,
) -> impl Fn(Peer) -> BoxCloneSyncService<Request<Incoming>, Response<Body>, Infallible> {
    let service = ServiceBuilder::new()
        .map_request(|request: Request<Incoming>| request.map(Body::upload))
        .map_response(|response: axum::response::Response| {
            response.map(|body| Body::with_idle_timeout(body, Duration::MAX))
        })
        .service(router);
    move |_| BoxCloneSyncService::new(service.clone())
}

pub(super) async fn serve(
    mut stream: Accepted,
    tls: Option<Arc<ServerConfig>>,
    service: impl HttpService,
    activity: Arc<Activity>,
) {
    if let Some(tls) = tls {
        // Boxed, so that plain connections do not pay for the room that TLS takes.
        return Box::pin(serve_tls(stream, tls, service, activity)).await;
    }
    if let Some(is_http2) = opened(opens_as_http2(&mut stream), &activity).await {
        speak(stream, is_http2, service, activity).await;
    }
}

async fn serve_tls(
    stream: Accepted,
    tls: Arc<ServerConfig>,
    service: impl HttpService,
    activity: Arc<Activity>,
) {
    if let Some(stream) = opened(TlsAcceptor::from(tls).accept(stream), &activity).await {
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        speak(stream, is_http2, service, activity).await;
    }
}

/// Waits for a TLS handshake or a first read, unless the connection is ordered to finish before that.
async fn opened<T>(opening: impl Future<Output = std::io::Result<T>>, activity: &Activity) -> Option<T> {
    match select(pin!(opening), pin!(activity.ordered(Order::Finish))).await {
        Either::Left((opened, _)) => opened.ok(),
        Either::Right(_) => None,
    }
}

async fn speak(stream: impl Stream, is_http2: bool, service: impl HttpService, activity: Arc<Activity>) {
    let stream = ClientSocket::new(stream, activity.clone(), is_http2);
    let (service, shared) = (RefCell::new(service), activity.clone());
    let service = service_fn(move |request: Request<Incoming>| {
        let version = request.version();
        shared.progressed();
        shared.has_upload.store(!is_http2 && !request.body().is_end_stream(), Ordering::Relaxed);
        respond(service.borrow_mut().call(request), shared.clone(), version)
    });
    if is_http2 {
        let (stream, cork) = cork(stream);
        let mut builder = http2::builder(activity.idle_timeout);
        let connection =
            builder.max_header_list_size(LARGEST_HEAD).serve_connection(TokioIo::new(stream), service);
        let finish = hyper::server::conn::http2::Connection::graceful_shutdown;
        Box::pin(cork.send_after_each_poll(drive(connection, finish, &activity))).await;
    } else {
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_header_size(LARGEST_HEAD as usize).max_buf_size(HTTP1_BUFFER);
        let connection = builder.serve_connection(TokioIo::new(stream), service).with_upgrades();
        drive(connection, http1::UpgradeableConnection::graceful_shutdown, &activity).await;
    }
}

/// Runs a connection until it ends or is ordered to. Its errors are not logged, because any client
/// can cause them.
async fn drive<C: Future>(connection: C, finish: fn(Pin<&mut C>), activity: &Activity) {
    let mut connection = pin!(connection);
    if let Either::Right(_) = select(connection.as_mut(), pin!(activity.ordered(Order::Finish))).await {
        finish(connection.as_mut());
        select(connection, pin!(activity.ordered(Order::Close))).await;
    }
}

/// Awaits a response, and has its body keep the connection's timeouts informed.
async fn respond(
    answer: impl Future<Output = Result<Response<Body>, Infallible>>,
    activity: Arc<Activity>,
    version: Version,
) -> Result<Response<Observed<Body, impl FnMut(Progress) + Send + Unpin + 'static>>, Infallible> {
    // While the client waits for a response, its silence does not count towards the idle timeout.
    let (mut answer, mut waiting) = (pin!(answer), None);
    let Ok(response) = poll_fn(|cx| {
        let polled = answer.as_mut().poll(cx);
        if polled.is_pending() {
            waiting.get_or_insert_with(|| activity.wait());
        }
        polled
    })
    .await;
    drop(waiting);
    let mut waiting = None;
    let observer = move |progress| {
        drop(std::mem::replace(&mut waiting, (progress == Progress::Waiting).then(|| activity.wait())));
        if version == Version::HTTP_2 {
            activity.progressed();
            http2::report(progress);
        }
        // HTTP/1.0 has no chunks, so a clean close would say that the body is whole.
        if version == Version::HTTP_10 && matches!(progress, Progress::Stalled | Progress::CutOff) {
            activity.must_reset.store(true, Ordering::Relaxed);
        }
    };
    let response = if version == Version::HTTP_2 { response.map(http2::in_pieces) } else { response };
    Ok(response.map(|body| Observed { body, observer }))
}
