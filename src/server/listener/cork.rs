//! Gathers what an HTTP/2 connection writes during one poll, and sends it in one system call.
//!
//! h2 writes and flushes after every DATA frame over 256 bytes, so each answer would cost a system
//! call and, over TLS, a record. Those are more than half the cost of a hit.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The most that one connection holds back. Further writes wait until all of it has been sent.
const CAPACITY: usize = 64 << 10;

/// A stream that ignores flushes, as a socket with `TCP_CORK` does. Whatever writes to it must be
/// run by [`Cork::send_after_each_poll`].
pub(super) struct Corked<S>(Arc<Mutex<Buffered<S>>>);

/// The handle that sends what its [`Corked`] stream has gathered. Both belong to one task, so the
/// lock between them is never contended.
pub(super) struct Cork<S>(Arc<Mutex<Buffered<S>>>);

struct Buffered<S> {
    stream: S,
    /// Has no capacity while it is empty, so that an idle connection holds no buffer.
    unsent: BytesMut,
}

pub(super) fn cork<S>(stream: S) -> (Corked<S>, Cork<S>) {
    let shared = Arc::new(Mutex::new(Buffered { stream, unsent: BytesMut::new() }));
    (Corked(shared.clone()), Cork(shared))
}

impl<S: AsyncWrite + Unpin> Cork<S> {
    /// Runs `connection` until it ends or the stream breaks.
    pub(super) async fn send_after_each_poll(self, connection: impl Future<Output = ()>) {
        let mut connection = pin!(connection);
        poll_fn(|cx| {
            let polled = connection.as_mut().poll(cx);
            match self.0.lock().poll_send(cx) {
                Poll::Ready(Err(_)) => Poll::Ready(()),
                Poll::Ready(Ok(())) | Poll::Pending => polled,
            }
        })
        .await;
    }
}

impl<S: AsyncWrite + Unpin> Buffered<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.unsent.has_remaining() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.unsent.advance(sent),
            }
        }
        self.unsent = BytesMut::new();
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_gather(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if self.unsent.len() == self.unsent.capacity() {
            if self.unsent.has_remaining() {
                ready!(self.poll_send(cx))?;
            }
            self.unsent = BytesMut::with_capacity(CAPACITY);
        }
        let before = self.unsent.len();
        for slice in slices {
            let room = self.unsent.capacity() - self.unsent.len();
            self.unsent.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        Poll::Ready(Ok(self.unsent.len() - before))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Corked<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.lock().poll_gather(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut buffered = self.0.lock();
        ready!(buffered.poll_send(cx))?;
        Pin::new(&mut buffered.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn flushed_writes_are_held_until_the_poll_ends() {
        let (near, mut far) = duplex(1024);
        let (mut corked, cork) = cork(near);
        let mut read = [0; 16];

        cork.send_after_each_poll(async {
            for answer in ["soup ", "tea"] {
                corked.write_all(answer.as_bytes()).await.unwrap();
                corked.flush().await.unwrap();
            }
            assert!(far.read(&mut read).now_or_never().is_none());
        })
        .await;

        let length = far.read(&mut read).await.unwrap();
        assert_eq!(&read[..length], b"soup tea");
        assert_eq!(corked.0.lock().unsent.capacity(), 0);
    }

    #[tokio::test]
    async fn a_client_that_does_not_read_stops_the_writer_at_the_bound() {
        let (near, _far) = duplex(1000);
        let (mut corked, _cork) = cork(near);

        let taken: usize = std::iter::from_fn(|| corked.write(&[7; 999]).now_or_never()?.ok()).sum();

        assert_eq!(taken, CAPACITY);
    }

    #[tokio::test]
    async fn a_slow_reader_gets_every_byte_in_order_before_the_close() {
        let (near, mut far) = duplex(777);
        let (mut corked, cork) = cork(near);
        let sent: Vec<u8> = (0..=250).cycle().take(5 * CAPACITY + 3).collect();
        let mut read = vec![];

        let writing = cork.send_after_each_poll(async {
            for piece in sent.chunks(10_007) {
                corked.write_all(piece).await.unwrap();
                tokio::task::yield_now().await;
            }
            corked.shutdown().await.unwrap();
        });
        tokio::join!(writing, far.read_to_end(&mut read)).1.unwrap();

        assert!(read == sent);
    }

    #[tokio::test]
    async fn a_broken_stream_ends_the_connection() {
        let (near, _) = duplex(16);
        let (mut corked, cork) = cork(near);

        let connection = cork.send_after_each_poll(async {
            corked.write_all(b"soup").await.unwrap();
            std::future::pending::<()>().await;
        });

        assert!(connection.now_or_never().is_some());
    }
}
