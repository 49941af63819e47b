//! The task that renews one value for its flight: it reads Redis, takes the fleet's lock, loads, and stores.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use crate::cache::engine::Engine;
use crate::cache::flight::Leader;
use crate::cache::loader::{Landing, Loader, NoValue};
use crate::cache::lookup::decide::newest;
use crate::cache::memory::Parsed;
use crate::clock::Moment;
use crate::fleet::{Address, LEASE, Lock, LockOutcome, LockRequest, Release};
use crate::policy::key::Key;
use crate::policy::outcome::{Failure, Reason};
use crate::policy::record::entry::{Entry, Metadata, Record};
use crate::purge::marker::KeyHash;

/// A source that is silent for this long counts as failing, for callers whose value is in its grace.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct LoadTask<L> {
    engine: Arc<Engine>,
    loader: Arc<L>,
    address: Address,
}

/// A stored value, parsed.
struct Held {
    entry: Arc<Entry>,
    value: Parsed,
    weight: usize,
}

enum Acquired {
    /// `None` if Redis is off or away, or the lock's holder takes too long.
    Lock(Option<Lock>),
    LoadedElsewhere(Held),
}

impl Held {
    fn landing(&self) -> Landing {
        Landing { result: Ok(self.value.clone()), metadata: Arc::new(self.entry.metadata.clone()) }
    }
}

impl<L: Loader> LoadTask<L> {
    pub(super) fn new(engine: &Arc<Engine>, loader: &Arc<L>) -> Self {
        let address = engine.fleet.store.address(loader.key(), None);
        Self { engine: engine.clone(), loader: loader.clone(), address }
    }

    pub(super) async fn lead(self, leader: Leader<Key, Landing>) {
        let (id_in_redis, previous) = self.read().await;
        if let Some(fresh) = previous.as_ref().filter(|held| self.is_fresh(held)) {
            return leader.finish(fresh.landing());
        }
        let in_grace = || {
            let (terms, purges) = (self.loader.terms(), self.engine.purges());
            previous.as_ref().filter(|held| terms.is_in_grace(&held.entry, purges, Moment::now()))
        };
        let mut renewing = pin!(self.renew(id_in_redis, previous.is_some()));
        let landing = if let Ok(landing) = timeout(PATIENCE, &mut renewing).await {
            landing
        } else {
            if let Some(held) = in_grace() {
                leader.announce(held.landing());
            }
            renewing.await
        };
        let fallback = in_grace().filter(|_| matches!(landing.result, Err(NoValue::Failed(_))));
        leader.finish(fallback.map_or(landing, Held::landing));
    }

    /// The id of the copy in Redis, and the newer value that the tiers hold.
    async fn read(&self) -> (Bytes, Option<Held>) {
        let stored = self.engine.fleet.store.get(&self.address).await.unwrap_or_default();
        let (rules, now) = (&self.loader.terms().rules, Moment::now());
        let found = newest(self.engine.memory.get(self.loader.key()), stored.record, |record| {
            record.is_usable(rules, self.engine.purges(), now)
        });
        let held = found.and_then(|(record, _)| self.parse(record));
        (stored.id, held.inspect(|held| self.keep(held)))
    }

    async fn renew(&self, id_in_redis: Bytes, is_renewal: bool) -> Landing {
        let Self { engine, loader, .. } = self;
        let without_load = |why| Landing { result: Err(why), metadata: self.metadata() };
        if let Some(why) = engine.setbacks.get(loader.key(), engine.purges(), Moment::now()) {
            return without_load(why);
        }
        let _permit = match loader.admit(is_renewal).await {
            Ok(permit) => permit,
            Err(failure) => return without_load(NoValue::Failed(failure)),
        };
        let lock = match self.acquire(id_in_redis).await {
            Acquired::Lock(lock) => lock,
            Acquired::LoadedElsewhere(held) => return held.landing(),
        };
        let (metadata, own) = (self.metadata(), KeyHash::entry(loader.key()));
        let why = match self.load_while_holding(lock.as_ref()).await {
            Ok(body) => {
                let keys = metadata.purge_keys.with([own]);
                let metadata = Metadata::new(metadata.stored, metadata.stamp, keys);
                let entry = loader.terms().entry(metadata, body, engine.purges());
                match self.store(Record::Entry(Arc::new(entry)), lock).await {
                    Some(held) => return held.landing(),
                    None => NoValue::Failed(Failure::from(Reason::NotJson)),
                }
            }
            Err(why) => {
                if let Some(lock) = lock {
                    lock.release(Release::Nothing).await;
                }
                why
            }
        };
        engine.setbacks.insert(loader.key(), &why, &metadata, Moment::now());
        // Otherwise the old value would come back for its grace, should the source fail.
        if is_renewal && matches!(why, NoValue::Refused { .. }) {
            engine.purge(&[own.into()]).await;
        }
        Landing { result: Err(why), metadata }
    }

    async fn acquire(&self, mut seen: Bytes) -> Acquired {
        let locks = &self.engine.fleet.locks;
        let released = locks.listen(&self.address);
        let deadline = Moment::now() + self.loader.terms().longest_load + LEASE;
        let mut counted_as_waiter = None;
        loop {
            let request = LockRequest { seen: Some(seen.clone()), despite_backoff: true };
            match locks.acquire(&self.address, request).await {
                Ok(LockOutcome::Acquired(lock)) => return Acquired::Lock(Some(lock)),
                _ if Moment::now() > deadline => return Acquired::Lock(None),
                Ok(LockOutcome::Changed(stored)) => {
                    seen = stored.id;
                    let held = stored.record.and_then(|record| self.parse(record));
                    if let Some(held) = held.filter(|held| self.is_fresh(held)) {
                        self.keep(&held);
                        return Acquired::LoadedElsewhere(held);
                    }
                }
                Ok(LockOutcome::Busy) => {
                    counted_as_waiter.get_or_insert_with(|| self.engine.metrics.waiters.enter());
                    released.wait().await;
                }
                Ok(LockOutcome::Backoff(_)) | Err(_) => return Acquired::Lock(None),
            }
        }
    }

    async fn load_while_holding(&self, lock: Option<&Lock>) -> Result<Bytes, NoValue> {
        let Some(lock) = lock else { return self.loader.load().await };
        tokio::select! {
            biased;
            loaded = self.loader.load() => loaded,
            never = lock.keep_alive() => match never {},
        }
    }

    /// `None` if the loader cannot parse what it has loaded.
    async fn store(&self, record: Record, lock: Option<Lock>) -> Option<Held> {
        let held = self.parse(record.clone())?;
        let is_latest = match lock {
            Some(lock) => lock.release(Release::Records(&[(self.address.clone(), &record)])).await,
            None => true,
        };
        if is_latest {
            self.keep(&held);
        }
        Some(held)
    }

    /// For a load that begins now. Any purge that it may miss is later than this stamp.
    fn metadata(&self) -> Arc<Metadata> {
        Arc::new(Metadata::new(Moment::now(), self.engine.purges().stamp(), self.loader.purge_keys().clone()))
    }

    fn parse(&self, record: Record) -> Option<Held> {
        let Record::Entry(entry) = record else { return None };
        let (value, weight) = self.loader.parse(&entry.body)?;
        Some(Held { entry, value: Arc::new(value), weight })
    }

    fn keep(&self, held: &Held) {
        self.engine.memory.insert_parsed(self.loader.key(), &held.entry, &held.value, held.weight);
    }

    fn is_fresh(&self, held: &Held) -> bool {
        self.loader.terms().is_fresh(&held.entry, self.engine.purges(), Moment::now())
    }
}
