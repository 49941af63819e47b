//! What happened under a load, and whether the promise about purges allows it.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

/// How soon other instances normally hear of a write.
const PROMPTLY: Duration = Duration::from_millis(100);
/// How soon they must: a second for a lost notification, and another for a machine that stalls.
const AT_LAST: Duration = Duration::from_secs(2);

pub(super) struct Operation {
    pub(super) path: String,
    pub(super) instance: usize,
    pub(super) version: u64,
    pub(super) began: Instant,
    pub(super) ended: Instant,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) reads: Vec<Operation>,
    /// Each path has one writer, so its writes are here in order.
    pub(super) writes: Vec<Operation>,
    pub(super) outages: Vec<Range<Instant>>,
    pub(super) failures: Vec<String>,
    pub(super) fills: usize,
}

#[derive(Default)]
pub(crate) struct Figures {
    pub(crate) writes: usize,
    /// Writes, clear of any outage, whose old version was still read elsewhere after 100 ms.
    pub(crate) late_writes: usize,
    longest_lag: Duration,
    slowest_read: Duration,
    reads: usize,
    fills: usize,
    outages: usize,
}

impl Ledger {
    /// Fails the test on a failed request, a doubled origin call, or a read that is too old.
    pub(super) fn check(&self) -> Figures {
        let failures = &self.failures;
        assert!(
            failures.is_empty(),
            "{} failures: {:#?}",
            failures.len(),
            &failures[..failures.len().min(5)]
        );

        let mut figures = Figures {
            writes: self.writes.len(),
            slowest_read: self.reads.iter().map(|read| read.ended - read.began).max().unwrap(),
            reads: self.reads.len(),
            fills: self.fills,
            outages: self.outages.len(),
            ..Figures::default()
        };
        let mut reads: Vec<&Operation> = self.reads.iter().collect();
        reads.sort_by_key(|read| (&read.path, read.version));
        for write in &self.writes {
            let row = &reads[reads.partition_point(|read| read.path < write.path)..];
            let older =
                &row[..row.partition_point(|read| read.path == write.path && read.version < write.version)];
            let in_touch = self.in_touch_from(write.ended);
            let mut longest_lag = Duration::ZERO;
            for read in older.iter().filter(|read| read.began > write.ended) {
                let lag = read.began - write.ended;
                assert!(
                    read.instance != write.instance && read.began < in_touch + AT_LAST,
                    "instance {} served v{} of {}, {lag:?} after instance {} acknowledged v{}",
                    read.instance,
                    read.version,
                    read.path,
                    write.instance,
                    write.version
                );
                longest_lag = longest_lag.max(lag);
            }
            if in_touch == write.ended {
                figures.late_writes += usize::from(longest_lag > PROMPTLY);
                figures.longest_lag = figures.longest_lag.max(longest_lag);
            }
        }
        figures
    }

    /// The first moment from `start` on that leaves the fleet enough time in touch to spread a write.
    fn in_touch_from(&self, start: Instant) -> Instant {
        let interrupted = |from: Instant, outage: &Range<Instant>| outage.start < from + AT_LAST;
        self.outages
            .iter()
            .fold(start, |from, outage| if interrupted(from, outage) { from.max(outage.end) } else { from })
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { writes, late_writes, longest_lag, slowest_read, reads, fills, outages } = self;
        write!(
            f,
            "{reads} reads, {writes} writes, {fills} fills, {outages} faults; slowest read {slowest_read:.0?}; \
             clear of faults, an old version was read at most {longest_lag:.0?} after a write elsewhere, \
             and after more than {PROMPTLY:?} for {late_writes} writes"
        )
    }
}
