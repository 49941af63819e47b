//! The markers that a mirror holds, and the comparison of a record's stamp with them.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::status::{PurgeStatus, Stamp};
use crate::purge::marker::{Marker, PurgeKeys};

/// The local sequence numbers of the purges that share one queued marker.
#[derive(Clone, Copy)]
pub(super) struct Queued {
    /// No purge from this one on may return until the marker has been sent.
    pub(super) first: u64,
    /// The marker purges the records that were stamped before this one.
    pub(super) last: u64,
}

#[derive(Default)]
pub(super) struct State {
    /// Each marker in the log, with the position of its latest append.
    pub(super) logged: HashMap<Marker, u64>,
    /// This instance's own markers that are not in the log yet.
    pub(super) queued: HashMap<Marker, Queued>,
    /// The lengths of the prefixes that have a marker. A path is hashed only at these lengths.
    pub(super) prefix_lengths: BTreeSet<u16>,
    /// The stamp for a fetch that starts now.
    pub(super) latest: Stamp,
    /// The local sequence number of the last purge that returned to its caller while it was still
    /// queued, or that its caller gave up on. It is 0 again once the queue is empty.
    pub(super) last_deferred: u64,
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
                || self.queued.get(&marker).is_some_and(|queued| queued.last > stamp.local_sequence)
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

    /// Queues a marker for the local purges from `first` to the latest.
    pub(super) fn insert_queued(&mut self, marker: Marker, first: u64) {
        let last = self.latest.local_sequence;
        self.queued.entry(marker).or_insert(Queued { first, last }).last = last;
        self.prefix_lengths.extend(marker.prefix_length());
    }

    /// The log holds this marker for the purges up to `local_sequence`. A later one has to send it again.
    pub(super) fn on_delivered(&mut self, marker: Marker, local_sequence: u64) {
        match self.queued.get_mut(&marker) {
            Some(queued) if queued.last > local_sequence => queued.first = local_sequence + 1,
            _ => drop(self.queued.remove(&marker)),
        }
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
