//! HTTP/2 streams: bounds what each one buffers, and resets those that their client does not read.
//!
//! A connection's idle timeout cannot do that, because its other streams may be busy. hyper has no
//! timeout for a stream and does not poll a body that it cannot send, so the timer is kept by the
//! stream's task, which the response's body reports to.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::{Frame, SizeHint};
use hyper::server::conn::http2::Builder;
use tokio::time::sleep;

use crate::http::body::{Body, BodyError, Polled, Progress};

/// The default size of an HTTP/2 frame.
const PIECE: usize = 16 << 10;
/// What h2 may queue for one stream. Its default is 400 KiB, for each of 200 streams.
const SEND_BUFFER: usize = 64 << 10;

tokio::task_local! {
    /// What the response's body last did during the current poll of its stream's task.
    static LATEST: Cell<Option<Progress>>;
}

pub(super) fn builder(idle_timeout: Duration) -> Builder<StreamExecutor> {
    let mut builder = Builder::new(StreamExecutor { idle_timeout });
    builder.max_send_buf_size(SEND_BUFFER);
    builder
}

/// Tells the task of the current stream what its response's body has just done.
pub(super) fn report(progress: Progress) {
    LATEST.with(|latest| latest.set(Some(progress)));
}

/// Runs each stream in a task of its own, unless its first poll finishes it, as a small hit's does.
///
/// The hits of one read are thus answered within one poll of their connection, and leave in one write.
/// As tasks they would each wake the connection, which a multi-threaded runtime then runs at once.
#[derive(Clone)]
pub(super) struct StreamExecutor {
    idle_timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let mut stream = Box::pin(LATEST.scope(Cell::new(None), until_stalled(stream, self.idle_timeout)));
        if stream.as_mut().now_or_never().is_none() {
            tokio::spawn(stream);
        }
    }
}

/// Returns when `stream` ends, or has had data to send and no room for it for `timeout`. Dropping
/// it then resets the stream and frees its body.
async fn until_stalled(stream: impl Future<Output = ()>, timeout: Duration) {
    let (mut stream, mut timer) = (pin!(stream), pin!(None));
    poll_fn(|cx| {
        if stream.as_mut().poll(cx).is_ready() {
            return Poll::Ready(());
        }
        match LATEST.with(Cell::take) {
            Some(Progress::Waiting) => timer.set(None),
            Some(_) => timer.set(Some(sleep(timeout))),
            None => {}
        }
        timer.as_mut().as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
    })
    .await;
}

/// A body whose large frames are cut into small pieces, the last of them a single byte.
///
/// Once the client has room for one byte of a piece, hyper queues all of it, and after the last
/// piece the stream's task ends. A large body in one piece would thus escape the timeout. A last
/// piece of one byte is taken only when the client has made room for everything.
struct Pieces {
    body: Body,
    /// What is left of the body's latest frame.
    rest: Bytes,
}

/// Small bodies are left whole, so that they cost one frame.
pub(super) fn in_pieces(body: Body) -> Body {
    match body {
        Body::Whole(ref bytes) if bytes.len() <= PIECE => body,
        _ => Body::stream(Pieces { body, rest: Bytes::new() }),
    }
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        if this.rest.is_empty() {
            match ready!(Pin::new(&mut this.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(data)) if data.len() > PIECE => this.rest = data,
                Some(Ok(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        let length = (this.rest.len() - 1).clamp(1, PIECE);
        Poll::Ready(Some(Ok(Frame::data(this.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let unread = self.body.size_hint().exact();
        unread.map_or_else(SizeHint::new, |unread| SizeHint::with_exact(unread + self.rest.len() as u64))
    }
}
