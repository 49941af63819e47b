//! The one body type that requests and responses travel in.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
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
