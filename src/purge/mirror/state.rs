//! The markers that a mirror holds, and the comparison of a record's stamp with them.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;

use super::status::{PurgeStatus, Stamp};
use crate::clock::Moment;
use crate::purge::marker::{Effect, Marker, PurgeKeys};

/// The latest append of a marker.
#[derive(Clone, Copy, Default)]
pub(super) struct Logged {
    pub(super) position: u64,
    pub(super) at: Moment,
    /// Where the log ended after each of the last two announced purges that had the marker, the later one first.
    pub(super) announced: [u64; 2],
}

/// When the latest markers among some were appended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recent {
    /// Of those that purge, hard or softly.
    pub(crate) purge: Option<Moment>,
    /// Of those for a write whose outcome is unknown.
    pub(crate) unknown_outcome: Option<Moment>,
}

impl Recent {
    pub(super) fn add(&mut self, marker: Marker, at: Moment) {
        let latest = match marker.effect() {
            Effect::Purge | Effect::Stale => &mut self.purge,
            Effect::Doubt => &mut self.unknown_outcome,
        };
        *latest = Some(at).max(*latest);
    }
}

/// The local sequence numbers of the purges that share one queued marker.
#[derive(Clone, Copy)]
pub(super) struct Queued {
    /// No purge from this one on may return until the marker has been sent.
    pub(super) first: u64,
    /// The marker purges the records that were stamped before this one.
    pub(super) last: u64,
    /// When that last purge was made.
    pub(super) at: Moment,
}

#[derive(Default)]
pub(super) struct State {
    /// Each marker in the log.
    pub(super) logged: HashMap<Marker, Logged>,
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
    /// Every append between these two positions has been announced.
    pub(super) announced: Range<u64>,
    /// Of all markers.
    pub(super) recent: Recent,
    /// Of the markers that are gone.
    pub(super) recent_trimmed: Recent,
}

impl State {
    /// A record is purged if any marker that matches it is later than its stamp.
    pub(super) fn purge_status(&self, purge_keys: &PurgeKeys, stamp: Stamp) -> PurgeStatus {
        let is_later = |marker: Marker| {
            self.logged.get(&marker).is_some_and(|logged| logged.position > stamp.position)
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

    pub(super) fn insert_logged(&mut self, marker: Marker, position: u64, at: Moment) {
        let logged = self.logged.entry(marker).or_default();
        if position > logged.position {
            (logged.position, logged.at) = (position, at);
            self.recent.add(marker, at);
        }
        self.prefix_lengths.extend(marker.prefix_length());
    }

    /// Queues a marker for the local purges from `first` to the latest.
    pub(super) fn insert_queued(&mut self, marker: Marker, first: u64, at: Moment) {
        let first = self.queued.get(&marker).map_or(first, |queued| queued.first);
        self.queued.insert(marker, Queued { first, last: self.latest.local_sequence, at });
        self.recent.add(marker, at);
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
        let mut positions: Vec<_> = self.logged.values().map(|logged| logged.position).collect();
        *positions.select_nth_unstable(index).1
    }

    /// Keeps the newest `capacity` markers, and any others that are later than `checked_up_to`.
    pub(super) fn trim(&mut self, capacity: usize, checked_up_to: u64) {
        self.trimmed_up_to = self.trimmed_up_to.max(self.position_before_newest(capacity).min(checked_up_to));
        for (marker, logged) in self.logged.extract_if(|_, logged| logged.position <= self.trimmed_up_to) {
            self.recent_trimmed.add(marker, logged.at);
        }
        let markers = self.logged.keys().chain(self.queued.keys());
        self.prefix_lengths = markers.filter_map(|marker| marker.prefix_length()).collect();
    }
}
