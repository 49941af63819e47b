//! The keys that this instance leaves alone for a while, because their last fetch failed.

use http::StatusCode;
use quick_cache::sync::Cache;

use crate::clock::Moment;
use crate::policy::outcome::{Failure, Reason};

const MOST_KEYS: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    /// The status of the fetch that failed.
    pub(super) status: StatusCode,
    pub(super) until: Moment,
}

impl Backoff {
    /// What a request gets in place of a fetch.
    pub(super) fn failure(self, now: Moment) -> Failure {
        Failure::answered(Reason::Backoff, self.status, Some(self.until.since(now)))
    }
}

/// Held by the hash of each key, since keys can be long.
pub(super) struct Backoffs(Cache<blake3::Hash, Backoff>);

impl Backoffs {
    pub(super) fn new() -> Self {
        Self(Cache::new(MOST_KEYS))
    }

    pub(super) fn get(&self, key: &[u8], now: Moment) -> Option<Backoff> {
        self.0.get(&blake3::hash(key)).filter(|backoff| now < backoff.until)
    }

    pub(super) fn insert(&self, key: &[u8], backoff: Backoff) {
        self.0.insert(blake3::hash(key), backoff);
    }

    pub(super) fn remove(&self, key: &[u8]) {
        self.0.remove(&blake3::hash(key));
    }
}
