//! The in-process tier: records by key, bounded in bytes.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use serde::Serialize;

use crate::cache::budget::{Budget, Reservation};
use crate::policy::key::Key;
use crate::policy::record::entry::{Entry, Record};

/// What the table and the allocator spend on each record.
const OVERHEAD: usize = 256;
/// A record must fit in one shard, so shards are kept well above the default `max_body`.
const SMALLEST_SHARD: u64 = 32 << 20;
/// What a call that waits for a slow client holds in the buffers of its two connections.
const SLOW_CALL: usize = 200 << 10;
/// The bound on memory has room for this many such calls outside the tier.
const SLOW_CALLS_IN_BUFFERS: usize = 200;

/// The body of an entry that is not a response, in the form that its loader uses.
pub(super) type Parsed = Arc<dyn Any + Send + Sync>;

pub(crate) struct Memory {
    /// `None` if the tier is off.
    cache: Option<Cache<Key, Slot, ByWeight, foldhash::quality::RandomState>>,
    size: u64,
    budget: Budget,
    /// How much of `size` the tier has given up for slow clients.
    given_up: AtomicU64,
    slow_calls: AtomicUsize,
}

/// A call stays counted as slow until this is dropped.
pub(crate) struct SlowCall(Arc<Memory>);

impl Drop for SlowCall {
    fn drop(&mut self) {
        self.0.slow_calls.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The weight is fixed at insertion, since an entry grows when it is compressed.
#[derive(Clone)]
struct Slot {
    record: Record,
    parsed: Option<Parsed>,
    weight: u64,
    /// Keeps its large bodies off the budget until it is evicted.
    _exemption: Option<Arc<Reservation>>,
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Key, Slot> for ByWeight {
    fn weight(&self, _: &Key, slot: &Slot) -> u64 {
        slot.weight
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Usage {
    pub(crate) entries: usize,
    pub(crate) bytes: u64,
    pub(crate) capacity: u64,
}

impl Memory {
    pub(crate) const DEFAULT_SIZE: u64 = 256 << 20;

    /// A size of 0 turns the tier off.
    pub(crate) fn new(size: u64, budget: &Budget) -> Self {
        let shards = 1 << (size / SMALLEST_SHARD).clamp(1, 64).ilog2();
        let expected = usize::try_from(size / 4096).unwrap_or(usize::MAX).clamp(64, 1 << 20);
        let options = OptionsBuilder::new()
            .shards(shards)
            .weight_capacity(size)
            .estimated_items_capacity(expected)
            .build();
        let cache = |options| {
            Cache::with_options(
                options,
                ByWeight,
                foldhash::quality::RandomState::default(),
                DefaultLifecycle::default(),
            )
        };
        Self {
            cache: options.ok().filter(|_| size > 0).map(cache),
            size,
            budget: budget.clone(),
            given_up: 0.into(),
            slow_calls: 0.into(),
        }
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Record> {
        self.cache.as_ref()?.get(key).map(|slot| slot.record)
    }

    pub(super) fn get_parsed(&self, key: &[u8]) -> Option<(Arc<Entry>, Parsed)> {
        match self.cache.as_ref()?.get(key)? {
            Slot { record: Record::Entry(entry), parsed: Some(parsed), .. } => Some((entry, parsed)),
            _ => None,
        }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        self.cache.iter().flat_map(Cache::iter).map(|(_, slot)| slot.record)
    }

    /// Whether a body of this length is sure to find room.
    pub(crate) fn can_hold(&self, length: usize) -> bool {
        self.cache.as_ref().is_some_and(|cache| (length as u64) < cache.shard_capacity() / 2)
    }

    pub(crate) fn insert(&self, key: &Key, record: &Record) {
        self.insert_with(key, record, None, 0);
    }

    /// `weight` is roughly the bytes that `parsed` keeps allocated.
    pub(super) fn insert_parsed(&self, key: &Key, entry: &Arc<Entry>, parsed: &Parsed, weight: usize) {
        self.insert_with(key, &Record::Entry(entry.clone()), Some(parsed.clone()), weight);
    }

    fn insert_with(&self, key: &Key, record: &Record, parsed: Option<Parsed>, parsed_weight: usize) {
        if let Some(cache) = &self.cache {
            let weight = (OVERHEAD + key.len() + record.weight() + parsed_weight) as u64;
            let exemption = match record {
                Record::Entry(entry) => self.budget.exempt(entry.bodies().map(Bytes::len)).map(Arc::new),
                Record::Note(_) => None,
            };
            cache.insert(key.clone(), Slot { record: record.clone(), parsed, weight, _exemption: exemption });
            self.resize();
        }
    }

    /// Counts a call that is waiting for a slow client, and whose buffers the tier may have to make room for.
    pub(crate) fn count_slow_call(self: &Arc<Self>) -> SlowCall {
        self.slow_calls.fetch_add(1, Ordering::Relaxed);
        self.resize();
        SlowCall(self.clone())
    }

    /// Gives up room for what slow clients hold, so that the process stays within its bound: the buffers
    /// of their calls, and evicted bodies that they are still reading.
    fn resize(&self) {
        let Some(cache) = &self.cache else { return };
        let most = usize::try_from(self.size / 4 * 3).unwrap_or(usize::MAX);
        let calls = self.slow_calls.load(Ordering::Relaxed).saturating_sub(SLOW_CALLS_IN_BUFFERS);
        let for_calls = (calls * SLOW_CALL).min(most);
        let given_up = (for_calls + self.budget.borrow_from_tier(most - for_calls)) as u64;
        if given_up != self.given_up.load(Ordering::Relaxed) {
            self.given_up.store(given_up, Ordering::Relaxed);
            cache.set_capacity(self.size.saturating_sub(given_up));
        }
    }

    /// Counts what `entry` has grown by, if it is still the one held.
    pub(crate) fn reweigh(&self, key: &Key, entry: &Arc<Entry>) {
        if let Some(record) = self.get(key)
            && matches!(&record, Record::Entry(held) if Arc::ptr_eq(held, entry))
        {
            self.insert(key, &record);
        }
    }

    pub(crate) fn remove(&self, key: &[u8]) {
        if let Some(cache) = &self.cache {
            cache.remove(key);
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        let usage = |cache: &Cache<_, _, _, _>| Usage {
            entries: cache.len(),
            bytes: cache.weight(),
            capacity: cache.capacity(),
        };
        self.cache.as_ref().map(usage).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tier_makes_room_for_the_default_number_of_slow_calls_and_keeps_a_quarter() {
        let memory = Arc::new(Memory::new(Memory::DEFAULT_SIZE, &Budget::default()));
        let capacity_with = |count| {
            let _calls: Vec<_> = (0..count).map(|_| memory.count_slow_call()).collect();
            memory.usage().capacity >> 20
        };
        assert_eq!([1024, 5000, 200].map(capacity_with), [95, 64, 256]);
    }
}
