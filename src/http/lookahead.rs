//! A body that can be read ahead of its reader, and whose end can be made to wait.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body as _, Frame, SizeHint};

use super::body::{Body, BodyError, Polled};

pub(crate) struct Lookahead {
    /// What has been taken from the sender, and not yet given to the reader.
    frames: VecDeque<Result<Frame<Bytes>, BodyError>>,
    /// The length of the data in `frames`.
    bytes: usize,
    /// `None` once the sender's body has ended or broken.
    rest: Option<Body>,
    before_end: Option<BoxFuture<'static, Result<(), BodyError>>>,
}

impl Lookahead {
    pub(crate) fn new(body: Body) -> Self {
        let rest = (!body.is_end_stream()).then_some(body);
        Self { frames: VecDeque::new(), bytes: 0, rest, before_end: None }
    }

    /// Reads until the body ends or `most` bytes are held. Nothing is lost if this is cancelled.
    pub(crate) async fn read_ahead(&mut self, most: usize) {
        while self.has_more() && self.bytes < most {
            poll_fn(|cx| self.poll_rest(cx)).await;
        }
    }

    /// Whether the sender has yet to end the body.
    pub(crate) fn has_more(&self) -> bool {
        self.rest.is_some()
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.frames.back().is_some_and(Result::is_err)
    }

    /// Runs `work` once the sender has ended the body, and before the reader can tell that it has.
    /// If `work` fails, so does the body. If the body breaks or is dropped first, `work` is dropped.
    pub(crate) fn before_end(&mut self, work: impl Future<Output = Result<(), BodyError>> + Send + 'static) {
        self.before_end = Some(Box::pin(work));
    }

    pub(crate) fn into_body(self) -> Body {
        if self.is_end_stream() { Body::empty() } else { Body::stream(self) }
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(()) };
        let frame = ready!(Pin::new(&mut *rest).poll_frame(cx));
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) || rest.is_end_stream() {
            self.rest = None;
        }
        self.bytes += length_of(frame.as_ref());
        self.frames.extend(frame);
        Poll::Ready(())
    }
}

fn length_of(frame: Option<&Result<Frame<Bytes>, BodyError>>) -> usize {
    frame.and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len)
}

impl http_body::Body for Lookahead {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        if this.frames.is_empty() {
            ready!(this.poll_rest(cx));
        }
        // The last frame waits too, since a reader who knows the length needs no other sign of the end.
        if !this.has_more() && this.frames.len() <= 1 {
            let is_broken = this.is_broken();
            if let Some(work) = this.before_end.as_mut().filter(|_| !is_broken)
                && let Err(error) = ready!(work.as_mut().poll(cx))
            {
                (this.frames, this.bytes) = ([Err(error)].into(), 0);
            }
            this.before_end = None;
        }
        this.bytes -= length_of(this.frames.front());
        Poll::Ready(this.frames.pop_front())
    }

    fn is_end_stream(&self) -> bool {
        !self.has_more() && self.frames.is_empty() && self.before_end.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        // A length would hide trailers from the reader, or a break.
        if !self.frames.iter().all(|frame| frame.as_ref().is_ok_and(Frame::is_data)) {
            return SizeHint::default();
        }
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map(|rest| SizeHint::with_exact(rest + self.bytes as u64)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http::HeaderMap;
    use http_body_util::{BodyExt, StreamBody};
    use tokio::sync::oneshot;

    use super::*;

    fn data(text: &'static str) -> Frame<Bytes> {
        Frame::data(text.into())
    }

    fn streamed(frames: Vec<Result<Frame<Bytes>, BodyError>>) -> Lookahead {
        Lookahead::new(Body::stream(StreamBody::new(stream::iter(frames))))
    }

    #[tokio::test]
    async fn the_reader_gets_what_was_read_ahead_and_then_the_rest_with_its_trailers() {
        for (most, has_more) in [(0, true), (2, true), (9, false)] {
            let mut body =
                streamed(vec![Ok(data("so")), Ok(data("up")), Ok(Frame::trailers(HeaderMap::new()))]);

            body.read_ahead(most).await;

            assert_eq!(body.has_more(), has_more);
            let whole = body.into_body().collect().await.unwrap();
            assert!(whole.trailers().is_some());
            assert_eq!(whole.to_bytes(), "soup");
        }
    }

    #[tokio::test]
    async fn the_last_bytes_of_a_known_length_wait_for_the_work() {
        let (mut body, (finish, finished)) = (Lookahead::new(Body::once("soup".into())), oneshot::channel());
        body.before_end(finished.map(|_| Ok(())));

        assert!(body.frame().now_or_never().is_none());
        assert_eq!(body.size_hint().exact(), Some(4));

        finish.send(()).unwrap();
        assert_eq!(body.collect().await.unwrap().to_bytes(), "soup");
    }

    #[tokio::test]
    async fn work_that_fails_breaks_the_body_and_a_broken_body_skips_the_work() {
        let mut failing = streamed(vec![Ok(data("soup"))]);
        failing.before_end(async { Err(BodyError::Stalled) });
        let mut broken = streamed(vec![Err(BodyError::Stalled)]);
        broken.before_end(std::future::pending());

        assert!(failing.collect().await.is_err());
        assert!(broken.collect().await.is_err());
    }
}
