//! The markers that a mirror holds, and the comparison of a record's stamp with them.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::status::{PurgeStatus, Stamp};
use crate::policy::marker::{Marker, PurgeKeys};

#[derive(Default)]
pub(super) struct State {
    /// Each marker in the log, with the position of its latest append.
    pub(super) logged: HashMap<Marker, u64>,
    /// This instance's own markers that are not in the log yet, each with its local sequence number.
    pub(super) queued: HashMap<Marker, u64>,
    /// The lengths of the prefixes that have a marker. A path is hashed only at these lengths.
    pub(super) prefix_lengths: BTreeSet<u16>,
    /// The stamp for a fetch that starts now.
    pub(super) latest: Stamp,
    /// The local sequence number of the last purge that returned to its caller while it was still
    /// queued, because Redis was away. It is 0 again once the queue is empty.
    pub(super) last_deferred: u64,
    /// The local sequence number at which an overlong queue was last replaced by one purge of
    /// everything. That marker stands for all the purges before it.
    pub(super) last_overflow: u64,
    /// Markers up to this position are gone: trimmed here, or trimmed in Redis before they were read.
    pub(super) trimmed_up_to: u64,
    /// The position at which the log was created. It changes when Redis loses the whole log.
    pub(super) log_start: u64,
    /// Records stamped before this position are stale, because Redis lost markers that may have matched them.
    pub(super) stale_before: u64,
}

impl State {
    /// A record is purged if any marker that matches it is later than its stamp.
    pub(super) fn purge_status(&self, purge_keys: &PurgeKeys, stamp: Stamp) -> PurgeStatus {
        let is_later = |marker: Marker| {
            self.logged.get(&marker).is_some_and(|&position| position > stamp.position)
                || self.queued.get(&marker).is_some_and(|&sequence| sequence > stamp.local_sequence)
        };
        let mut is_stale = stamp.position < self.stale_before.max(self.log_start);
        for marker in purge_keys.markers(self.prefix_lengths.iter().copied()) {
            if is_later(marker) {
                return PurgeStatus::Purged;
            }
            is_stale |= is_later(marker.soft(true));
        }
        if is_stale { PurgeStatus::Stale } else { PurgeStatus::Live }
    }

    pub(super) fn insert_logged(&mut self, marker: Marker, position: u64) {
        let known = self.logged.entry(marker).or_default();
        *known = position.max(*known);
        self.prefix_lengths.extend(marker.prefix_length());
    }

    /// Queues a marker as part of the latest local purge.
    pub(super) fn insert_queued(&mut self, marker: Marker) {
        self.queued.insert(marker, self.latest.local_sequence);
        self.prefix_lengths.extend(marker.prefix_length());
    }

    /// The position of the marker that has `count` newer ones after it, or 0 if there is none.
    pub(super) fn position_before_newest(&self, count: usize) -> u64 {
        let Some(index) = self.logged.len().checked_sub(count + 1) else { return 0 };
        let mut positions: Vec<_> = self.logged.values().copied().collect();
        *positions.select_nth_unstable(index).1
    }

    /// Keeps the newest `capacity` markers, and any others that are later than `checked_up_to`.
    pub(super) fn trim(&mut self, capacity: usize, checked_up_to: u64) {
        self.trimmed_up_to = self.trimmed_up_to.max(self.position_before_newest(capacity).min(checked_up_to));
        self.logged.retain(|_, position| *position > self.trimmed_up_to);
        let markers = self.logged.keys().chain(self.queued.keys());
        self.prefix_lengths = markers.filter_map(|marker| marker.prefix_length()).collect();
    }
}
