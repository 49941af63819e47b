//! Buffers a body within a limit and a shared budget, while one reader may have it as it comes.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use crate::body::{Body, BodyError, Polled};

/// All the bodies being buffered may weigh this much together, or twice `max_body` if that is more.
const BUDGET: usize = 128 << 20;
/// A body up to this size costs no more than its connection's buffers, so it is buffered even when the budget is spent.
const SMALL: usize = 64 << 10;
/// The most that is set aside on the word of a `Content-Length`.
const TRUSTED_LENGTH: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Budget {
    gathering: Arc<AtomicUsize>,
    /// The starts of bodies that proved too large, until their readers have had them. Stalled
    /// readers can spend this, so it stops only other bodies that might come to the same.
    handed_over: Arc<AtomicUsize>,
}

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

pub(super) struct BodyBuffer {
    body: Body,
    limit: usize,
    budget: Budget,
    has_length: bool,
    claim: Claim,
    stop: Option<Stop>,
    writer: Writer,
}

/// The one copy of the body. A reader keeps its own place in it, and so never slows the fill.
#[derive(Default)]
struct Spool {
    growing: Vec<u8>,
    end: Option<End>,
    reader: Option<Waker>,
}

/// What the reader is left with when gathering stops.
struct End {
    gathered: Bytes,
    /// `None` if the body was cut off.
    rest: Option<Body>,
    /// Given back once the reader has had what was gathered.
    claim: Option<Claim>,
}

/// Unless it has ended the spool some other way, dropping it cuts the body off.
struct Writer(Arc<Mutex<Spool>>);

impl Writer {
    fn change(&self, change: impl FnOnce(&mut Spool)) {
        let mut spool = self.0.lock();
        change(&mut spool);
        if let Some(reader) = spool.reader.take() {
            reader.wake();
        }
    }

    fn take(&self) -> Bytes {
        let mut gathered = std::mem::take(&mut self.0.lock().growing);
        gathered.shrink_to_fit();
        gathered.into()
    }

    fn has_reader(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.change(|spool| {
            spool.growing = Vec::new();
            spool.end.get_or_insert(End { gathered: Bytes::new(), rest: None, claim: None });
        });
    }
}

impl BodyBuffer {
    pub(super) fn new(body: Body, limit: usize, budget: &Budget) -> Self {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let stop = (announced > limit).then_some(Stop::TooLarge);
        let growing = Vec::with_capacity(if stop.is_some() { 0 } else { announced.min(TRUSTED_LENGTH) });
        let writer = Writer(Arc::new(Mutex::new(Spool { growing, ..Spool::default() })));
        let (has_length, claim) =
            (body.size_hint().exact().is_some(), Claim { spent: budget.gathering.clone(), bytes: 0 });
        Self { body, limit, budget: budget.clone(), has_length, claim, stop, writer }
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
        self.writer.change(|spool| spool.growing.extend_from_slice(data));
        self.claim.bytes += data.len();
        let spent = self.claim.spent.fetch_add(data.len(), Ordering::Relaxed) + data.len();
        let unread = if self.has_length { 0 } else { self.budget.handed_over.load(Ordering::Relaxed) };
        if self.claim.bytes > self.limit {
            self.stop = Some(Stop::TooLarge);
        } else if self.claim.bytes > SMALL && spent.max(unread) > BUDGET.max(self.limit.saturating_mul(2)) {
            self.stop = Some(Stop::BuffersFull);
        }
    }

    /// The body from its start, as it arrives. It fails unless this is finished or handed over.
    pub(super) fn tap(&self) -> Body {
        Body::stream(Reader { spool: self.writer.0.clone(), read: 0, end: None })
    }

    /// The whole body, which a reader shares from now on as it would an entry's.
    pub(super) fn finish(self) -> (Bytes, Claim) {
        let gathered = self.writer.take();
        let end = End { gathered: gathered.clone(), rest: Some(Body::empty()), claim: None };
        self.writer.change(|spool| spool.end = Some(end));
        (gathered, self.claim)
    }

    /// Gives up buffering. Returns the body from its start, unless a reader has it already.
    pub(super) fn hand_over(self) -> Option<Body> {
        if !self.writer.has_reader() && self.claim.bytes == 0 {
            return Some(self.body);
        }
        let body = (!self.writer.has_reader()).then(|| self.tap());
        self.budget.handed_over.fetch_add(self.claim.bytes, Ordering::Relaxed);
        let claim = Claim { spent: self.budget.handed_over, bytes: self.claim.bytes };
        let end = End { gathered: self.writer.take(), rest: Some(self.body), claim: Some(claim) };
        self.writer.change(|spool| spool.end = Some(end));
        body
    }
}

struct Reader {
    spool: Arc<Mutex<Spool>>,
    read: usize,
    end: Option<End>,
}

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let end = if let Some(end) = &mut this.end {
            end
        } else {
            let mut spool = this.spool.lock();
            let Some(end) = spool.end.take() else {
                let unread = spool.growing.get(this.read..).unwrap_or_default();
                if unread.is_empty() {
                    spool.reader = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                let piece = Bytes::copy_from_slice(&unread[..unread.len().min(SMALL)]);
                this.read += piece.len();
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            };
            this.end.insert(end)
        };
        let gathered = std::mem::take(&mut end.gathered);
        if gathered.len() > this.read {
            return Poll::Ready(Some(Ok(Frame::data(gathered.slice(this.read..)))));
        }
        end.claim = None;
        match &mut end.rest {
            Some(rest) => Pin::new(rest).poll_frame(cx),
            None => Poll::Ready(Some(Err(BodyError::CutOff(None)))),
        }
    }
}
