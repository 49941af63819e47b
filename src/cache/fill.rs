//! The task that fills a key: it takes the fleet's lock, fetches, and writes the result to both tiers.
//!
//! This file runs the states in order and does the I/O with Redis. The decisions are in [`decide`]
//! and [`conclude`], and the call to the origin is in [`fetch`].

pub(super) mod conclude;
pub(super) mod decide;
mod fetch;
mod initiator;
mod write_back;

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use self::conclude::FillResult;
use self::decide::Fill;
use self::fetch::Fetch;
use self::initiator::Initiator;
use self::write_back::write_back;
use super::backoff::Backoff;
use super::engine::Engine;
use super::event::{FlightEvent, Report, Resolution};
use super::request::{Intent, Variant};
use crate::clock::Moment;
use crate::fleet::{LEASE, Lock, LockOutcome, LockRequest};
use crate::flight::Leader;
use crate::policy::coding::Coding;
use crate::policy::entry::{Entry, Metadata};
use crate::policy::key::Key;
use crate::policy::marker::{KeyHash, Marker, PurgeKeys};
use crate::policy::mirror::{PurgeStatus, Stamp};
use crate::policy::outcome::Reason;
use crate::tasks::offload;

/// The states of a fill, in the order that it goes through them.
enum State {
    /// Asking Redis for the lock, and waiting if another instance has it. `id_in_redis` identifies
    /// the copy that was found stale or missing, so that Redis can hand over a newer one instead.
    Locking {
        id_in_redis: Bytes,
    },
    /// Redis is off or away, so there is no lock to take.
    WithoutRedis,
    Fetching(Option<Lock>),
    WritingBack(Option<Lock>, Box<FillResult>),
    /// What the followers are told, and the answer for the request that started the fill if it fetched one.
    Done(FlightEvent, Option<Resolution>),
}

pub(super) struct FillTask {
    engine: Arc<Engine>,
    fill: Fill,
    initiator: Initiator,
}

impl FillTask {
    /// The receiver is for the request that starts the fill.
    pub(super) fn new(engine: Arc<Engine>, fill: Fill) -> (Box<Self>, oneshot::Receiver<Report>) {
        let (initiator, report) = Initiator::new();
        (Box::new(Self { engine, fill, initiator }), report)
    }

    /// Fills the key for a flight. `id_in_redis` is `None` if Redis could not be read.
    pub(super) async fn lead(self: Box<Self>, leader: Leader<Key, FlightEvent>, id_in_redis: Option<Bytes>) {
        self.run(
            id_in_redis.map_or(State::WithoutRedis, |id_in_redis| State::Locking { id_in_redis }),
            Some(leader),
        )
        .await;
    }

    /// Fetches for one request, with no flight and no lock.
    pub(super) async fn fetch_alone(self: Box<Self>) {
        self.run(State::Fetching(None), None).await;
    }

    async fn run(mut self: Box<Self>, mut state: State, leader: Option<Leader<Key, FlightEvent>>) {
        let (engine, mut counted_as_fill) = (self.engine.clone(), None);
        let (event, resolution) = loop {
            state = match state {
                State::Locking { id_in_redis } => self.lock(id_in_redis).await,
                State::WithoutRedis => self.check_local_backoff(),
                State::Fetching(lock) => {
                    counted_as_fill.get_or_insert_with(|| engine.metrics.fills.enter());
                    let result = self.fetch_while_holding(lock.as_ref()).await;
                    State::WritingBack(lock, Box::new(result))
                }
                State::WritingBack(lock, result) => {
                    write_back(&engine, &self.fill, result.write_back, lock).await;
                    State::Done(result.event, result.resolution)
                }
                State::Done(event, resolution) => break (event, resolution),
            };
        };
        drop(counted_as_fill);
        // The flight ends first, or this client's next request could join it and get the same result again.
        if let Some(leader) = leader {
            leader.finish(event.clone());
        }
        self.initiator.tell(resolution.map_or(Report::Event(event), Report::Fetched));
    }

    async fn lock(&mut self, mut id_in_redis: Bytes) -> State {
        let Self { engine, fill, initiator } = self;
        let (address, purges) = (engine.address(&fill.request, &fill.variant), engine.purges());
        // Listening starts before the first attempt, so that a release just after it is not missed.
        let released = engine.fleet.locks.listen(&address);
        // The longest that another instance's fill can take: its queue, the head, the body, and a lapsing lease.
        let origin = &fill.request.backend.origin;
        let deadline = Moment::now() + origin.queue_timeout() + origin.timeout() + origin.timeout() + LEASE;
        let mut counted_as_waiter = None;
        loop {
            let id = (!fill.request.intent.is_forced()).then(|| id_in_redis.clone());
            let despite_backoff = fill.ignores_backoff(purges, Moment::now());
            let (attempt, now) = (
                engine.fleet.locks.acquire(&address, LockRequest { seen: id, despite_backoff }).await,
                Moment::now(),
            );
            match attempt {
                Err(_) => return State::WithoutRedis,
                Ok(LockOutcome::Acquired(lock)) => return State::Fetching(Some(lock)),
                Ok(LockOutcome::Changed(stored)) => {
                    id_in_redis = stored.id;
                    let Some(record) = stored.record else { continue };
                    let is_usable = record.is_usable(fill.request.rules(), purges, now);
                    if is_usable {
                        engine.memory.insert(&fill.variant.key, &record);
                    }
                    if let Some(event) = fill.on_filled_elsewhere(record, is_usable) {
                        return State::Done(event, None);
                    }
                }
                Ok(LockOutcome::Backoff { status, left }) => {
                    let backoff = Backoff { status, until: now + left };
                    engine.backoffs.insert(&fill.variant.key, backoff);
                    return State::Done(fill.failed(backoff.failure(now)), None);
                }
                Ok(LockOutcome::Busy) if now > deadline => {
                    return State::Done(fill.failed(Reason::Timeout.into()), None);
                }
                Ok(LockOutcome::Busy) => {
                    if let Some(stale) = fill.stale_fallback(None, purges, now) {
                        initiator.tell(Report::Event(FlightEvent::Refreshing(stale.clone())));
                    } else if initiator.is_waiting() {
                        counted_as_waiter.get_or_insert_with(|| engine.metrics.waiters.enter());
                    }
                    released.wait().await;
                }
            }
        }
    }

    fn check_local_backoff(&self) -> State {
        let now = Moment::now();
        match self.engine.backoffs.get(&self.fill.variant.key, now) {
            Some(backoff) if !self.fill.ignores_backoff(self.engine.purges(), now) => {
                State::Done(self.fill.failed(backoff.failure(now)), None)
            }
            _ => State::Fetching(None),
        }
    }

    async fn fetch_while_holding(&mut self, lock: Option<&Lock>) -> FillResult {
        let Some(lock) = lock else { return self.fetch(false).await };
        tokio::select! {
            result = self.fetch(true) => result,
            never = lock.keep_alive() => match never {},
        }
    }

    async fn fetch(&mut self, has_lock: bool) -> FillResult {
        let engine = self.engine.clone();
        let is_forced = self.fill.request.intent.is_forced();
        if is_forced {
            // A forced refresh purges older copies. Read the log before stamping, or the previous
            // holder's purge would look newer than this fetch and kill the entry that it stores.
            engine.fleet.purges.catch_up().await;
        }
        // The stamp is taken before the origin is asked, so any purge that its answer may have missed is later.
        let mut stamp = engine.purges().stamp();
        let verdict = Fetch { engine: &engine, fill: &self.fill, initiator: &mut self.initiator }.run().await;
        if is_forced
            && !self.sets_first_value(has_lock)
            && let Some((variant, purge_keys)) = self.fill.destination(&verdict)
        {
            stamp = self.purge_older_copies(&variant, purge_keys, stamp).await;
        }
        let result = self.fill.conclude(verdict, stamp, engine.purges(), Moment::now());
        if let FlightEvent::Entry { entry, .. } = &result.event {
            self.compress(entry).await;
        }
        result
    }

    /// Whether this sets a key that the fleet is known to have nothing for. That needs no purge, so
    /// warming many keys does not fill the purge log.
    fn sets_first_value(&self, has_lock: bool) -> bool {
        self.fill.request.intent == Intent::Set
            && self.fill.previous.stale().is_none()
            && (has_lock || self.engine.fleet.link.is_off())
    }

    /// Purges the copies of the entry that other instances hold in memory, for a forced fill.
    /// Returns the stamp for the new copy, which has to outlive that purge but no other.
    async fn purge_older_copies(&self, variant: &Variant, purge_keys: PurgeKeys, stamp: Stamp) -> Stamp {
        let purges = self.engine.purges();
        let is_live =
            |keys| Metadata::new(Moment::now(), stamp, keys).purge_status(purges) == PurgeStatus::Live;
        let copies = [&self.fill.variant, variant].map(|variant| KeyHash::entry(&variant.key));
        // Without the lock, another forced fill may have begun later and ended sooner. Its copy is the newer one.
        let is_latest = is_live(purge_keys.with(copies));
        self.engine.purge(&copies.map(Marker::from)).await;
        let after_purge = purges.stamp();
        if is_latest && is_live(purge_keys) { after_purge } else { stamp }
    }

    /// Compresses the entry in the coding that its fetcher wants, so that Redis stores that form too.
    /// If memory cannot keep the entry, a form made later would be made again for every request, so all are made now.
    async fn compress(&self, entry: &Arc<Entry>) {
        let wanted = Coding::wanted(&self.fill.request.head.headers);
        let all = !self.engine.memory.can_hold(entry.body.len());
        if entry.compressed.is_some() && (all || wanted.is_some()) {
            let (length, entry) = (entry.body.len(), entry.clone());
            let codings = Coding::ALL.into_iter().filter(move |&coding| all || wanted == Some(coding));
            offload(length, move || codings.for_each(|coding| entry.compress(coding))).await;
        }
    }
}
