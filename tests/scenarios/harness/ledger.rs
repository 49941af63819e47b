//! What happened under a load, and whether the promise about purges allows it.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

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
    pub(super) writes: Vec<Operation>,
    pub(super) outages: Vec<Range<Instant>>,
    pub(super) failures: Vec<String>,
    pub(super) fills: usize,
}

pub(crate) struct Figures {
    /// Reads that began after a write had returned, and got an older version.
    pub(crate) old_reads: Vec<String>,
    writes: usize,
    slowest_read: Duration,
    reads: usize,
    fills: usize,
    outages: usize,
}

impl Ledger {
    /// Fails the test on a failed request or a doubled origin call.
    pub(super) fn examine(&self) -> Figures {
        let failures = &self.failures;
        assert!(
            failures.is_empty(),
            "{} failures: {:#?}",
            failures.len(),
            &failures[..failures.len().min(5)]
        );

        let (mut reads, mut old_reads): (Vec<&Operation>, _) = (self.reads.iter().collect(), vec![]);
        reads.sort_by_key(|read| (&read.path, read.version));
        for write in &self.writes {
            let row = &reads[reads.partition_point(|read| read.path < write.path)..];
            let older =
                &row[..row.partition_point(|read| read.path == write.path && read.version < write.version)];
            for read in older.iter().filter(|read| read.began > write.ended && !self.were_apart(write, read))
            {
                let (Operation { instance, version, path, .. }, lag) = (read, read.began - write.ended);
                old_reads.push(format!(
                    "instance {instance} served v{version} of {path}, {lag:?} after instance {} acknowledged v{}",
                    write.instance, write.version
                ));
            }
        }
        Figures {
            old_reads,
            writes: self.writes.len(),
            slowest_read: self.reads.iter().map(|read| read.ended - read.began).max().unwrap(),
            reads: self.reads.len(),
            fills: self.fills,
            outages: self.outages.len(),
        }
    }

    /// Whether the two were on different instances, and both within one outage of Redis.
    fn were_apart(&self, write: &Operation, read: &Operation) -> bool {
        let spans_both =
            |outage: &Range<Instant>| outage.contains(&write.ended) && outage.contains(&read.began);
        read.instance != write.instance && self.outages.iter().any(spans_both)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { writes, slowest_read, reads, fills, outages, .. } = self;
        write!(
            f,
            "{reads} reads, {writes} writes, {fills} fills, {outages} outages; slowest read {slowest_read:.0?}"
        )
    }
}
