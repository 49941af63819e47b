//! The client's side: one request on a connection of its own, a crowd of them, or raw bytes.

use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response, request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::{Certificate, patiently};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A request. Awaiting it gives the whole answer, and fails the test if there is none.
#[must_use]
pub(crate) struct Call {
    address: SocketAddr,
    request: request::Builder,
    body: Bytes,
    tls: Option<TlsConnector>,
}

impl Call {
    pub(crate) fn new(address: SocketAddr, method: &str, target: &str) -> Self {
        Self {
            address,
            request: Request::builder().method(method).uri(target),
            body: Bytes::new(),
            tls: None,
        }
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.request = self.request.header(name, value);
        self
    }

    pub(crate) fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    pub(crate) fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// Connects over TLS, offering `"http/1.1"` or `"h2"`.
    pub(crate) fn tls(mut self, trusted: &Certificate, protocol: &str) -> Self {
        self.tls = Some(trusted.connector(protocol));
        self
    }

    /// Sends the request in the background. Aborting the task hangs up.
    pub(crate) fn spawn(self) -> JoinHandle<Answer> {
        tokio::spawn(self.into_future())
    }

    /// The whole answer, or why there was none.
    pub(crate) async fn attempt(self) -> Result<Answer, Failure> {
        let (head, body) = self.open().await?.into_parts();
        let body = patiently("a response body", body.collect()).await?.to_bytes();
        Ok(Answer { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// The response head, with the body still to be read.
    pub(crate) async fn open(self) -> Result<Response<Incoming>, Failure> {
        let mut request = self.request.body(Full::new(self.body))?;
        let what = format!("an answer to {} {}", request.method(), request.uri());
        let exchange = Box::pin(async move {
            let tcp = TcpStream::connect(self.address).await?;
            tcp.set_nodelay(true)?;
            let Some(connector) = self.tls else { return over_http1(tcp, self.address, request).await };
            let tls = connector.connect(self.address.ip().into(), tcp).await?;
            if tls.get_ref().1.alpn_protocol() != Some(b"h2") {
                return over_http1(tls, self.address, request).await;
            }
            *request.uri_mut() = format!("https://{}{}", self.address, request.uri()).parse()?;
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(tls)).await?;
            tokio::spawn(connection);
            Ok(sender.send_request(request).await?)
        });
        patiently(&what, exchange).await
    }
}

async fn over_http1(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    address: SocketAddr,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, Failure> {
    request.headers_mut().entry("host").or_insert(address.to_string().parse()?);
    let (mut sender, connection) =
        http1::Builder::new().max_headers(1100).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.attempt().await.expect("no complete answer") })
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Answer {
    pub(crate) fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The items of a comma-separated header, over all its lines, in lower case.
    pub(crate) fn listed(&self, name: &str) -> Vec<String> {
        let lines = self.headers.get_all(name).into_iter().map(|line| line.to_str().unwrap());
        lines.flat_map(|line| line.split(',')).map(|item| item.trim().to_lowercase()).collect()
    }

    /// `X-Cache-Ttl`, as sent.
    pub(crate) fn ttl(&self) -> &str {
        self.header("x-cache-ttl").unwrap_or_else(|| panic!("no X-Cache-Ttl: {self:?}"))
    }

    /// `X-Cache-Ttl`, which must be a number.
    pub(crate) fn seconds_left(&self) -> i64 {
        self.ttl().parse().unwrap_or_else(|_| panic!("not a stored copy: {self:?}"))
    }

    pub(crate) fn cache_status(&self) -> &str {
        self.header("cache-status").unwrap_or_else(|| panic!("no Cache-Status: {self:?}"))
    }

    /// The tier that answered, or why nothing was cached.
    pub(crate) fn detail(&self) -> &str {
        self.status_parameter("detail").unwrap_or_default()
    }

    /// Why the entry is fresh for less than its `refresh`, if it is.
    pub(crate) fn doubt(&self) -> Option<&str> {
        self.status_parameter("doubt")
    }

    fn status_parameter(&self, name: &str) -> Option<&str> {
        self.cache_status().rsplit("; ").find_map(|parameter| parameter.strip_prefix(name)?.strip_prefix('='))
    }
}

/// Requests in flight together, collected from an iterator of calls.
pub(crate) struct Crowd(Vec<JoinHandle<Answer>>);

impl FromIterator<Call> for Crowd {
    fn from_iter<I: IntoIterator<Item = Call>>(calls: I) -> Self {
        Self(calls.into_iter().map(Call::spawn).collect())
    }
}

impl Crowd {
    /// How many have their answer already.
    pub(crate) fn answered(&self) -> usize {
        self.0.iter().filter(|call| call.is_finished()).count()
    }

    /// Every answer, in the order of the calls.
    pub(crate) async fn answers(self) -> Vec<Answer> {
        futures_util::future::try_join_all(self.0).await.unwrap()
    }

    pub(crate) async fn bodies(self) -> Vec<String> {
        self.answers().await.iter().map(|answer| answer.text().to_owned()).collect()
    }
}

/// A bare connection, for what an HTTP client would not send or would hide. Dropping it hangs up.
pub(crate) struct Wire(TcpStream);

impl Wire {
    pub(crate) async fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    /// Writes as much as the other side will take: it may refuse before the end.
    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        patiently("room to write", self.0.write_all(bytes.as_ref())).await.ok();
    }

    /// Reads until `marker` has arrived, and returns all that this call read.
    pub(crate) async fn read_until(&mut self, marker: &str) -> String {
        let mut bytes = vec![];
        loop {
            let read = patiently(marker, self.0.read_buf(&mut bytes)).await.unwrap_or(0);
            let text = String::from_utf8_lossy(&bytes);
            if text.contains(marker) {
                return text.into_owned();
            }
            assert!(read > 0, "closed before {marker:?}, after {text:?}");
        }
    }

    /// Reads until the other side closes.
    pub(crate) async fn read_to_end(&mut self) -> String {
        let mut bytes = vec![];
        patiently("the connection to close", self.0.read_to_end(&mut bytes)).await.ok();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
