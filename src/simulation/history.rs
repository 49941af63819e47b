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
    /// `None` if the response was an error.
    pub(super) version: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Purge {
    pub(super) process: usize,
    /// The rows that it covers.
    pub(super) rows: Vec<usize>,
    /// The row that was changed before it, and that row's new version.
    pub(super) change: Option<(usize, u64)>,
    pub(super) began: Time,
    /// From here on, it holds on its own instance.
    pub(super) returned: Option<Time>,
    /// From here on, it holds on the others: when it returned, or if it was queued, a lease after Redis took it.
    pub(super) spread: Option<Time>,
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
