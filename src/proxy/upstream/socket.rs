//! The stream under a connection to an origin.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

/// hyper doubles its read buffer whenever a read fills it, up to 400 KiB, and a slow client keeps
/// several such buffers alive. Reads of this size stop the doubling at 32 KiB. hyper's own setting
/// for that would also limit the size of a response's head.
const LARGEST_READ: u64 = 28 << 10;

pub(super) struct OriginSocket(pub(super) Either<TcpStream, UnixStream>);

impl AsyncRead for OriginSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut (&mut self.0).take(LARGEST_READ)).poll_read(cx, buffer)
    }
}

impl AsyncWrite for OriginSocket {
    /// An origin may refuse an upload and close without reading it. hyper would stop at the failed
    /// write and never read the refusal, so such a write is reported as done. The next read then
    /// finds either the response or the closed connection.
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes).map(|written| match written {
            Err(error) if is_closed_by_peer(&error) => Ok(bytes.len()),
            written => written,
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

fn is_closed_by_peer(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}
