//! The task that fills a key: it takes the fleet's lock, fetches, and writes the result to both tiers.
//!
//! This file runs the states in order. The decisions are in [`decide`] and [`conclude`], and each of
//! the other files does the I/O of one state.

mod acquire;
mod audience;
pub(super) mod conclude;
mod confirm;
pub(super) mod decide;
mod fetch;
mod supersede;
mod trust;
mod write_back;

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use self::acquire::{Acquired, acquire};
use self::audience::Audience;
use self::conclude::FillResult;
use self::confirm::confirm;
use self::decide::{Fill, Verdict};
use self::fetch::Fetch;
use self::supersede::{needs_purge, purge_older_copies};
use self::write_back::write_back;
use super::engine::Engine;
use super::event::{FlightEvent, Report, Resolution};
use super::verify::compare;
use crate::cache::flight::Leader;
use crate::cache::origin::{Permit, Turn};
use crate::clock::Moment;
use crate::fleet::{Lock, Release};
use crate::http::coding::Coding;
use crate::policy::backoff::Scope;
use crate::policy::comparison::{Change, Content};
use crate::policy::key::Key;
use crate::policy::record::entry::{Entry, Record};

/// What came of the leader's read of Redis.
pub(super) enum InRedis {
    /// There was no record, and the read took the lock.
    Locked(Lock),
    /// The id of the copy that was read, and its record. The id is empty if there was none, and the lock was not free.
    Read(Bytes, Option<Record>),
    /// Redis is off or away.
    Unknown,
}

/// The states of a fill, in the order that it goes through them.
enum State {
    /// Asking Redis for the lock, and waiting if another instance has it. `id_in_redis` identifies
    /// the copy that was found stale or missing, so that Redis can hand over a newer one instead.
    Locking {
        id_in_redis: Bytes,
        permit: Option<Permit>,
    },
    /// Holding the lock, and looking for a free place at the origin.
    Locked {
        lock: Lock,
        id_in_redis: Bytes,
        permit: Option<Permit>,
    },
    /// Waiting for a place at a busy origin, and then locking again. No lock is held meanwhile, so
    /// that an instance with room to spare can do the fetch.
    Queueing {
        id_in_redis: Bytes,
    },
    /// Redis is off or away, so there is no lock to take.
    WithoutRedis,
    Fetching(Option<Lock>, Turn),
    WritingBack(Option<Lock>, Box<FillResult>),
    /// What the followers are told, and the answer for the request that started the fill if it fetched one.
    Done(FlightEvent, Option<Resolution>),
}

pub(super) struct FillTask {
    engine: Arc<Engine>,
    fill: Fill,
    audience: Audience,
    /// What Redis held, even if it has been purged. It shows whether the response has changed since.
    in_redis: Option<Record>,
}

impl FillTask {
    /// The receiver is for the request that starts the fill.
    pub(super) fn new(
        engine: Arc<Engine>,
        fill: Fill,
        flight: Option<Leader<Key, FlightEvent>>,
    ) -> (Box<Self>, oneshot::Receiver<Report>) {
        let (audience, report) = Audience::new(flight);
        (Box::new(Self { engine, fill, audience, in_redis: None }), report)
    }

    /// Fills the key for its flight.
    pub(super) async fn lead(mut self: Box<Self>, in_redis: InRedis) {
        let first = match in_redis {
            InRedis::Locked(lock) => State::Locked { lock, id_in_redis: Bytes::new(), permit: None },
            InRedis::Read(id_in_redis, record) => {
                self.in_redis = record;
                State::Locking { id_in_redis, permit: None }
            }
            InRedis::Unknown => State::WithoutRedis,
        };
        self.run(first).await;
    }

    /// Fetches for one request, with no flight and no lock.
    pub(super) async fn fetch_alone(self: Box<Self>) {
        let turn = self.turn();
        self.run(State::Fetching(None, turn)).await;
    }

    async fn run(mut self: Box<Self>, mut state: State) {
        let (engine, mut counted) = (self.engine.clone(), None);
        let (event, resolution) = loop {
            state = match state {
                State::Locking { id_in_redis, permit } => self.lock(id_in_redis, permit).await,
                State::Locked { lock, id_in_redis, permit } => {
                    self.take_place(lock, id_in_redis, permit).await
                }
                State::Queueing { id_in_redis } => {
                    match self.fill.request.backend.origin.reserve(self.fill.request.context.client).await {
                        Ok(permit) => State::Locking { id_in_redis, permit: Some(permit) },
                        Err(failure) => State::Done(self.fill.failed(failure, Scope::Everyone), None),
                    }
                }
                State::WithoutRedis => self.check_local_backoff(),
                State::Fetching(lock, turn) => {
                    counted.get_or_insert_with(|| engine.metrics.fills.enter());
                    let result = self.fetch_while_holding(lock.as_ref(), turn).await;
                    State::WritingBack(lock, Box::new(result))
                }
                State::WritingBack(lock, result) => {
                    write_back(&engine, &self.fill, result.write_back, lock).await;
                    State::Done(result.event, result.resolution)
                }
                State::Done(event, resolution) => break (event, resolution),
            };
        };
        drop(counted);
        self.audience.finish(event, resolution);
    }

    async fn lock(&mut self, mut id_in_redis: Bytes, mut permit: Option<Permit>) -> State {
        match acquire(&self.engine, &mut self.fill, &mut self.audience, &mut id_in_redis, &mut permit).await {
            Acquired::Lock(lock) => State::Locked { lock, id_in_redis, permit },
            Acquired::NoFetch(event) => State::Done(event, None),
            Acquired::RedisAway => State::WithoutRedis,
        }
    }

    async fn take_place(&mut self, lock: Lock, id_in_redis: Bytes, permit: Option<Permit>) -> State {
        if let Turn::FailFast = self.turn() {
            return State::Fetching(Some(lock), Turn::FailFast);
        }
        if let Some(permit) =
            permit.or_else(|| self.fill.request.backend.origin.try_reserve(self.fill.request.context.client))
        {
            return State::Fetching(Some(lock), Turn::Reserved(permit));
        }
        lock.release(Release::Nothing).await;
        State::Queueing { id_in_redis }
    }

    fn check_local_backoff(&mut self) -> State {
        let (purges, now) = (self.engine.purges(), Moment::now());
        let backoff = self.engine.backoffs.get(&self.fill.request, &self.fill.variant, purges, now);
        match backoff.and_then(|backoff| self.fill.on_backoff(&backoff, purges, now)) {
            Some(event) => State::Done(event, None),
            None => State::Fetching(None, self.turn()),
        }
    }

    fn turn(&self) -> Turn {
        self.fill.turn(self.engine.purges(), Moment::now())
    }

    async fn fetch_while_holding(&mut self, lock: Option<&Lock>, turn: Turn) -> FillResult {
        let Some(lock) = lock else { return self.fetch(false, turn).await };
        tokio::select! {
            biased;
            never = lock.keep_alive() => match never {},
            result = self.fetch(true, turn) => result,
        }
    }

    async fn fetch(&mut self, has_lock: bool, turn: Turn) -> FillResult {
        let Self { engine, fill, audience, in_redis } = self;
        if fill.request.intent.is_forced() {
            // A forced refresh purges older copies. Read the log before stamping, or the previous
            // holder's purge would look newer than this fetch and kill the entry that it stores.
            engine.fleet.purges.catch_up().await;
        }
        // The stamp is taken before the origin is asked, so any purge that its answer may have missed is later.
        let (mut stamp, began) = (engine.purges().stamp(), Moment::now());
        let mut verdict = Fetch { engine, fill, audience, stamp }.run(turn).await;
        if fill.request.confirmer().is_some() {
            verdict = Box::pin(confirm(fill, audience, verdict, stamp)).await;
        }
        if let (Some(stale), Verdict::Storable { draft, revalidated }) = (fill.previous.stale(), &mut verdict)
        {
            let newer = Content::new(draft.status, &draft.headers, draft.body.clone());
            let change = if *revalidated {
                Change::Unchanged
            } else {
                compare(&fill.request, &stale.entry, newer).await
            };
            fill.request.backend.metrics.refreshed(change);
            draft.storable.learn(&stale.entry, change, fill.request.rules(), Moment::now());
        }
        if let Verdict::Storable { draft, .. } = &mut verdict {
            draft.limit = trust::limit(engine, fill, draft, in_redis.take(), began).await;
        }
        if needs_purge(engine, fill, has_lock)
            && let Some((variant, purge_keys)) = fill.destination(&verdict)
        {
            stamp = purge_older_copies(engine, [&fill.variant, &variant], purge_keys, stamp).await;
        }
        let result = fill.conclude(verdict, stamp, engine.purges(), Moment::now());
        if let FlightEvent::Entry { entry, variant, .. } = &result.event {
            // An invented credential can get a 404 stored, and that is no reason to take it for a real one.
            if let Some(owner) = fill.request.owner(&variant.vary).filter(|_| entry.status.as_u16() < 400) {
                Box::pin(engine.note_credential(owner, entry.lifetimes.ttl)).await;
            }
            if let Some(limit) = entry.present_limit(fill.request.rules(), engine.purges()) {
                fill.request.backend.metrics.limited(limit.doubt);
            }
            self.compress(entry).await;
        }
        result
    }

    /// Compresses the entry in the coding that its fetcher wants, so that Redis stores that form too.
    /// If memory cannot keep the entry, a form made later would be made again for every request, so all are made now.
    async fn compress(&self, entry: &Arc<Entry>) {
        let wanted = Coding::wanted(&self.fill.request.head.headers);
        let all = !self.engine.memory.can_hold(entry.body.len());
        for coding in Coding::ALL {
            if (all || wanted == Some(coding)) && entry.lacks_form(coding) {
                self.engine.compressor.compress(entry, coding, || {}).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::size_of_future;

    #[test]
    fn the_future_of_a_fill_stays_small() {
        let size = size_of_future(|(task, in_redis)| FillTask::lead(task, in_redis));
        assert!(size <= 3800, "{size}");
    }
}
