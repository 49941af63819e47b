//! Opens HTTP/1.1 connections to the server at one URL.

use std::error::Error as _;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, ToSocketAddrs, UnixStream};
use tokio::task::AbortHandle;
use tokio::time::{Sleep, sleep};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::settings::OriginUrl;
use super::socket::OriginSocket;
use crate::address::Address;
use crate::http::body::Body;
use crate::policy::outcome::{Failure, Reason};
use crate::tls::ClientTls;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const BACKLOG_PAUSE: Duration = Duration::from_millis(20);
const LARGEST_RESPONSE_HEAD: usize = 408 << 10;
const MOST_RESPONSE_HEADERS: usize = 1000;

pub(crate) struct Connector {
    pub(crate) url: OriginUrl,
    tls: Option<TlsConnector>,
}

pub(crate) struct Connection {
    pub(crate) requests: SendRequest<Body>,
    /// The task that drives the socket. It ends by itself once `requests` and any response body
    /// have been dropped.
    pub(super) task: AbortHandle,
    /// Times each request in turn. Moving a timer's deadline later takes no lock, where setting
    /// and cancelling a new timer takes two.
    pub(super) timer: Pin<Box<Sleep>>,
}

impl Connector {
    pub(crate) fn new(url: OriginUrl, tls: &ClientTls) -> Result<Self, rustls::Error> {
        let tls = url.secure.then(|| tls.config()).transpose()?;
        Ok(Self { url, tls: tls.map(|config| Arc::new(config).into()) })
    }

    /// Connects to the first of the URL's addresses that accepts.
    pub(crate) async fn connect(&self) -> io::Result<Connection> {
        match self.url.literal_address() {
            Some(address) => self.connect_to(&address, CONNECT_TIMEOUT).await,
            None => {
                tokio::time::timeout(CONNECT_TIMEOUT, self.over_tcp((self.url.host.as_str(), self.url.port)))
                    .await?
            }
        }
    }

    pub(super) async fn connect_to(&self, address: &Address, timeout: Duration) -> io::Result<Connection> {
        let connecting = async {
            match address {
                Address::Tcp(address) => self.over_tcp(address).await,
                Address::Unix(path) => over_unix(path).await,
            }
        };
        tokio::time::timeout(timeout, connecting).await?
    }

    async fn over_tcp(&self, address: impl ToSocketAddrs) -> io::Result<Connection> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let socket = OriginSocket(Either::Left(stream));
        let Some(tls) = &self.tls else { return handshake(socket).await };
        let name = ServerName::try_from(self.url.host.clone()).map_err(io::Error::other)?;
        handshake(tls.connect(name, socket).await?).await
    }
}

/// A Unix socket whose backlog is full turns a connection away at once, where TCP would try again by itself.
async fn over_unix(path: &Path) -> io::Result<Connection> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(BACKLOG_PAUSE).await,
            stream => return handshake(OriginSocket(Either::Right(stream?))).await,
        }
    }
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> io::Result<Connection> {
    let (requests, driver) = http1::Builder::new()
        // A single buffer is written with `send`, which costs less than `writev`.
        .writev(false)
        .max_buf_size(LARGEST_RESPONSE_HEAD)
        .max_headers(MOST_RESPONSE_HEADERS)
        // RFC 9112 §5.1 and §5.2 let a proxy repair both of these.
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    let task = tokio::spawn(driver.with_upgrades()).abort_handle();
    Ok(Connection { requests, task, timer: Box::pin(sleep(Duration::ZERO)) })
}

/// A request that broke off. hyper's own message is often just "connection error", so its root cause
/// is given too: that is where a refused client certificate shows.
pub(super) fn cut_off(error: &hyper::Error) -> Failure {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let message = root.map_or_else(|| error.to_string(), |root| format!("{error}: {root}"));
    Failure::caused(Reason::CutOff, message)
}
