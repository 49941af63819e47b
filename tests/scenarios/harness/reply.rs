//! What the origin can be told to answer, and how that goes onto the wire.

use std::io;

use bytes::Bytes;
use http::StatusCode;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::patiently;

/// An answer from the origin. A string converts to a 200 with that body.
#[derive(Clone)]
#[must_use]
pub(crate) struct Reply {
    /// None when `body` is the whole message.
    status: Option<u16>,
    headers: Vec<String>,
    body: Bytes,
}

impl Reply {
    pub(crate) fn status(status: u16) -> Self {
        Self { status: Some(status), headers: vec![], body: Bytes::new() }
    }

    pub(crate) fn ok(body: impl AsRef<[u8]>) -> Self {
        Self::status(200).body(body)
    }

    pub(crate) fn json(body: &str) -> Self {
        Self::ok(body).header("content-type", "application/json")
    }

    /// Exactly these bytes, then the connection closes. With none, the origin just hangs up.
    pub(crate) fn raw(bytes: impl AsRef<[u8]>) -> Self {
        Self { status: None, ..Self::ok(bytes) }
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push(format!("{name}: {value}\r\n"));
        self
    }

    pub(crate) fn body(mut self, body: impl AsRef<[u8]>) -> Self {
        self.body = Bytes::copy_from_slice(body.as_ref());
        self
    }

    fn head(&self, status: u16, framing: &str) -> Vec<u8> {
        let phrase = StatusCode::from_u16(status).unwrap().canonical_reason().unwrap_or("Unknown");
        format!("HTTP/1.1 {status} {phrase}\r\n{}{framing}\r\n", self.headers.concat()).into_bytes()
    }

    /// Writes the reply in one piece, and says whether the connection can take another request.
    pub(super) async fn write(&self, method: &str, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<bool> {
        let length = format!("content-length: {}\r\n", self.body.len());
        let message = match self.status {
            None => self.body.to_vec(),
            Some(status @ (204 | 304)) => self.head(status, ""),
            Some(status) if method == "HEAD" => self.head(status, &length),
            Some(status) => [&self.head(status, &length)[..], &self.body].concat(),
        };
        to.write_all(&message).await?;
        to.flush().await?;
        Ok(self.status.is_some())
    }

    /// Writes the head, then chunks as a [`Feed`] supplies them.
    pub(super) async fn write_fed(
        &self,
        mut chunks: mpsc::Receiver<Bytes>,
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<bool> {
        to.write_all(&self.head(self.status.unwrap(), "transfer-encoding: chunked\r\n")).await?;
        to.flush().await?;
        while let Some(chunk) = chunks.recv().await {
            to.write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), &chunk, b"\r\n"].concat()).await?;
            to.flush().await?;
            if chunk.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl From<&str> for Reply {
    fn from(body: &str) -> Self {
        Self::ok(body)
    }
}

impl From<String> for Reply {
    fn from(body: String) -> Self {
        Self::ok(body)
    }
}

/// The rest of a chunked body. Dropping it unfinished cuts the body off.
pub(crate) struct Feed(pub(super) mpsc::Sender<Bytes>);

impl Feed {
    pub(crate) async fn send(&self, chunk: impl Into<Bytes>) {
        assert!(self.offer(chunk).await, "the proxy hung up");
    }

    /// Sends a chunk, and says whether the proxy was still listening.
    pub(crate) async fn offer(&self, chunk: impl Into<Bytes>) -> bool {
        patiently("the proxy to read on", self.0.send(chunk.into())).await.is_ok()
    }

    pub(crate) async fn finish(self) {
        self.send("").await;
    }
}
