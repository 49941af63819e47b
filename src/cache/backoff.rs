//! The backoffs that this instance knows of. They spare Redis, and stand in for it while it is away.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use quick_cache::sync::Cache;

use super::request::{CacheRequest, Variant};
use crate::clock::Moment;
use crate::policy::backoff::Backoff;
use crate::purge::mirror::Mirror;

const MOST_KEYS: usize = 16_384;
/// For how long after its backoff a failure is still explained.
const RECENT: Duration = Duration::from_mins(5);

/// Held by the hash of each key, since keys can be long.
pub(super) struct Backoffs(Cache<blake3::Hash, Arc<Backoff>>);

impl Backoffs {
    pub(super) fn new() -> Self {
        Self(Cache::new(MOST_KEYS))
    }

    /// The backoff of a request's variant, if it has one that still holds. It may be for other requests only.
    pub(super) fn get(
        &self,
        request: &CacheRequest,
        variant: &Variant,
        purges: &Mirror,
        now: Moment,
    ) -> Option<Arc<Backoff>> {
        self.0
            .get(&blake3::hash(&variant.key))
            .filter(|backoff| backoff.holds(&request.note_keys(), purges, now))
    }

    /// The status of the variant's last fetch, if that failed a short while ago.
    pub(super) fn recent_failure(&self, variant: &Variant, now: Moment) -> Option<StatusCode> {
        let backoff = self.0.get(&blake3::hash(&variant.key))?;
        (now < backoff.until + RECENT).then_some(backoff.status)
    }

    pub(super) fn insert(&self, variant: &Variant, backoff: Backoff) {
        self.0.insert(blake3::hash(&variant.key), Arc::new(backoff));
    }

    pub(super) fn remove(&self, variant: &Variant) {
        self.0.remove(&blake3::hash(&variant.key));
    }
}
