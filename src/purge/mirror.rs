//! An instance's copy of the purge log, and the one test of whether a record has been purged.
//!
//! A purge appends markers to the log, each at a higher *position* than the last. A fill takes a
//! [`Stamp`] before it calls the origin, and its record is purged if a marker that matches it is
//! later than that stamp. So a slow fetch that a purge overtakes stores a record that is never served.
//!
//! A purge made on this instance passes through these calls:
//!
//! 1. [`Mirror::enqueue`] makes it hold here at once, under a *local sequence number*.
//! 2. The fleet's log sends [`Mirror::queued`] to Redis, which gives each marker its position.
//! 3. [`Mirror::apply`] takes in Redis's reply, and the markers leave the queue.
//!
//! If Redis is away, [`Mirror::defer`] follows the first step and the others come when it returns.
//! Other instances' purges arrive by [`Mirror::apply`] alone.

mod hearing;
mod recent;
mod state;
mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::RwLock;

pub(crate) use self::hearing::{Deafness, Hearing, Source};
pub(crate) use self::state::Recent;
use self::state::State;
pub(crate) use self::status::{LastCheck, PurgeStatus, Stamp};
use super::marker::{Effect, Marker, PurgeKeys};
use crate::clock::Moment;

/// Room above twice the capacity, so that even a small mirror holds a large purge until memory is checked.
const BURST: usize = 20_000;

/// Consecutive markers of the log in Redis.
#[derive(Debug, Default)]
pub(crate) struct Page {
    /// Each with its position.
    pub(crate) markers: Vec<(Marker, u64)>,
    /// The position of a reader who has read this page.
    pub(crate) end: u64,
    /// Redis has trimmed the markers up to this position.
    pub(crate) trimmed_up_to: u64,
    /// The position at which the log was created.
    pub(crate) log_start: u64,
    /// The time on Redis's clock when the page was read, in microseconds.
    pub(crate) time: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) markers: usize,
    pub(crate) queued: usize,
    /// Records that were dropped only because markers were trimmed before they had been checked.
    pub(crate) cut_short: u64,
}

pub(crate) struct Mirror {
    pub(crate) hearing: Arc<Hearing>,
    capacity: usize,
    /// Goes up with every change, and so outdates every [`LastCheck`].
    version: AtomicU64,
    cut_short: AtomicU64,
    state: RwLock<State>,
}

/// Checking records.
impl Mirror {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            hearing: Arc::default(),
            capacity,
            version: AtomicU64::new(1),
            cut_short: AtomicU64::new(0),
            state: RwLock::default(),
        }
    }

    /// For a fill that is about to call the origin.
    pub(crate) fn stamp(&self) -> Stamp {
        self.state.read().latest
    }

    /// The purges that may have returned to their callers by now. A request that arrives now must
    /// not be served what they purged. It need not see a queued purge whose caller is still waiting.
    pub(crate) fn completed_purges(&self) -> Stamp {
        let state = self.state.read();
        Stamp { position: state.latest.position, local_sequence: state.last_deferred }
    }

    pub(crate) fn purge_status(&self, purge_keys: &PurgeKeys, stamp: Stamp, last: &LastCheck) -> PurgeStatus {
        match last.version_and_status() {
            (version, status) if version == self.version.load(Ordering::Acquire) => status,
            (_, PurgeStatus::Purged) => PurgeStatus::Purged,
            _ => self.check(purge_keys, stamp, last),
        }
    }

    /// The lock is held throughout, so two checks of one record at once come to the same result.
    fn check(&self, purge_keys: &PurgeKeys, stamp: Stamp, last: &LastCheck) -> PurgeStatus {
        let state = self.state.read();
        // The last check's status stands, because the marker behind it may have been trimmed since.
        let mut status = state.purge_status(purge_keys, stamp).max(last.version_and_status().1);
        // A marker that was trimmed before the record was checked against it may have matched.
        if status != PurgeStatus::Purged && last.position().max(stamp.position) < state.trimmed_up_to {
            self.cut_short.fetch_add(1, Ordering::Relaxed);
            status = PurgeStatus::Purged;
        }
        last.record(self.version.load(Ordering::Acquire), state.latest.position, status);
        status
    }

    pub(crate) fn contains(&self, marker: Marker) -> bool {
        let state = self.state.read();
        state.logged.contains_key(&marker) || state.queued.contains_key(&marker)
    }

    pub(crate) fn counts(&self) -> Counts {
        let (state, cut_short) = (self.state.read(), self.cut_short.load(Ordering::Relaxed));
        Counts { markers: state.logged.len(), queued: state.queued.len(), cut_short }
    }
}

/// Adding markers.
impl Mirror {
    /// Gives markers their positions at once, for an instance that has no Redis.
    pub(crate) fn append(&self, markers: &[Marker], now: Moment) {
        self.change(|state| {
            let after = state.latest.position;
            let markers: Vec<_> = markers.iter().copied().zip(after + 1..).collect();
            for &(marker, position) in &markers {
                state.insert_logged(marker, position, now);
                state.latest.position = position;
            }
            state.announce(after, &Page { markers, end: state.latest.position, ..Page::default() });
        });
    }

    /// Applies markers here and queues them for Redis. Returns their local sequence number.
    pub(crate) fn enqueue(&self, markers: &[Marker], now: Moment) -> u64 {
        self.change(|state| {
            state.latest.local_sequence += 1;
            for &marker in markers {
                state.insert_queued(marker, state.latest.local_sequence, now);
            }
            state.latest.local_sequence
        })
    }

    /// Notes that a purge is still queued, although its caller is no longer waiting for it.
    pub(crate) fn defer(&self, local_sequence: u64) {
        self.change(|state| {
            if !state.queued.is_empty() {
                state.last_deferred = state.last_deferred.max(local_sequence);
            }
            // A queue that outgrows the log becomes one purge of everything, so that it stays bounded.
            if state.queued.len() > self.capacity {
                let dropped = std::mem::take(&mut state.queued);
                state.recent_trimmed = state.recent;
                state.insert_queued(Marker::all(), 0, state.recent.purge.unwrap_or_default());
                // The other instances must still hear that a write may yet commit.
                if dropped.keys().any(|marker| marker.effect() == Effect::Doubt) {
                    let at = state.recent.unknown_outcome.unwrap_or_default();
                    state.insert_queued(Marker::all().with(Effect::Doubt), 0, at);
                }
            }
        });
    }

    /// Whether a purge is still queued that no caller is waiting for.
    pub(crate) fn has_deferred(&self) -> bool {
        self.state.read().last_deferred > 0
    }

    pub(crate) fn has_queued(&self) -> bool {
        !self.state.read().queued.is_empty()
    }

    /// Whether any marker of this purge or of an earlier one is still queued.
    pub(crate) fn has_queued_up_to(&self, local_sequence: u64) -> bool {
        self.state.read().queued.values().any(|queued| queued.first <= local_sequence)
    }

    /// Whether anything is queued but the markers of the latest purge.
    pub(crate) fn has_several_queued(&self) -> bool {
        let state = self.state.read();
        state.queued.values().any(|queued| queued.first != state.latest.local_sequence)
    }

    /// Up to `most` queued markers, each with the local sequence number of its last purge.
    pub(crate) fn queued(&self, most: usize) -> Vec<(Marker, u64)> {
        self.state.read().queued.iter().take(most).map(|(&marker, queued)| (marker, queued.last)).collect()
    }

    /// Takes in a page. `delivered` are markers from [`Self::queued`] that the log, read this far, now holds.
    pub(crate) fn apply(&self, page: &Page, delivered: &[(Marker, u64)], now: Moment) {
        let is_news = |state: &State| page.end > state.latest.position || page.log_start != state.log_start;
        if page.markers.is_empty() && delivered.is_empty() && !is_news(&self.state.read()) {
            return;
        }
        self.change(|state| {
            for &(marker, position) in &page.markers {
                state.insert_logged(marker, position, page.moment_of(position, now));
            }
            // What Redis has trimmed is lost to the mirror only if it had not been read.
            if page.trimmed_up_to > state.latest.position {
                state.trimmed_up_to = state.trimmed_up_to.max(page.trimmed_up_to);
                let at = page.moment_of(page.trimmed_up_to, now);
                state.recent.add(Marker::all(), at);
                state.recent_trimmed.add(Marker::all(), at);
            }
            state.latest.position = state.latest.position.max(page.end);
            state.log_start = page.log_start;
            for &(marker, local_sequence) in delivered {
                state.on_delivered(marker, local_sequence);
            }
            if state.queued.is_empty() {
                state.queued.shrink_to(64);
                state.last_deferred = 0;
            }
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.write();
        let result = change(&mut state);
        // Past this bound, the oldest markers go whether or not records have been checked against them.
        if state.logged.len() > self.capacity.saturating_mul(2).saturating_add(BURST) {
            state.trim(self.capacity, u64::MAX);
        }
        self.version.fetch_add(1, Ordering::Release);
        result
    }
}

/// Trimming.
impl Mirror {
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether it is time to check records and [`Self::trim`]. Doing that in batches keeps its cost per marker low.
    pub(crate) fn needs_trimming(&self) -> bool {
        self.state.read().logged.len() > self.capacity + self.capacity / 4
    }

    /// Drops the markers that are over capacity, but none that is later than `checked_up_to`.
    pub(crate) fn trim(&self, checked_up_to: u64) {
        self.change(|state| state.trim(self.capacity, checked_up_to));
    }

    /// A record in Redis that is stamped before this position is due for a new stamp: a quarter of
    /// the log's capacity has been appended since, and it is dropped once all of it has.
    pub(crate) fn restamp_before(&self) -> u64 {
        self.state.read().position_before_newest(self.capacity / 4)
    }
}

/// Recovering after Redis has lost markers.
impl Mirror {
    pub(crate) fn log_start(&self) -> u64 {
        self.state.read().log_start
    }

    /// The markers that are later than `position`, which Redis ought to hold, each with its own.
    pub(crate) fn markers_after(&self, position: u64) -> HashMap<Marker, u64> {
        let state = self.state.read();
        let after = position.max(state.trimmed_up_to);
        state
            .logged
            .iter()
            .map(|(&marker, logged)| (marker, logged.position))
            .filter(|&(_, at)| at > after)
            .collect()
    }

    /// The newest marker, the second newest, the fourth, the eighth and so on. Looking these few up
    /// in Redis shows about how far its log and the mirror still agree.
    pub(crate) fn sample_markers(&self) -> Vec<(Marker, u64)> {
        let mut markers: Vec<_> = self.markers_after(0).into_iter().collect();
        markers.sort_unstable_by_key(|&(_, position)| std::cmp::Reverse(position));
        (0..usize::BITS).map_while(|power| markers.get((1 << power) - 1).copied()).collect()
    }

    /// Turns everything that is stamped so far stale. Among the markers that Redis lost may be some
    /// that this instance never read.
    pub(crate) fn mark_all_stale(&self) {
        self.change(|state| state.stale_before = state.latest.position);
    }
}

#[cfg(test)]
mod tests;
