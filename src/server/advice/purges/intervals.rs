//! Pairs of successive reads of one resource, with the writes that came between them.

use std::ops::Range;

use foldhash::HashMap;

use super::traffic::{Read, Reads, Span, Writes};
use crate::server::advice::report::real;

/// For one route.
const MOST_INTERVALS: usize = 8192;
/// The writes in all the intervals that are kept. Each route gets its share of these, within the range below.
const ALL_MEETINGS: f64 = 3e6;
const MEETINGS: Range<f64> = 3e4..3e5;
/// Users' reads are pooled once this many pairs of them have agreed.
const LEAST_AGREEMENTS: usize = 20;
/// When intervals have to be left out, a changed one is kept over a clean one this many times shorter.
const CHANGE_PRIORITY: usize = 8;

pub(super) struct Interval<'a> {
    /// The read whose entry a purge would have had to remove.
    pub(super) first: &'a Read,
    pub(super) last: &'a Read,
    /// The writes that may have come between the two.
    pub(super) writes: Range<usize>,
}

pub(super) struct Intervals<'a> {
    /// Those that have writes, in the order of their last write.
    pub(super) all: Vec<Interval<'a>>,
    /// The share of them that would have changed even with no write, as by a clock or a background job.
    pub(super) noise: f64,
    /// Whether all users get the same responses, so that an interval may run from one's read to another's.
    pub(super) are_pooled: bool,
}

impl Interval<'_> {
    pub(super) fn is_changed(&self) -> bool {
        self.first.version != self.last.version
    }

    pub(super) fn span(&self) -> Span {
        span(self.first, self.last)
    }

    fn seconds(&self) -> f64 {
        self.span().ended.since(self.span().began).as_secs_f64()
    }
}

fn span(first: &Read, last: &Read) -> Span {
    Span { began: first.span.began, ended: first.span.ended.max(last.span.ended) }
}

impl<'a> Intervals<'a> {
    pub(super) fn of(reads: &'a Reads, writes: &Writes, share: f64) -> Self {
        let mut all = successive(reads, writes, |_| 0);
        let are_pooled = is_same_for_all_users(&all);
        if !are_pooled {
            all = successive(reads, writes, |read| read.user);
        }
        let quiet: Vec<_> = all.extract_if(.., |interval| interval.writes.is_empty()).collect();
        let changes: f64 = quiet.iter().map(|interval| f64::from(interval.is_changed())).sum();
        let rate = changes / quiet.iter().map(Interval::seconds).sum::<f64>().max(f64::EPSILON);

        // The fewer writes an interval has, the more it says about each.
        all.sort_by_key(|interval| {
            let length = interval.writes.len() * if interval.is_changed() { 1 } else { CHANGE_PRIORITY };
            (length, interval.first.span.began.0.reverse_bits().cast_unsigned())
        });
        all.truncate(MOST_INTERVALS);
        let mut room = (ALL_MEETINGS * share).clamp(MEETINGS.start, MEETINGS.end);
        all.retain(|interval| {
            room -= real(interval.writes.len());
            room >= 0.0
        });
        all.sort_by_key(|interval| interval.writes.end);
        let expected: f64 = all.iter().map(|interval| 1.0 - (-rate * interval.seconds()).exp()).sum();
        Self { noise: expected / real(all.len().max(1)), all, are_pooled }
    }
}

/// The intervals between the reads that have one resource and one `user`, where every write is known.
fn successive<'a>(reads: &'a Reads, writes: &Writes, user: fn(&Read) -> u64) -> Vec<Interval<'a>> {
    let mut latest = HashMap::default();
    let interval = |last: &'a Read| {
        let first = latest.insert((last.resource, user(last)), last)?;
        let span = span(first, last);
        let is_known = writes.gaps.iter().all(|gap| gap.end < span.began || span.ended < gap.start);
        is_known.then(|| Interval { first, last, writes: writes.during(span) })
    };
    reads.all.iter().filter_map(interval).collect()
}

/// Whether users agreed whenever no write came between their reads. If so, one user's read shows what
/// another's would have been, and the intervals are shorter for it.
fn is_same_for_all_users(pooled: &[Interval]) -> bool {
    let quiet =
        |interval: &&Interval| interval.writes.is_empty() && interval.first.user != interval.last.user;
    pooled.iter().filter(quiet).count() >= LEAST_AGREEMENTS
        && !pooled.iter().filter(quiet).any(Interval::is_changed)
}
