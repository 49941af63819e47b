//! Buffers a body within a limit and a shared budget, while one reader may have it as it comes.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::body::{Body, BodyError, Polled};

/// All the bodies being buffered may weigh this much together, or twice `max_body` if that is more.
const BUDGET: usize = 128 << 20;
/// The most that is set aside on the word of a `Content-Length`.
const TRUSTED_LENGTH: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Budget(Arc<AtomicUsize>);

/// A share of the budget, given back when dropped.
pub(super) struct Claim {
    spent: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.spent.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub(super) enum Stop {
    TooLarge,
    BuffersFull,
    Broken(BodyError),
}

pub(super) struct Gather {
    body: Body,
    bytes: Vec<u8>,
    limit: usize,
    claim: Claim,
    stop: Option<Stop>,
    /// Unbounded so that a slow reader never slows the fill. It holds no more than `bytes` does.
    tap: Option<UnboundedSender<Piece>>,
}

impl Gather {
    pub(super) fn new(body: Body, limit: usize, budget: &Budget) -> Self {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let stop = (announced > limit).then_some(Stop::TooLarge);
        let bytes = Vec::with_capacity(if stop.is_some() { 0 } else { announced.min(TRUSTED_LENGTH) });
        Self { body, bytes, limit, claim: Claim { spent: budget.0.clone(), bytes: 0 }, stop, tap: None }
    }

    /// Reads on. It may be cancelled and called again, and [`Self::outcome`] tells how it ended.
    pub(super) async fn run(&mut self) {
        while self.stop.is_none() && !self.body.is_end_stream() {
            match self.body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                None => self.body = Body::empty(),
                Some(Ok(Ok(data))) => self.push(&data),
                Some(Ok(Err(_trailers))) => {}
                Some(Err(error)) => self.stop = Some(Stop::Broken(error)),
            }
        }
    }

    pub(super) fn outcome(&mut self) -> Result<(), Stop> {
        self.stop.take().map_or(Ok(()), Err)
    }

    fn push(&mut self, data: &[u8]) {
        self.bytes.extend_from_slice(data);
        if let Some(tap) = &self.tap {
            // A copy, since a chunk pins the whole read buffer.
            let _ = tap.send(Piece::Data(Bytes::copy_from_slice(data)));
        }
        self.claim.bytes += data.len();
        let spent = self.claim.spent.fetch_add(data.len(), Ordering::Relaxed) + data.len();
        if self.bytes.len() > self.limit {
            self.stop = Some(Stop::TooLarge);
        } else if spent > BUDGET.max(self.limit.saturating_mul(2)) {
            self.stop = Some(Stop::BuffersFull);
        }
    }

    /// The body from its start, as it arrives. It fails unless this is finished or handed over.
    pub(super) fn tap(&mut self) -> Body {
        let (tap, pieces) = unbounded_channel();
        if !self.bytes.is_empty() {
            let _ = tap.send(Piece::Data(Bytes::copy_from_slice(&self.bytes)));
        }
        self.tap = Some(tap);
        Body::stream(Tapped::Pieces(pieces))
    }

    /// The whole body, and its claim unless that has gone to the tap's reader.
    pub(super) fn finish(mut self) -> (Bytes, Option<Claim>) {
        self.bytes.shrink_to_fit();
        let bytes = std::mem::take(&mut self.bytes).into();
        if self.tap.is_none() {
            return (bytes, Some(self.claim));
        }
        self.hand_over();
        (bytes, None)
    }

    /// Gives up buffering. Returns the body from its start, unless the tap's reader has it already.
    pub(super) fn hand_over(mut self) -> Option<Body> {
        if self.tap.is_none() && self.bytes.is_empty() {
            return Some(self.body);
        }
        let body = self.tap.is_none().then(|| self.tap());
        let _ = self.tap?.send(Piece::Rest { body: self.body, _claim: self.claim });
        body
    }
}

enum Piece {
    Data(Bytes),
    /// The claim is given back when the reader gets here.
    Rest {
        body: Body,
        _claim: Claim,
    },
}

enum Tapped {
    Pieces(UnboundedReceiver<Piece>),
    Rest(Body),
}

impl http_body::Body for Tapped {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        loop {
            match &mut *self {
                Self::Rest(body) => return Pin::new(body).poll_frame(cx),
                Self::Pieces(pieces) => match ready!(pieces.poll_recv(cx)) {
                    Some(Piece::Data(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                    Some(Piece::Rest { body, .. }) => *self = Self::Rest(body),
                    None => return Poll::Ready(Some(Err(BodyError::CutOff(None)))),
                },
            }
        }
    }
}
