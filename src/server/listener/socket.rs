//! A client's socket as hyper sees it: it reports reads and writes, and decides how it is closed.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::activity::Activity;
use super::port::Accepted;

/// Slices up to this size in all are copied together and written with `send`. That costs less than
/// `writev`, which goes through the kernel's file layer.
const LARGEST_JOINED: usize = 8 << 10;
/// A closing connection stops reading an unwanted upload once that has paused for this long.
const LINGER: Duration = Duration::from_millis(500);

/// A stream that reports its reads and writes to the connection's [`Activity`]. It outlives hyper's
/// connection when it becomes a tunnel, so it also keeps the tunnel's place in `max_connections`.
pub(super) struct ClientSocket<S: Stream> {
    stream: S,
    activity: Arc<Activity>,
    /// HTTP/2 has traffic of its own, such as pings, so its reads and writes are no sign of progress.
    is_http2: bool,
    /// Whether the latest write found the socket's buffer full.
    was_full: bool,
    linger: Option<Pin<Box<Sleep>>>,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    fn socket(&self) -> SockRef<'_>;
}

impl Stream for Accepted {
    fn socket(&self) -> SockRef<'_> {
        match self {
            Either::Left(stream) => stream.into(),
            Either::Right(stream) => stream.get_ref().into(),
        }
    }
}

impl Stream for TlsStream<Accepted> {
    fn socket(&self) -> SockRef<'_> {
        self.get_ref().0.socket()
    }
}

impl<S: Stream> Drop for ClientSocket<S> {
    fn drop(&mut self) {
        if self.activity.must_reset.load(Ordering::Relaxed) {
            let _ = self.stream.socket().set_linger(Some(Duration::ZERO));
        }
    }
}

impl<S: Stream> ClientSocket<S> {
    pub(super) fn new(stream: S, activity: Arc<Activity>, is_http2: bool) -> Self {
        Self { stream, activity, is_http2, was_full: false, linger: None }
    }

    fn wrote(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        // Room in a buffer that was full shows that the client is reading, whatever the protocol.
        let was_full = std::mem::replace(&mut self.was_full, written.is_pending());
        if written.is_ready() && (was_full || !self.is_http2) {
            self.activity.progressed();
        }
        written
    }

    /// Reads and drops the rest of an upload that was answered early. Closing a socket with unread
    /// data resets it, and the client would see that error in place of the response (RFC 9112 §9.6).
    /// An upload that goes on and on is ended by the timeout for a request's head.
    fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.activity.received();
        let timer = self.linger.get_or_insert_with(|| Box::pin(sleep(LINGER)));
        let mut scrap = [0; 16 << 10];
        loop {
            let mut scrap = ReadBuf::new(&mut scrap);
            match Pin::new(&mut self.stream).poll_read(cx, &mut scrap) {
                Poll::Ready(Ok(())) if !scrap.filled().is_empty() => {
                    timer.as_mut().reset(Instant::now() + LINGER);
                }
                Poll::Ready(_) => return Poll::Ready(()),
                Poll::Pending => return timer.as_mut().poll(cx),
            }
        }
    }
}

impl<S: Stream> AsyncRead for ClientSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() && !self.is_http2 {
            self.activity.received();
        }
        read
    }
}

impl<S: Stream> AsyncWrite for ClientSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.wrote(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        thread_local!(static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let stream = Pin::new(&mut self.stream);
        let written = if slices.iter().map(|slice| slice.len()).sum::<usize>() > LARGEST_JOINED {
            stream.poll_write_vectored(cx, slices)
        } else {
            JOINED.with_borrow_mut(|joined| {
                joined.clear();
                for slice in slices {
                    joined.extend_from_slice(slice);
                }
                stream.poll_write(cx, joined)
            })
        };
        self.wrote(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
        if self.activity.has_upload.load(Ordering::Relaxed) {
            ready!(self.poll_linger(cx));
        }
        Poll::Ready(Ok(()))
    }
}
