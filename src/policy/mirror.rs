//! An instance's copy of the purge log, and the one test of whether a record has been purged.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::marker::{Marker, PurgeKeys};

/// How much of the log was known at some instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Every marker up to this number.
    pub(crate) position: u64,
    /// And this instance's own purges up to this ticket, which may have had no number yet.
    pub(crate) ticket: u64,
}

impl Stamp {
    /// Whether a fill with this stamp began after every purge that `other` knew of.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.position >= other.position && self.ticket >= other.ticket
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PurgeStatus {
    Live,
    /// Softly purged, or older than a loss in the log.
    Stale,
    Purged,
}

/// A record's last [`PurgeStatus`] and the mirror's generation then, so that a hit costs two loads.
#[derive(Debug, Default)]
pub(crate) struct Memo(AtomicU64);

/// A run of the log as Redis told it.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) markers: Vec<(Marker, u64)>,
    /// The position of someone who has read up to here.
    pub(crate) end: u64,
    /// Markers up to this number have been trimmed.
    pub(crate) floor: u64,
    /// The number that the log began at.
    pub(crate) birth: u64,
}

#[derive(Default)]
struct State {
    numbers: HashMap<Marker, u64>,
    /// Our own markers that Redis has not numbered yet, with their tickets.
    queue: HashMap<Marker, u64>,
    /// The lengths of the prefixes in either.
    spans: BTreeSet<u16>,
    now: Stamp,
    /// The last ticket whose purge returned while still queued, until it has been numbered.
    promised: u64,
    floor: u64,
    birth: u64,
    /// Markers below this number may have been lost.
    doubted: u64,
}

pub(crate) struct Mirror {
    capacity: usize,
    generation: AtomicU64,
    cut_short: AtomicU64,
    state: RwLock<State>,
}

impl Mirror {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            generation: AtomicU64::new(1),
            cut_short: AtomicU64::new(0),
            state: RwLock::default(),
        }
    }

    /// For a fill that is about to call the origin.
    pub(crate) fn stamp(&self) -> Stamp {
        self.state.read().now
    }

    /// The purges that a request arriving now must not see undone.
    pub(crate) fn horizon(&self) -> Stamp {
        let state = self.state.read();
        Stamp { position: state.now.position, ticket: state.promised }
    }

    pub(crate) fn birth(&self) -> u64 {
        self.state.read().birth
    }

    pub(crate) fn purge_status(&self, purge_keys: &PurgeKeys, stamp: Stamp, memo: &Memo) -> PurgeStatus {
        const STATUSES: [PurgeStatus; 4] =
            [PurgeStatus::Live, PurgeStatus::Stale, PurgeStatus::Purged, PurgeStatus::Purged];
        let generation = self.generation.load(Ordering::Acquire);
        let remembered = memo.0.load(Ordering::Relaxed);
        let status = STATUSES[(remembered & 3) as usize];
        if remembered >> 2 == generation || status == PurgeStatus::Purged {
            return status;
        }
        let state = self.state.read();
        let mut status = state.purge_status(purge_keys, stamp);
        if status != PurgeStatus::Purged && stamp.position < state.floor {
            self.cut_short.fetch_add(1, Ordering::Relaxed);
            status = PurgeStatus::Purged;
        }
        memo.0.store(generation << 2 | status as u64, Ordering::Relaxed);
        status
    }

    pub(crate) fn contains(&self, marker: Marker) -> bool {
        let state = self.state.read();
        state.numbers.contains_key(&marker) || state.queue.contains_key(&marker)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.write();
        let result = change(&mut state);
        // Pruning in batches keeps its cost per marker constant.
        if state.numbers.len() > self.capacity + self.capacity / 4 {
            state.prune(self.capacity);
        }
        self.generation.fetch_add(1, Ordering::Release);
        result
    }

    /// Numbers markers on the spot, for an instance that has no Redis.
    pub(crate) fn append(&self, markers: &[Marker]) {
        self.change(|state| {
            for &marker in markers {
                state.now.position += 1;
                state.learn(marker, state.now.position);
            }
        });
    }

    /// Applies markers here and holds them for Redis. Returns their ticket.
    pub(crate) fn enqueue(&self, markers: &[Marker]) -> u64 {
        self.change(|state| {
            state.now.ticket += 1;
            for &marker in markers {
                state.queue.insert(marker, state.now.ticket);
                state.spans.extend(marker.prefix_span());
            }
            if state.queue.len() > self.capacity {
                state.queue = [(Marker::all(), state.now.ticket)].into_iter().collect();
                state.spans.insert(0);
            }
            state.now.ticket
        })
    }

    /// The purge with this ticket is returning although Redis has not heard of it.
    pub(crate) fn promise(&self, ticket: u64) {
        let mut state = self.state.write();
        if !state.queue.is_empty() {
            state.promised = state.promised.max(ticket);
        }
    }

    /// Whether anything up to `ticket` is still queued.
    pub(crate) fn owes(&self, ticket: u64) -> bool {
        self.state.read().queue.values().any(|&queued| queued <= ticket)
    }

    pub(crate) fn queued(&self, most: usize) -> Vec<(Marker, u64)> {
        self.state.read().queue.iter().take(most).map(|(&marker, &ticket)| (marker, ticket)).collect()
    }

    /// Takes in a page. `delivered` are queued markers that the log, read this far, now holds.
    pub(crate) fn absorb(&self, page: &Page, delivered: &[(Marker, u64)]) {
        let news = |state: &State| {
            page.end > state.now.position || page.floor > state.floor || page.birth != state.birth
        };
        if page.markers.is_empty() && delivered.is_empty() && !news(&self.state.read()) {
            return;
        }
        self.change(|state| {
            for &(marker, number) in &page.markers {
                state.learn(marker, number);
            }
            state.now.position = state.now.position.max(page.end);
            state.floor = state.floor.max(page.floor);
            state.birth = page.birth;
            for (marker, ticket) in delivered {
                if state.queue.get(marker) == Some(ticket) {
                    state.queue.remove(marker);
                }
            }
            if state.queue.is_empty() {
                state.queue.shrink_to(64);
                state.promised = 0;
            }
        });
    }

    /// The numbered markers that Redis ought to hold.
    pub(crate) fn known(&self) -> HashMap<Marker, u64> {
        let state = self.state.read();
        state.numbers.iter().filter(|(_, number)| **number > state.floor).map(|(&m, &n)| (m, n)).collect()
    }

    /// Redis has lost markers, perhaps some that we never saw: everything stamped so far turns stale.
    pub(crate) fn doubt(&self) {
        self.change(|state| state.doubted = state.now.position);
    }

    /// Markers held, markers queued, and records that died only because the log was trimmed.
    pub(crate) fn counts(&self) -> (usize, usize, u64) {
        let state = self.state.read();
        (state.numbers.len(), state.queue.len(), self.cut_short.load(Ordering::Relaxed))
    }
}

impl State {
    fn learn(&mut self, marker: Marker, number: u64) {
        let known = self.numbers.entry(marker).or_default();
        *known = number.max(*known);
        self.spans.extend(marker.prefix_span());
    }

    fn prune(&mut self, capacity: usize) {
        let mut numbers: Vec<_> = self.numbers.values().copied().collect();
        let last_dropped = numbers.len() - capacity - 1;
        self.floor = self.floor.max(*numbers.select_nth_unstable(last_dropped).1);
        self.numbers.retain(|_, number| *number > self.floor);
        self.spans = self.numbers.keys().chain(self.queue.keys()).filter_map(|m| m.prefix_span()).collect();
    }

    fn purge_status(&self, purge_keys: &PurgeKeys, stamp: Stamp) -> PurgeStatus {
        let is_later = |marker: Marker| {
            self.numbers.get(&marker).is_some_and(|&number| number > stamp.position)
                || self.queue.get(&marker).is_some_and(|&ticket| ticket > stamp.ticket)
        };
        let mut stale = stamp.position < self.doubted.max(self.birth);
        for marker in purge_keys.markers(self.spans.iter().copied()) {
            if is_later(marker) {
                return PurgeStatus::Purged;
            }
            stale |= is_later(marker.soft(true));
        }
        if stale { PurgeStatus::Stale } else { PurgeStatus::Live }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::marker::KeyHash;

    fn purge_status(mirror: &Mirror, stamp: Stamp) -> PurgeStatus {
        let purge_keys = PurgeKeys { path: "/shop/1".into(), hashes: [KeyHash::tag(b"menu")].into() };
        mirror.purge_status(&purge_keys, stamp, &Memo::default())
    }

    fn others(count: u8) -> Vec<Marker> {
        (0..count).map(|n| KeyHash::tag(&[n]).into()).collect()
    }

    #[test]
    fn a_marker_kills_only_what_was_stamped_before_it() {
        for marker in [
            KeyHash::path("/shop/1").into(),
            KeyHash::tag(b"menu").into(),
            Marker::prefix("/sh"),
            Marker::all(),
        ] {
            let mirror = Mirror::new(10);
            let before = mirror.stamp();
            mirror.append(&others(3));
            assert_eq!(purge_status(&mirror, before), PurgeStatus::Live);
            mirror.append(&[marker.soft(true)]);
            assert_eq!(purge_status(&mirror, before), PurgeStatus::Stale);
            mirror.append(&[marker]);
            assert_eq!(
                [before, mirror.stamp()].map(|s| purge_status(&mirror, s)),
                [PurgeStatus::Purged, PurgeStatus::Live]
            );
        }
    }

    #[test]
    fn a_queued_marker_holds_before_and_after_it_is_numbered() {
        let (mirror, marker) = (Mirror::new(10), Marker::prefix("/shop"));
        let before = mirror.stamp();
        let ticket = mirror.enqueue(&[marker]);
        assert_eq!(
            [before, mirror.stamp()].map(|s| purge_status(&mirror, s)),
            [PurgeStatus::Purged, PurgeStatus::Live]
        );
        mirror.absorb(&Page { markers: vec![(marker, 7)], end: 7, ..Page::default() }, &mirror.queued(10));
        assert!(!mirror.owes(ticket));
        assert_eq!(purge_status(&mirror, before), PurgeStatus::Purged);
    }

    #[test]
    fn forgetting_markers_kills_what_they_might_have_matched() {
        let (trimmed, overflowed) = (Mirror::new(4), Mirror::new(4));
        trimmed.append(&others(9));
        overflowed.enqueue(&others(9));
        assert_eq!(
            [&trimmed, &overflowed].map(|m| purge_status(m, Stamp::default())),
            [PurgeStatus::Purged; 2]
        );
        assert_eq!((trimmed.counts(), overflowed.counts()), ((4, 0, 1), (0, 1, 0)));
    }

    #[test]
    fn a_new_log_turns_older_records_stale() {
        let mirror = Mirror::new(10);
        mirror.absorb(&Page { end: 50, birth: 50, ..Page::default() }, &[]);
        assert_eq!(purge_status(&mirror, Stamp::default()), PurgeStatus::Stale);
        assert_eq!(purge_status(&mirror, mirror.stamp()), PurgeStatus::Live);
    }
}
