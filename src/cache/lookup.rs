//! A request's way to an entry: memory, then the key's flight, whose leader tries Redis and then a fill.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::oneshot;

use super::Engine;
use super::ask::{CacheRequest, Intent, News, Resolved, Slot, Stale};
use super::fill::Fill;
use crate::clock::Moment;
use crate::flight::{Follower, Leader, Role};
use crate::policy::entry::{Entry, NoteKind, Record};
use crate::policy::key::{Key, KeyParts};
use crate::policy::mirror::{PurgeStatus, Stamp};
use crate::policy::outcome::{Outcome, Reason, Tier};
use crate::policy::rules::{Mode, Rules};
use crate::policy::vary::Vary;

/// A request that has been sent round this often stops waiting for others and fetches its own.
const MOST_ROUNDS: usize = 16;
/// After this, Redis is asked whether another instance has had a storable answer for an unstorable key.
const PASS_TRUSTED: Duration = Duration::from_secs(1);

/// What to do about the record that was found.
enum Plan {
    Serve(Arc<Entry>, Tier),
    Narrow(Vary),
    Alone(Reason, Option<Stale>),
    Fill(Option<Stale>),
}

struct Lookup<'a> {
    engine: &'a Arc<Engine>,
    ask: &'a Arc<CacheRequest>,
    /// The purges that had returned when the request came.
    horizon: Stamp,
    slot: Slot,
    /// The key's last answer was an unstorable 4xx.
    struck: bool,
    /// The key of the last flight that it saw to its end.
    followed: Option<Key>,
}

impl Engine {
    /// A fresh entry from memory, if there is one. Leaves `key` narrowed to its variant.
    pub(crate) fn fresh(
        &self,
        key: &mut KeyParts,
        request: &HeaderMap,
        rules: &Rules,
        now: Moment,
    ) -> Option<Arc<Entry>> {
        let mut record = self.memory.get(key.as_bytes())?;
        if let Record::Note(note) = &record
            && let NoteKind::Varies(vary) = &note.kind
            && self.is_usable(&record, rules, now)
        {
            vary.select(key, request);
            record = self.memory.get(key.as_bytes())?;
        }
        match record {
            Record::Entry(entry) if self.is_fresh(&entry, rules, now) => Some(entry),
            _ => None,
        }
    }

    pub(crate) async fn resolve(self: &Arc<Self>, ask: &Arc<CacheRequest>) -> Resolved {
        let horizon = self.redis.purges().horizon();
        let mut lookup = Lookup {
            engine: self,
            ask,
            horizon,
            slot: ask.slot(Vary::default()),
            struck: false,
            followed: None,
        };
        for _ in 0..MOST_ROUNDS {
            if let Some(resolved) = lookup.round().await {
                return resolved;
            }
        }
        lookup.alone(Reason::Status, None).await
    }

    pub(super) fn is_fresh(&self, entry: &Entry, rules: &Rules, now: Moment) -> bool {
        entry.is_fresh(rules, now) && entry.metadata.purge_status(self.redis.purges()) == PurgeStatus::Live
    }

    pub(super) fn is_usable(&self, record: &Record, rules: &Rules, now: Moment) -> bool {
        !record.has_expired(rules, now)
            && record.metadata().purge_status(self.redis.purges()) != PurgeStatus::Purged
    }
}

/// Each step returns `None` to go round again with what has been learned.
impl Lookup<'_> {
    async fn round(&mut self) -> Option<Resolved> {
        let now = Moment::now();
        let may_be_outdated = |record: &Record| matches!(record, Record::Note(note) if matches!(note.kind, NoteKind::HitForPass(_)) && now.since(note.metadata.stored) > PASS_TRUSTED);
        match self.plan(self.recall(now).filter(|(record, _)| !may_be_outdated(record)), now) {
            Plan::Serve(entry, tier) => Some(self.slot.served(entry, Outcome::Hit(tier))),
            Plan::Narrow(vary) => self.narrow(vary),
            Plan::Alone(reason, stale) => Some(self.alone(reason, stale).await),
            Plan::Fill(Some(stale))
                if self.engine.backoff(&self.slot.key, now).is_some()
                    && self.takes(&stale, Some(Reason::Backoff)) =>
            {
                Some(self.slot.served_stale(stale))
            }
            Plan::Fill(_) => match self.engine.flights.join(&self.slot.key) {
                Role::Leader(leader) => self.lead(leader).await,
                Role::Follower(follower) => self.follow(follower).await,
            },
        }
    }

    fn recall(&self, now: Moment) -> Option<(Record, Tier)> {
        let record = self.engine.memory.get(&self.slot.key)?;
        self.engine.is_usable(&record, self.ask.rules(), now).then_some((record, Tier::Memory))
    }

    fn plan(&mut self, found: Option<(Record, Tier)>, now: Moment) -> Plan {
        let forced = self.ask.intent.replaces();
        match found {
            None => Plan::Fill(None),
            Some((Record::Note(note), _)) => match &note.kind {
                NoteKind::Varies(vary) => Plan::Narrow(vary.clone()),
                NoteKind::HitForPass(reason) if !forced => Plan::Alone(*reason, None),
                NoteKind::HitForPass(_) | NoteKind::ProvisionalHitForPass => {
                    self.struck = true;
                    Plan::Fill(None)
                }
            },
            Some((Record::Entry(entry), tier)) if forced => Plan::Fill(Some(Stale { entry, tier })),
            Some((Record::Entry(entry), tier)) if self.engine.is_fresh(&entry, self.ask.rules(), now) => {
                Plan::Serve(entry, tier)
            }
            Some((Record::Entry(entry), tier)) if entry.is_never_shared(self.ask.rules()) => {
                Plan::Alone(Reason::NoCache, Some(Stale { entry, tier }))
            }
            Some((Record::Entry(entry), tier)) => Plan::Fill(Some(Stale { entry, tier })),
        }
    }

    /// The one request for this key, in this process, that talks to Redis.
    async fn lead(&mut self, leader: Leader<Key, News>) -> Option<Resolved> {
        let engine = self.engine;
        let copy = engine.redis.get(&self.ask.address(&self.slot, &engine.redis)).await.ok();
        let (id, shared) = copy.map_or((None, None), |copy| (Some(copy.id), copy.record));
        // Memory again: a flight may have landed between our miss and our turn to lead.
        let now = Moment::now();
        let mut found = self.recall(now);
        if let Some(record) = shared.filter(|record| engine.is_usable(record, self.ask.rules(), now))
            && found.as_ref().is_none_or(|(held, _)| record.supersedes(held))
        {
            engine.memory.insert(&self.slot.key, &record);
            found = Some((record, Tier::Redis));
        }
        match self.plan(found, now) {
            Plan::Serve(entry, tier) => {
                let outcome = Outcome::Hit(tier);
                leader.land(News::Entry {
                    entry: entry.clone(),
                    slot: self.slot.clone(),
                    outcome,
                    forced: false,
                });
                Some(self.slot.served(entry, outcome))
            }
            Plan::Narrow(vary) => {
                leader.land(News::Varies(vary.clone()));
                self.narrow(vary)
            }
            Plan::Alone(reason, stale) => {
                leader.land(News::Alone(reason));
                Some(self.alone(reason, stale).await)
            }
            Plan::Fill(stale) => Box::pin(self.start_fill(leader, id, stale)).await,
        }
    }

    async fn start_fill(
        &mut self,
        leader: Leader<Key, News>,
        id: Option<bytes::Bytes>,
        stale: Option<Stale>,
    ) -> Option<Resolved> {
        let follower = leader.follow();
        if let Some(stale) = &stale {
            leader.announce(News::Refreshing(stale.clone()));
        }
        // RFC 5861 §3: with `stale-while-revalidate` nobody waits.
        let behind = self.ask.rules().mode == Mode::Background || self.ask.rules().follows_origin();
        let (fill, answer) = self.fill(stale.clone());
        if let Some(stale) = stale.filter(|stale| behind && self.takes(stale, None)) {
            // With the pool full, a later request will try again.
            if let Ok(permit) = self.engine.background.clone().try_acquire_owned() {
                self.engine.tasks.spawn(async move {
                    fill.lead(leader, id).await;
                    drop(permit);
                });
            }
            return Some(self.slot.served_stale(stale));
        }
        self.engine.tasks.spawn(fill.lead(leader, id));
        match answer.await {
            Ok(resolved) => Some(resolved),
            // Another instance is fetching, or has fetched.
            Err(_) => self.follow(follower).await,
        }
    }

    async fn follow(&mut self, mut follower: Follower<News>) -> Option<Resolved> {
        let waiting = self.engine.metrics.waiters.enter();
        let news = loop {
            match follower.next().await? {
                News::Refreshing(stale) if !self.takes(&stale, None) => {}
                news => break news,
            }
        };
        drop(waiting);
        let has_followed =
            self.followed.replace(self.slot.key.clone()).is_some_and(|key| key == self.slot.key);
        match news {
            News::Varies(vary) => self.narrow(vary),
            // Any flight but its first began after it came.
            News::Entry { entry, slot, outcome, forced: true }
                if has_followed && self.ask.intent == Intent::Force =>
            {
                self.take(entry, &slot, outcome).await
            }
            _ if self.ask.intent.replaces() => None,
            News::Refreshing(stale) => Some(self.slot.served_stale(stale)),
            News::Entry { entry, slot, outcome, .. } => self.take(entry, &slot, outcome).await,
            News::Struck => {
                self.struck = true;
                None
            }
            News::Alone(reason) => Some(self.alone(reason, None).await),
            News::Failed(failure, stale) => {
                Some(match stale.filter(|stale| self.takes(stale, Some(failure.reason))) {
                    Some(stale) => self.slot.served_stale(stale),
                    None => Resolved::Failed(failure),
                })
            }
        }
    }

    /// A waiter is handed only what it could have been served from the cache.
    async fn take(&mut self, entry: Arc<Entry>, slot: &Slot, outcome: Outcome) -> Option<Resolved> {
        self.slot = self.ask.slot(slot.vary.clone());
        if self.slot != *slot
            || entry.metadata.purge_status_at(self.horizon, self.engine.redis.purges()) != PurgeStatus::Live
        {
            return None;
        }
        if entry.is_never_shared(self.ask.rules()) {
            return Some(self.alone(Reason::NoCache, Some(Stale { entry, tier: Tier::Memory })).await);
        }
        Some(self.slot.served(entry, outcome))
    }

    fn narrow(&mut self, vary: Vary) -> Option<Resolved> {
        self.slot = self.ask.slot(vary);
        None
    }

    /// Fetches outside any flight, because of `reason`.
    async fn alone(&self, reason: Reason, stale: Option<Stale>) -> Resolved {
        let (fill, answer) = self.fill(stale);
        self.engine.tasks.spawn(fill.go_alone(reason));
        answer.await.unwrap_or_else(|_| Resolved::Failed(Reason::CutOff.into()))
    }

    fn fill(&self, stale: Option<Stale>) -> (Box<Fill>, oneshot::Receiver<Resolved>) {
        let (fetcher, answer) = oneshot::channel();
        let (engine, ask, slot) = (self.engine.clone(), self.ask.clone(), self.slot.clone());
        (
            Box::new(Fill {
                engine,
                ask,
                slot,
                stale,
                struck: self.struck,
                alone: None,
                fetcher: Some(fetcher),
            }),
            answer,
        )
    }

    fn takes(&self, stale: &Stale, failed: Option<Reason>) -> bool {
        self.ask.takes(stale, failed, self.engine.redis.purges())
    }
}
