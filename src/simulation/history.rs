//! What clients, the origin and the network saw in a run. Nothing here comes from inside an instance.

use std::time::Duration;

use super::faults::Fault;
use crate::fleet::redis::simulated::RoundTrip;

/// Time since the start of the run. Nanoseconds order what happens within one tick of the clock.
pub(super) type Time = Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct History {
    pub(super) reads: Vec<Read>,
    pub(super) purges: Vec<Purge>,
    pub(super) fetches: Vec<Fetch>,
    pub(super) faults: Vec<Injected>,
    pub(super) starts: Vec<Start>,
    /// Each instance's calls to the purge log, in the order that it read their replies.
    pub(super) log_reads: Vec<RoundTrip>,
    /// When the fleet had recovered from its last fault. `None` if it did not.
    pub(super) recovered: Option<Time>,
    /// The processes that were running at the end.
    pub(super) survivors: Vec<usize>,
    pub(super) has_panicked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Read {
    pub(super) process: usize,
    pub(super) row: usize,
    pub(super) began: Time,
    pub(super) ended: Time,
    /// How many changes of the row the response shows. `None` if it was an error.
    pub(super) version: Option<usize>,
    /// Its `Cache-Status` said so.
    pub(super) is_stale: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Purge {
    pub(super) process: usize,
    /// The rows that it covers.
    pub(super) rows: Vec<usize>,
    /// `None` until the origin has had the write.
    pub(super) change: Option<Change>,
    pub(super) began: Time,
    /// From here on, it holds on its own instance.
    pub(super) returned: Option<Time>,
    /// From here on, it holds on the others: when it returned, or if it was queued, a lease after Redis took it.
    pub(super) spread: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) row: usize,
    /// From when the origin's responses show it.
    pub(super) visible: Time,
    /// The origin said in time that it had committed.
    pub(super) is_confirmed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fetch {
    pub(super) process: usize,
    pub(super) row: usize,
    pub(super) began: Time,
    pub(super) takes: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Injected {
    pub(super) fault: Fault,
    /// `None` for a fault of Redis.
    pub(super) process: Option<usize>,
    pub(super) began: Time,
}

/// A process is ready for requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Start {
    pub(super) process: usize,
    pub(super) at: Time,
    pub(super) has_redis: bool,
}

impl History {
    /// How many changes of a row the origin shows at this time.
    pub(super) fn version(&self, row: usize, at: Time) -> usize {
        let changes = self.purges.iter().filter_map(|purge| purge.change);
        changes.filter(|change| change.row == row && change.visible <= at).count()
    }
}
