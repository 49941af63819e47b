//! One client's connection: TLS, then HTTP/1.1 or HTTP/2, until either side has had enough.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{Either, select};
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::activity::{Activity, Order, Waiting};
use super::watched::{Stream, Watched};
use crate::body::{Body, Observed, Progress};
use crate::proxy::{Handled, Peer, Proxy};

const LARGEST_HEAD: u32 = 64 << 10;

pub(crate) trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Handled;
}

impl Handler for Proxy {
    fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Handled {
        self.handle(request, peer)
    }
}

impl Handler for axum::Router {
    fn handle(&self, request: Request<Incoming>, _: &Peer) -> Handled {
        let answer = self.clone().oneshot(request.map(Body::upload));
        Handled::Later(Box::pin(async move {
            let Ok(response) = answer.await;
            response.map(|body| Body::with_idle_timeout(body, Duration::MAX))
        }))
    }
}

pub(super) async fn serve(
    stream: TcpStream,
    address: IpAddr,
    tls: Option<Arc<ServerConfig>>,
    handler: Arc<impl Handler>,
    activity: Arc<Activity>,
) {
    let peer = Peer::new(address, tls.is_some());
    if let Some(tls) = tls {
        // Boxed, so that plain connections do not pay for the room that TLS takes.
        return Box::pin(serve_tls(stream, tls, peer, handler, activity)).await;
    }
    // A client that knows beforehand that we speak HTTP/2 opens with `PRI`.
    let mut opening = [0; 3];
    if opened(stream.peek(&mut opening), &activity).await.is_some() {
        speak(stream, opening == *b"PRI", peer, handler, activity).await;
    }
}

async fn serve_tls(
    stream: TcpStream,
    tls: Arc<ServerConfig>,
    peer: Peer,
    handler: Arc<impl Handler>,
    activity: Arc<Activity>,
) {
    if let Some(stream) = opened(TlsAcceptor::from(tls).accept(stream), &activity).await {
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        speak(stream, is_http2, peer, handler, activity).await;
    }
}

async fn opened<T>(opening: impl Future<Output = std::io::Result<T>>, activity: &Activity) -> Option<T> {
    match select(pin!(opening), pin!(activity.ordered(Order::Finish))).await {
        Either::Left((opened, _)) => opened.ok(),
        Either::Right(_) => None,
    }
}

async fn speak(
    stream: impl Stream,
    is_http2: bool,
    peer: Peer,
    handler: Arc<impl Handler>,
    activity: Arc<Activity>,
) {
    let stream = TokioIo::new(Watched { stream, activity: activity.clone(), is_http2 });
    let service = service_fn(|request: Request<Incoming>| {
        let version = request.version();
        activity.progressed();
        let handled = handler.handle(request, &peer);
        let waiting = matches!(handled, Handled::Later(_)).then(|| activity.wait());
        respond(handled, waiting, version)
    });
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let connection = builder.max_header_list_size(LARGEST_HEAD).serve_connection(stream, service);
        Box::pin(drive(connection, http2::Connection::graceful_shutdown, &activity)).await;
    } else {
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_header_size(LARGEST_HEAD as usize);
        let connection = builder.serve_connection(stream, service).with_upgrades();
        drive(connection, http1::UpgradeableConnection::graceful_shutdown, &activity).await;
    }
}

/// How a connection ended is the client's business, and is not logged.
async fn drive<C: Future>(connection: C, finish: fn(Pin<&mut C>), activity: &Activity) {
    let mut connection = pin!(connection);
    if let Either::Right(_) = select(connection.as_mut(), pin!(activity.ordered(Order::Finish))).await {
        finish(connection.as_mut());
        select(connection, pin!(activity.ordered(Order::Close))).await;
    }
}

async fn respond(
    handled: Handled,
    waiting: Option<Waiting>,
    version: Version,
) -> Result<Response<Observed<Body, impl FnMut(Progress) + Send + Unpin + 'static>>, Infallible> {
    let response = match handled {
        Handled::Now(response) => response,
        Handled::Later(response) => response.await,
    };
    let is_stream = matches!(response.body(), Body::Stream(_));
    let activity = waiting.filter(|_| is_stream).map(|waiting| waiting.activity().clone());
    let mut waiting = None;
    let observer = move |progress| {
        let Some(activity) = &activity else { return };
        drop(std::mem::replace(&mut waiting, (progress == Progress::Waiting).then(|| activity.wait())));
        // HTTP/1.0 has no chunks, so a clean close would say that the body is whole.
        if version == Version::HTTP_10 && matches!(progress, Progress::Stalled | Progress::CutOff) {
            activity.must_reset.store(true, Ordering::Relaxed);
        }
    };
    Ok(response.map(|body| Observed { body, observer }))
}
