//! Buffers a body within a size limit and the process's budget.
//!
//! A body of unknown length may turn out too large, and then its start stays in memory until its client
//! has read it. So it leaves part of the budget to others, unless it could be dropped and fetched again.

use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;

use super::spool::{Spool, Tap};
use super::tee::tee;
use crate::cache::budget::{Budget, KEPT_FOR_FILLS, Reservation, SMALL};
use crate::http::body::{Body, BodyError};
use crate::policy::outcome::{Failure, Reason};

/// How long, in all, one client may hold up others who share a body that has stopped being buffered.
const LONGEST_DELAY: Duration = Duration::from_secs(10);

/// Why buffering stopped before the body's end.
pub(super) enum Stop {
    TooLarge,
    BuffersFull,
    Broken(BodyError),
}

pub(super) struct BodyBuffer {
    body: Body,
    limit: usize,
    budget: Budget,
    spool: Spool,
    /// The room that the spool has been given, and the budget's reservation for that.
    capacity: usize,
    reservation: Option<Reservation>,
    stop: Option<Stop>,
    /// The origin can be asked for the body again, and no client may have begun to read it.
    is_repeatable: bool,
}

impl BodyBuffer {
    /// For an origin's response. A known length is reserved at once, or many large bodies could each
    /// get halfway and none be stored.
    pub(super) fn new(body: Body, limit: usize, budget: &Budget) -> Self {
        let mut buffer = Self::for_upload(body, limit, budget);
        if buffer.stop.is_none() {
            buffer.stop = buffer.grow_to(announced_length(&buffer.body), 0).err();
        }
        buffer
    }

    /// For a client's request. Room is reserved only as the body arrives, or a few clients could take
    /// the whole budget by announcing bodies that they never send.
    pub(super) fn for_upload(body: Body, limit: usize, budget: &Budget) -> Self {
        let stop = (announced_length(&body) > limit).then_some(Stop::TooLarge);
        Self {
            body,
            limit,
            budget: budget.clone(),
            spool: Spool::new(),
            capacity: 0,
            reservation: None,
            stop,
            is_repeatable: false,
        }
    }

    /// For the response to a request that is safe to send twice.
    pub(super) fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

    /// Reads until the body ends or has to stop, which [`Self::outcome`] then tells. This may be
    /// cancelled and called again.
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

    /// Data that has been read is kept even if it is over a limit, since the client is still owed it.
    fn push(&mut self, data: &[u8]) {
        let length = self.spool.len() + data.len();
        if length > self.limit {
            self.stop = Some(Stop::TooLarge);
        } else if length > self.capacity {
            let spare = if self.is_repeatable { 0 } else { KEPT_FOR_FILLS };
            self.stop = self.grow_to((length + length / 4).min(self.limit), spare).err();
        }
        self.spool.push(data);
    }

    fn grow_to(&mut self, capacity: usize, spare: usize) -> Result<(), Stop> {
        if capacity > SMALL {
            self.reservation = None;
            self.reservation = Some(self.budget.try_reserve(capacity, spare).ok_or(Stop::BuffersFull)?);
        }
        self.capacity = capacity;
        self.spool.reserve(capacity);
        Ok(())
    }

    /// Lets clients read the body as it arrives.
    pub(super) fn tap(&mut self) -> Tap {
        self.is_repeatable = false;
        self.spool.tap()
    }

    /// Whether it is better fetched again than handed over, which would leave its start with one more client.
    pub(super) fn is_better_dropped(&self) -> bool {
        self.is_repeatable && self.spool.len() > SMALL && self.budget.is_crowded()
    }

    /// The whole body. Clients that are reading it share these bytes from now on.
    pub(super) fn finish(self) -> Bytes {
        self.spool.close(&self.budget, |readers| (0..readers).map(|_| Body::empty()).collect())
    }

    /// Gives up buffering, and lets the rest of the body stream through to the clients that are
    /// reading it. If there are none, returns the body from its start.
    pub(super) fn hand_over(mut self) -> Option<Body> {
        let is_unread = !self.spool.has_readers();
        if is_unread && self.spool.len() == 0 {
            return Some(self.body);
        }
        let body = is_unread.then(|| self.tap().open()).flatten();
        self.spool.close(&self.budget, |readers| tee(self.body, readers, LONGEST_DELAY));
        body
    }
}

fn announced_length(body: &Body) -> usize {
    usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX)
}

/// The failure of a call whose response's body did not arrive whole.
pub(super) fn broken_response(error: BodyError) -> Failure {
    match error {
        BodyError::Stalled => Reason::Timeout.into(),
        BodyError::CutOff(_) => Failure::caused(Reason::CutOff, error),
    }
}
