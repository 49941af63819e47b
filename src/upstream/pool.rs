//! Keep-alive HTTP/1.1 connections to one replica.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use tokio_rustls::TlsConnector;

use super::settings::OriginUrl;
use crate::body::Body;
use crate::clock::Moment;
use crate::tls::{self, Certificates};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Past this, something on the way may have forgotten the connection without telling us.
const LONGEST_IDLE: Duration = Duration::from_secs(50);

pub(crate) struct Sender {
    pub(crate) requests: SendRequest<Body>,
    /// Putting a timer off takes no lock, where setting and cancelling one for each request takes two.
    pub(super) timer: Pin<Box<Sleep>>,
}

pub(crate) struct Pool {
    pub(crate) url: OriginUrl,
    tls: Option<TlsConnector>,
    /// The most recently used last. No more than `max_concurrency` are ever made.
    idle: Mutex<Vec<(Sender, Moment)>>,
}

impl Pool {
    pub(crate) fn new(url: OriginUrl, ca: &Certificates) -> Result<Self, rustls::Error> {
        let tls = url.secure.then(|| tls::client(ca)).transpose()?;
        Ok(Self { url, tls: tls.map(|config| Arc::new(config).into()), idle: Mutex::default() })
    }

    pub(super) async fn reuse(&self, now: Moment) -> Option<Sender> {
        loop {
            let (mut sender, since) = self.idle.lock().pop()?;
            if now.since(since) < LONGEST_IDLE && sender.requests.ready().await.is_ok() {
                return Some(sender);
            }
        }
    }

    pub(super) fn put_back(&self, sender: Sender, last_used: Moment) {
        self.idle.lock().push((sender, last_used));
    }

    pub(crate) async fn connect(&self, patience: Duration) -> io::Result<Sender> {
        let connecting = async {
            let stream = TcpStream::connect((self.url.host.as_str(), self.url.port)).await?;
            stream.set_nodelay(true)?;
            let Some(tls) = &self.tls else { return handshake(stream).await };
            let name = ServerName::try_from(self.url.host.clone()).map_err(io::Error::other)?;
            handshake(tls.connect(name, stream).await?).await
        };
        tokio::time::timeout(patience.min(CONNECT_TIMEOUT), connecting).await?
    }
}

/// The connection's task ends when its sender and any body that it is reading have been dropped.
async fn handshake(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> io::Result<Sender> {
    // One buffer goes out by `send`, which costs less than `writev`.
    let shaking = http1::Builder::new().writev(false).handshake(TokioIo::new(stream));
    let (requests, connection) = shaking.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender { requests, timer: Box::pin(sleep(Duration::ZERO)) })
}
