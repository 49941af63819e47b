//! The figures that a program can read from its cache.

use crate::cache::Engine;
use crate::policy::outcome::Outcome;

/// One instance's figures. Counts run from when the cache was made, and count requests and calls for values alike.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Answered without a fetch of their own: from a fresh or stale entry, or by another caller's fetch.
    pub hits: u64,
    /// Answered by a fetch of their own, for a key that was missing or stale.
    pub misses: u64,
    /// Not cacheable, and so passed on.
    pub passes: u64,
    /// Failed, or refused by a guard.
    pub failures: u64,
    /// Calls to loaders, to services behind layers, and to upstreams.
    pub origin_calls: u64,
    /// Records in the memory tier.
    pub memory_entries: usize,
    /// The bytes that those take.
    pub memory_bytes: u64,
    /// The cache has a Redis, and cannot reach it.
    pub redis_is_away: bool,
    /// Purged keys, paths and tags that Redis has yet to hear of.
    pub queued_purges: usize,
}

impl Stats {
    pub(super) fn of(engine: &Engine) -> Self {
        let (routes, memory) = (engine.metrics.all_totals(), engine.memory.usage());
        let count = |outcomes| routes.iter().map(|route| route.count(outcomes)).sum();
        Self {
            hits: count(Outcome::HITS),
            misses: count(&["miss", "refresh"]),
            passes: count(&["pass"]),
            failures: count(&["failed", "refused"]),
            origin_calls: routes.iter().map(|route| route.origin_calls).sum(),
            memory_entries: memory.entries,
            memory_bytes: memory.bytes,
            redis_is_away: matches!(engine.fleet.link.health().state, "stalled" | "away"),
            queued_purges: engine.fleet.purges.mirror().counts().queued,
        }
    }
}
