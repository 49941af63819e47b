//! A client's stream, as hyper reads and writes it.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::activity::Activity;

/// Up to this, a copy and `send` cost less than `writev`, which goes through the kernel's file layer.
const LARGEST_JOINED: usize = 8 << 10;

/// A stream that reports to its [`Activity`], and keeps that alive inside a tunnel.
pub(super) struct Watched<S: Stream> {
    pub(super) stream: S,
    pub(super) activity: Arc<Activity>,
    /// Then not all that comes is part of a request, nor all that goes part of an answer.
    pub(super) is_http2: bool,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    fn socket(&self) -> &TcpStream;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Stream for TlsStream<TcpStream> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0
    }
}

impl<S: Stream> Drop for Watched<S> {
    fn drop(&mut self) {
        if self.activity.must_reset.load(Ordering::Relaxed) {
            let _ = SockRef::from(self.stream.socket()).set_linger(Some(Duration::ZERO));
        }
    }
}

impl<S: Stream> Watched<S> {
    fn wrote(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match written {
            Poll::Pending => {}
            Poll::Ready(_) if self.is_http2 => self.activity.sent(),
            Poll::Ready(_) => self.activity.progressed(),
        }
        written
    }
}

impl<S: Stream> AsyncRead for Watched<S> {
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

impl<S: Stream> AsyncWrite for Watched<S> {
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
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
