//! The task that fills a key: it gets the lock, fetches, and leaves the result in both tiers.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::Engine;
use super::ask::{CacheRequest, News, Resolved, Slot, Stale};
use super::landing::{Landing, Leaves};
use crate::clock::Moment;
use crate::flight::Leader;
use crate::policy::entry::{NoteKind, Record};
use crate::policy::key::Key;
use crate::policy::outcome::{Failure, Outcome, Reason, Tier};
use crate::redis::{Attempt, LEASE, Lock, Release, Wanting};

pub(super) struct Fill {
    pub(super) engine: Arc<Engine>,
    pub(super) ask: Arc<CacheRequest>,
    pub(super) slot: Slot,
    pub(super) stale: Option<Stale>,
    /// The key's last answer was an unstorable 4xx.
    pub(super) struck: bool,
    /// Why this fill is outside any flight, if it is.
    pub(super) alone: Option<Reason>,
    /// The request that started it. If this is dropped, that request follows the flight like any other.
    pub(super) fetcher: Option<oneshot::Sender<Resolved>>,
}

impl Fill {
    /// `seen` is the id of the copy in Redis that was found wanting, or `None` if Redis could not say.
    pub(super) async fn lead(mut self: Box<Self>, leader: Leader<Key, News>, seen: Option<Bytes>) {
        match self.turn(seen).await {
            Ok(lock) => {
                let (news, answer) = self.run(lock).await;
                leader.land(news);
                self.answer(answer);
            }
            Err(news) => leader.land(news),
        }
    }

    pub(super) async fn go_alone(mut self: Box<Self>, reason: Reason) {
        self.alone = Some(reason);
        let (_, answer) = self.run(None).await;
        self.answer(answer);
    }

    pub(super) fn answer(&mut self, resolved: Option<Resolved>) {
        if let (Some(fetcher), Some(resolved)) = (self.fetcher.take(), resolved) {
            // Its client may have hung up.
            let _ = fetcher.send(resolved);
        }
    }

    /// The stale copy, if the request that started this fill may be served it.
    pub(super) fn stale_fallback(&self, failed: Option<Reason>) -> Option<&Stale> {
        self.stale.as_ref().filter(|stale| self.ask.takes(stale, failed, self.engine.redis.purges()))
    }

    /// Waits for the lock, or for news that makes it needless. Without Redis there is no lock to have.
    async fn turn(&mut self, seen: Option<Bytes>) -> Result<Option<Lock>, News> {
        let engine = self.engine.clone();
        let forced = self.ask.intent.replaces();
        let despite_backoff = forced
            || (self.ask.rules().follows_origin() && self.stale_fallback(Some(Reason::Backoff)).is_none());
        if let Some(mut seen) = seen {
            let address = self.ask.address(&self.slot, &engine.redis);
            let released = engine.redis.listen_for(&address);
            let origin = &self.ask.source.origin;
            let deadline =
                Moment::now() + origin.queue_timeout() + origin.timeout() + origin.timeout() + LEASE;
            let mut waiting = None;
            loop {
                let wanting = Wanting { id: (!forced).then(|| seen.clone()), despite_backoff };
                match engine.redis.lock(&address, wanting).await {
                    Ok(Attempt::Locked(lock)) => return Ok(Some(lock)),
                    Ok(Attempt::Changed(copy)) => match copy.record.and_then(|record| self.news_of(record)) {
                        Some(news) => return Err(news),
                        None => seen = copy.id,
                    },
                    Ok(Attempt::Backoff { status, left }) => {
                        engine.back_off(&self.slot.key, status, left);
                        return Err(self.failed(Failure::answered(Reason::Backoff, status, Some(left))));
                    }
                    Ok(Attempt::Busy) if Moment::now() > deadline => {
                        return Err(self.failed(Reason::Timeout.into()));
                    }
                    Ok(Attempt::Busy) => {
                        if self.stale_fallback(None).is_some() {
                            self.fetcher = None;
                        } else if self.fetcher.is_some() {
                            waiting.get_or_insert_with(|| engine.metrics.waiters.enter());
                        }
                        released.wait().await;
                    }
                    Err(_) => break,
                }
            }
        }
        match engine.backoff(&self.slot.key, Moment::now()).filter(|_| !despite_backoff) {
            Some(failure) => Err(self.failed(failure)),
            None => Ok(None),
        }
    }

    /// What another instance's fill means for this flight. `None` if it has still to fetch.
    fn news_of(&mut self, record: Record) -> Option<News> {
        let usable = self.engine.is_usable(&record, self.ask.rules(), Moment::now());
        if usable {
            self.engine.memory.insert(&self.slot.key, &record);
        }
        match record {
            // Even a purged one will do for those who came before the purge.
            Record::Entry(entry) => Some(News::Entry {
                entry,
                slot: self.slot.clone(),
                outcome: Outcome::Waited(Tier::Redis),
                forced: false,
            }),
            Record::Note(note) => match &note.kind {
                NoteKind::Varies(vary) => Some(News::Varies(vary.clone())),
                NoteKind::HitForPass(reason) => Some(News::Alone(*reason)),
                NoteKind::ProvisionalHitForPass => {
                    (self.struck, self.stale) = (usable, None);
                    None
                }
            },
        }
    }

    pub(super) fn failed(&self, failure: Failure) -> News {
        News::Failed(failure, self.stale.clone())
    }

    async fn run(&mut self, lock: Option<Lock>) -> (News, Option<Resolved>) {
        let engine = self.engine.clone();
        let _filling = engine.metrics.fills.enter();
        let work = async {
            if self.ask.intent.replaces() {
                // Or the purge that the lock's last holder made would seem later than this fetch.
                engine.redis.catch_up().await;
            }
            // Before the origin is asked, so that any purge that it might have missed is later.
            let stamp = engine.redis.purges().stamp();
            let fetched = self.fetch().await;
            self.landing(fetched, stamp, lock.is_some()).await
        };
        let Landing { leaves, news, answer } = match &lock {
            Some(lock) => tokio::select! { landing = work => landing, never = lock.keep() => match never {} },
            None => work.await,
        };
        self.leave(leaves, lock).await;
        (news, answer)
    }

    async fn leave(&self, leaves: Leaves, mut lock: Option<Lock>) {
        let Engine { redis, memory, backoffs, .. } = &*self.engine;
        match leaves {
            Leaves::Nothing => {
                Lock::release(lock, Release::Nothing).await;
            }
            Leaves::Backoff(status, span) => {
                self.engine.back_off(&self.slot.key, status, span);
                Lock::release(lock, Release::Backoff(status, span)).await;
            }
            Leaves::Records { records, worth_sharing } => {
                if self.alone.is_some() && worth_sharing {
                    let wanting = Wanting { id: None, despite_backoff: true };
                    if let Ok(Attempt::Locked(taken)) =
                        redis.lock(&self.ask.address(&self.slot, redis), wanting).await
                    {
                        lock = Some(taken);
                    }
                }
                let addressed = records.iter().filter(|_| lock.is_some());
                let addressed: Vec<_> =
                    addressed.map(|(slot, record)| (self.ask.address(slot, redis), record)).collect();
                // A successor has the lock, and whatever it fetches is newer than this.
                if !Lock::release(lock, Release::Records(&addressed)).await {
                    return;
                }
                backoffs.remove(&blake3::hash(&self.slot.key));
                for (slot, record) in &records {
                    memory.insert(&slot.key, record);
                }
                if records.iter().all(|(slot, _)| *slot != self.slot) {
                    memory.remove(&self.slot.key);
                }
            }
        }
    }
}
