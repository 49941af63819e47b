//! The one body type that requests and responses travel in.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::time::{Instant, Sleep};
use tower::BoxError;

/// How long a client may pause in the middle of its body.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) type Polled = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the body stalled")]
    Stalled,
    #[error("the body was cut off")]
    CutOff(#[source] Option<BoxError>),
}

pub(crate) enum Body {
    Whole(Bytes),
    Stream(UnsyncBoxBody<Bytes, BodyError>),
}

impl Body {
    pub(crate) const fn empty() -> Self {
        Self::Whole(Bytes::new())
    }

    pub(crate) fn stream(
        body: impl http_body::Body<Data = Bytes, Error = BodyError> + Send + 'static,
    ) -> Self {
        Self::Stream(body.boxed_unsync())
    }

    /// A request body that must not be sent twice. It poses as a stream, because a request with a
    /// whole body is retried if its connection breaks.
    pub(crate) fn once(bytes: Bytes) -> Self {
        if bytes.is_empty() { Self::empty() } else { Self::stream(Self::Whole(bytes)) }
    }

    /// Adopts the body of a client's request.
    pub(crate) fn upload<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        Self::with_idle_timeout(body, UPLOAD_TIMEOUT)
    }

    /// Adopts another library's body, which may keep its reader waiting for `timeout` at a time.
    pub(crate) fn with_idle_timeout<B>(body: B, timeout: Duration) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        if body.is_end_stream() { Self::empty() } else { Self::stream(IdleTimeout::new(body, timeout)) }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Stream(stream) => Pin::new(stream).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Stream(stream) => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(stream) => stream.size_hint(),
        }
    }
}

/// A body that fails when its sender goes quiet. The timer runs only while a reader is waiting.
pub(crate) struct IdleTimeout<B> {
    body: B,
    timeout: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<B> IdleTimeout<B> {
    /// `Duration::MAX` waits for ever.
    pub(crate) fn new(body: B, timeout: Duration) -> Self {
        Self { body, timeout, timer: None }
    }
}

impl<B> http_body::Body for IdleTimeout<B>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) {
            this.timer = None;
            return Poll::Ready(frame.map(|frame| frame.map_err(|e| BodyError::CutOff(Some(e.into())))));
        }
        if this.timer.is_none() {
            let deadline = Instant::now().checked_add(this.timeout);
            this.timer = deadline.map(|deadline| Box::pin(tokio::time::sleep_until(deadline)));
        }
        match &mut this.timer {
            Some(timer) => timer.as_mut().poll(cx).map(|()| Some(Err(BodyError::Stalled))),
            None => Poll::Pending,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A body whose first frame may have been read already.
pub(crate) struct Peeked<B: http_body::Body> {
    first: Option<Result<Frame<Bytes>, B::Error>>,
    rest: B,
}

impl<B: http_body::Body<Data = Bytes> + Unpin> Peeked<B> {
    /// All of a body that has at most `most` bytes and has arrived in one piece. Any other is handed back.
    pub(crate) fn whole(mut body: B, most: u64) -> Result<Bytes, Self> {
        let is_small = body.size_hint().exact().is_some_and(|length| length <= most);
        let first = if is_small { body.frame().now_or_never().flatten() } else { None };
        match first {
            Some(Ok(frame)) if frame.is_data() && body.is_end_stream() => {
                Ok(frame.into_data().unwrap_or_default())
            }
            first => Err(Self { first, rest: body }),
        }
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Unpin> + Unpin> http_body::Body for Peeked<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.get_mut();
        match this.first.take() {
            None => Pin::new(&mut this.rest).poll_frame(cx),
            first => Poll::Ready(first),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let read =
            self.first.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        let rest = self.rest.size_hint().exact();
        rest.map(|rest| SizeHint::with_exact(rest + read as u64)).unwrap_or_default()
    }
}

/// A body that tells `observer` the result of each poll. What the observer owns lives as long as the body.
pub(crate) struct Observed<B, W> {
    pub(crate) body: B,
    pub(crate) observer: W,
}

/// What an [`Observed`] body has just done.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    /// It has nothing for its reader yet.
    Waiting,
    /// It gave its reader a frame, and has more to come.
    Moved,
    Ended,
    Stalled,
    CutOff,
}

impl<B, W> http_body::Body for Observed<B, W>
where
    B: http_body::Body<Data = Bytes, Error = BodyError> + Unpin,
    W: FnMut(Progress) + Unpin,
{
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let polled = Pin::new(&mut this.body).poll_frame(cx);
        (this.observer)(match &polled {
            Poll::Pending => Progress::Waiting,
            // hyper does not poll again once it has the last byte of a known length.
            Poll::Ready(Some(Ok(_))) if !this.body.is_end_stream() => Progress::Moved,
            Poll::Ready(Some(Ok(_)) | None) => Progress::Ended,
            Poll::Ready(Some(Err(BodyError::Stalled))) => Progress::Stalled,
            Poll::Ready(Some(Err(BodyError::CutOff(_)))) => Progress::CutOff,
        });
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use http_body::Body as _;

    use super::*;

    /// A body of a known length, of which these pieces have arrived.
    struct Arrived(Vec<&'static str>, u64);

    impl http_body::Body for Arrived {
        type Data = Bytes;
        type Error = BodyError;

        fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled {
            if self.0.is_empty() {
                return if self.1 == 0 { Poll::Ready(None) } else { Poll::Pending };
            }
            let piece = self.0.remove(0);
            self.1 -= piece.len() as u64;
            Poll::Ready(Some(Ok(Frame::data(piece.into()))))
        }

        fn is_end_stream(&self) -> bool {
            self.1 == 0
        }

        fn size_hint(&self) -> SizeHint {
            SizeHint::with_exact(self.1)
        }
    }

    #[tokio::test]
    async fn only_a_small_body_in_one_piece_is_taken_whole_and_any_other_loses_nothing() {
        assert_eq!(Peeked::whole(Arrived(vec!["soup"], 4), 4).ok().unwrap(), "soup");
        assert!(Peeked::whole(Arrived(vec![], 4), 4).is_err());
        for (pieces, most) in [(vec!["so", "up"], 4), (vec!["soup"], 3)] {
            let body = Peeked::whole(Arrived(pieces, 4), most).unwrap_err();
            assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(4), false));
            assert_eq!(body.collect().await.unwrap().to_bytes(), "soup");
        }
    }
}
