//! The latest writes of the whole fleet, and the times of which some may be missing.
//!
//! Writes are recorded only while somebody has a use for them: while this instance or another has a route in
//! shadow mode or with `verify`. They are never sampled, since one missing write would make a change look
//! like the work of another.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::field::ALLOCATION;
use super::ids::Ids;
use crate::clock::Moment;

/// Before and after every real time, with room left for arithmetic.
pub(crate) const ALL_TIME: Range<Moment> = Moment(i64::MIN / 2)..Moment(i64::MAX / 2);
/// What one instance may send the others at a time.
const LARGEST_BATCH: usize = 1 << 20;
const MOST_GAPS: usize = 64;
/// A write that has been open for longer, as a stream may be, is not waited for.
const LONGEST_OPEN: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ObservedWrite {
    /// When the request arrived. This and `ended` mean nothing on another instance, so they are sent apart.
    #[serde(skip)]
    pub(crate) began: Moment,
    /// When the head of its response came.
    #[serde(skip)]
    pub(crate) ended: Moment,
    pub(crate) method: Box<str>,
    /// The name of its route.
    pub(crate) route: Box<str>,
    /// Canonical.
    pub(crate) path: Box<str>,
    /// False if the origin failed or never responded, so that the write may have done nothing.
    pub(crate) has_succeeded: bool,
    pub(crate) ids: Ids,
}

impl ObservedWrite {
    fn weight(&self) -> usize {
        let texts = self.method.len() + self.route.len() + self.path.len();
        size_of::<Self>() + 5 * ALLOCATION + texts + self.ids.weight()
    }
}

/// What is known of the fleet's writes.
#[derive(Default)]
pub(crate) struct WriteHistory {
    pub(crate) writes: Vec<Arc<ObservedWrite>>,
    /// The times of which some writes may be missing, in order and apart.
    pub(crate) gaps: Vec<Range<Moment>>,
}

/// This instance's writes that the others have not been sent yet.
pub(crate) struct Unsent {
    /// Every write in this time is in this batch or an earlier one.
    pub(crate) covers: Range<Moment>,
    /// Whether none was left out between the last batch and this one.
    pub(crate) is_continuous: bool,
    pub(crate) writes: Vec<Arc<ObservedWrite>>,
}

pub(crate) struct WriteLog {
    /// Whether `is_wanted_here` or `is_wanted_by_fleet`, for reading without the lock.
    is_on: AtomicBool,
    state: Mutex<State>,
}

struct State {
    queue: VecDeque<Arc<ObservedWrite>>,
    capacity: usize,
    bytes: usize,
    is_wanted_here: bool,
    is_wanted_by_fleet: bool,
    /// Own writes are not recorded from this time on. `None` while they are.
    off_since: Option<Moment>,
    gaps: Vec<Range<Moment>>,
    /// How many writes began at each time and are not recorded yet.
    open: BTreeMap<Moment, usize>,
    /// The other instances' writes have arrived up to this time.
    heard_until: Moment,
    /// `None` without Redis.
    unsent: Option<(Unsent, usize)>,
}

impl WriteLog {
    pub(crate) fn new(capacity: usize) -> Self {
        let state = State {
            queue: VecDeque::new(),
            capacity,
            bytes: 0,
            is_wanted_here: false,
            is_wanted_by_fleet: false,
            off_since: Some(ALL_TIME.start),
            gaps: Vec::new(),
            open: BTreeMap::new(),
            heard_until: ALL_TIME.end,
            unsent: None,
        };
        Self { is_on: false.into(), state: state.into() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub(crate) fn is_wanted_here(&self) -> bool {
        self.state.lock().is_wanted_here
    }

    pub(crate) fn set_wanted_here(&self, is_wanted: bool, now: Moment) {
        self.switch(now, |state| state.is_wanted_here = is_wanted);
    }

    pub(crate) fn set_wanted_by_fleet(&self, is_wanted: bool, now: Moment) {
        self.switch(now, |state| state.is_wanted_by_fleet = is_wanted);
    }

    fn switch(&self, now: Moment, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let is_on = state.capacity > 0 && (state.is_wanted_here || state.is_wanted_by_fleet);
        if !is_on {
            state.off_since.get_or_insert(now);
        } else if let Some(since) = state.off_since.take() {
            state.add_gap(since..now);
            state.restart_unsent(now);
        }
        self.is_on.store(is_on, Ordering::Relaxed);
    }

    /// From now on, other instances' writes count as missing until [`Self::heard`] says otherwise.
    pub(crate) fn join_fleet(&self, now: Moment) {
        let mut state = self.state.lock();
        state.heard_until = ALL_TIME.start;
        state.unsent = Some((Unsent { covers: now..now, is_continuous: false, writes: Vec::new() }, 0));
    }

    /// A write has arrived. [`Self::close`] must follow.
    pub(crate) fn open(&self, began: Moment) {
        *self.state.lock().open.entry(began).or_default() += 1;
    }

    /// `write` is `None` if the request turned out to change nothing.
    pub(crate) fn close(&self, began: Moment, write: Option<ObservedWrite>) {
        let mut state = self.state.lock();
        if let Some(others) = state.open.remove(&began).map(|count| count - 1).filter(|&others| others > 0) {
            state.open.insert(began, others);
        }
        let Some(write) = write.map(Arc::new) else { return };
        if let Some((unsent, bytes)) = &mut state.unsent {
            *bytes += write.weight();
            unsent.writes.push(write.clone());
            if *bytes > LARGEST_BATCH {
                state.restart_unsent(write.ended);
            }
        }
        state.push(write);
    }

    /// `None` while writes are not recorded.
    pub(crate) fn take_unsent(&self, now: Moment) -> Option<Unsent> {
        let mut state = self.state.lock();
        let (until, is_on) = (state.closed_until(now), state.off_since.is_none());
        let (unsent, bytes) = state.unsent.as_mut().filter(|_| is_on)?;
        (unsent.covers.end, *bytes) = (until, 0);
        Some(std::mem::replace(
            unsent,
            Unsent { covers: until..until, is_continuous: true, writes: Vec::new() },
        ))
    }

    /// Adds what the other instances have sent, which is all that they will send of the time before `until`.
    pub(crate) fn heard(&self, history: WriteHistory, until: Moment) {
        let mut state = self.state.lock();
        history.writes.into_iter().for_each(|write| state.push(write));
        history.gaps.into_iter().for_each(|gap| state.add_gap(gap));
        state.heard_until = until;
    }

    pub(crate) fn history(&self, now: Moment) -> WriteHistory {
        let state = self.state.lock();
        let known_until = state.off_since.unwrap_or(now).min(state.closed_until(now)).min(state.heard_until);
        let gaps = merged(state.gaps.iter().cloned().chain([known_until..ALL_TIME.end]).collect());
        WriteHistory { writes: state.queue.iter().cloned().collect(), gaps }
    }
}

impl State {
    fn push(&mut self, write: Arc<ObservedWrite>) {
        self.bytes += write.weight();
        self.queue.push_back(write);
        while self.bytes > self.capacity
            && let Some(oldest) = self.queue.pop_front()
        {
            self.bytes -= oldest.weight();
            self.add_gap(ALL_TIME.start..oldest.ended);
        }
    }

    fn add_gap(&mut self, gap: Range<Moment>) {
        self.gaps.push(gap);
        self.gaps = merged(std::mem::take(&mut self.gaps));
        if self.gaps.len() > MOST_GAPS {
            self.gaps[0].end = self.gaps.remove(1).end;
        }
    }

    fn restart_unsent(&mut self, now: Moment) {
        if let Some(unsent) = &mut self.unsent {
            *unsent = (Unsent { covers: now..now, is_continuous: false, writes: Vec::new() }, 0);
        }
    }

    /// The time before which every own write has been recorded.
    fn closed_until(&self, now: Moment) -> Moment {
        self.open.range(now - LONGEST_OPEN..).next().map_or(now, |(&began, _)| began.min(now))
    }
}

fn merged(mut gaps: Vec<Range<Moment>>) -> Vec<Range<Moment>> {
    gaps.retain(|gap| !gap.is_empty());
    gaps.sort_by_key(|gap| gap.start);
    gaps.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(log: &WriteLog, at: i64) {
        log.open(Moment(at));
        log.close(
            Moment(at),
            Some(ObservedWrite { began: Moment(at), ended: Moment(at), ..Default::default() }),
        );
    }

    #[test]
    fn the_times_of_dropped_unrecorded_and_unfinished_writes_are_gaps() {
        let log = WriteLog::new(2 * ObservedWrite::default().weight());
        log.set_wanted_here(true, Moment(0));
        for at in [10, 20, 30] {
            add(&log, at);
        }
        log.set_wanted_here(false, Moment(40));
        log.set_wanted_by_fleet(true, Moment(50));
        log.open(Moment(60));

        let history = log.history(Moment(70));

        assert_eq!(history.writes.len(), 2);
        assert_eq!(
            history.gaps,
            [ALL_TIME.start..Moment(10), Moment(40)..Moment(50), Moment(60)..ALL_TIME.end]
        );
    }

    #[test]
    fn a_batch_that_had_to_leave_writes_out_says_so() {
        let log = WriteLog::new(1 << 30);
        log.join_fleet(Moment(0));
        log.set_wanted_here(true, Moment(0));
        log.take_unsent(Moment(1));
        add(&log, 2);
        assert!(
            log.take_unsent(Moment(3)).is_some_and(|unsent| unsent.is_continuous && unsent.writes.len() == 1)
        );
        (4..20_000).for_each(|at| add(&log, at));
        assert!(log.take_unsent(Moment(20_000)).is_some_and(|unsent| !unsent.is_continuous));
    }
}
