//! Keeps one client from taking all of Redis's memory, by asking for URLs that nobody else wants.
//!
//! Redis evicts whatever was used least lately, whoever stored it. So while Redis is nearly full, a
//! client that has added far more than all others gets its new records kept in memory only.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use crate::clock::Moment;
use crate::fleet::redis::{Link, RedisError, Script};
use crate::tasks::{INSTANCE, subscriber};

/// What clients have added is counted afresh this often.
const PERIOD: Duration = Duration::from_mins(10);
/// Clients are counted by a hash, so that any number of them takes the same memory.
const COUNTERS: usize = 4096;
/// Less than this is no reason to limit a client, or to count on others needing room.
const NEGLIGIBLE: u64 = 1 << 20;
/// How long its reply is used.
const REMEMBERED: Duration = Duration::from_secs(1);

static MEMORY: Script = Script::new(include_str!("memory.lua"));

pub(crate) struct Shares {
    link: Arc<Link>,
    has_logins: AtomicBool,
    hasher: RandomState,
    added: Mutex<Added>,
    usage: Mutex<Option<Usage>>,
}

/// The bytes of new records since a period began.
struct Added {
    since: Moment,
    by_client: Vec<u64>,
    by_all: u64,
    has_warned: bool,
}

#[derive(Clone, Copy)]
struct Usage {
    asked: Moment,
    /// What Redis said, and what this instance has added since.
    used: u64,
    /// Zero if Redis has no limit, or does not say.
    limit: u64,
}

impl Shares {
    pub(super) fn new(link: &Arc<Link>) -> Self {
        Self {
            link: link.clone(),
            has_logins: false.into(),
            hasher: RandomState::default(),
            added: Mutex::new(Added::new(Moment::now())),
            usage: Mutex::default(),
        }
    }

    /// Says that an application keeps its logins in the same Redis, so that no client has that to itself.
    pub(crate) fn keep_room_for_logins(&self) {
        self.has_logins.store(true, Ordering::Relaxed);
    }

    /// Whether a client may add `bytes` under a new `key`. If so, they are counted.
    pub(crate) async fn admit(&self, client: IpAddr, key: &str, bytes: u64) -> bool {
        // That is an operator who warms or refreshes the cache, or a program that uses the library.
        if client == INSTANCE {
            return true;
        }
        let counter =
            usize::try_from(self.hasher.hash_one(subscriber(client)) % COUNTERS as u64).unwrap_or(0);
        let (own, others) = self.added.lock().by_client_and_others(counter, Moment::now());
        // Behind a load balancer, all may seem to be one client, and that may fill Redis as it likes. A health
        // check or a developer beside the balancer must not change that.
        let is_contested = others > NEGLIGIBLE || self.has_logins.load(Ordering::Relaxed);
        let excess = (own + bytes).saturating_sub(others * 3);
        if is_contested
            && excess > NEGLIGIBLE
            && Box::pin(self.usage(key)).await.is_ok_and(|usage| usage.has_no_room_for(excess))
        {
            if !std::mem::replace(&mut self.added.lock().has_warned, true) {
                tracing::warn!(
                    %client,
                    "a client has used up its share of Redis, so its new entries stay in this instance's memory; \
                     if it is a load balancer, list it in server.trusted_proxies"
                );
            }
            return false;
        }
        self.added.lock().add(counter, bytes);
        if let Some(usage) = &mut *self.usage.lock() {
            usage.used += bytes;
        }
        true
    }

    /// In a cluster, that of the node which has `key`.
    async fn usage(&self, key: &str) -> Result<Usage, RedisError> {
        let known = *self.usage.lock();
        if let Some(usage) = known.filter(|usage| usage.asked.elapsed() < REMEMBERED) {
            return Ok(usage);
        }
        let [used, limit] = self.link.connection()?.eval(&MEMORY, &[key], Vec::new()).await?.into_tuple();
        Ok(*self.usage.lock().insert(Usage {
            asked: Moment::now(),
            used: used.number(),
            limit: limit.number(),
        }))
    }
}

impl Added {
    fn new(since: Moment) -> Self {
        Self { since, by_client: vec![0; COUNTERS], by_all: 0, has_warned: false }
    }

    fn by_client_and_others(&mut self, counter: usize, now: Moment) -> (u64, u64) {
        if now.since(self.since) >= PERIOD {
            *self = Self::new(now);
        }
        (self.by_client[counter], self.by_all - self.by_client[counter])
    }

    fn add(&mut self, counter: usize, bytes: u64) {
        self.by_client[counter] += bytes;
        self.by_all += bytes;
    }
}

impl Usage {
    /// `excess` is what a client will have added beyond three times as much as all others.
    fn has_no_room_for(self, excess: u64) -> bool {
        self.limit > 0 && self.used > self.limit / 4 * 3 && excess > self.limit / 16
    }
}
