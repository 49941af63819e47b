//! What a seed decides before its run: the fleet's settings, its traffic and its faults.

use std::time::Duration;

use fastrand::Rng;

use super::chance::{milliseconds, pick};
use super::faults::Fault;
use crate::fleet::redis::RedisSettings;
use crate::policy::rules::Mode;

/// The default, which every instance has.
pub(super) const LEASE: Duration = RedisSettings::TIMEOUT;

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) instances: usize,
    pub(super) rows: usize,
    /// For how long clients send requests.
    pub(super) length: Duration,
    /// The longest that a packet takes without a fault, in milliseconds.
    pub(super) latency: u64,
    /// The longest that the origin takes, in milliseconds.
    pub(super) origin_time: u64,
    /// The share of requests that change a row, in percent.
    pub(super) writes: u8,
    pub(super) refresh: Duration,
    pub(super) mode: Mode,
    pub(super) purge_log: PurgeLog,
    pub(super) purge_wait: bool,
    /// Each with its start.
    pub(super) faults: Vec<(Duration, Fault)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PurgeLog {
    /// It is never trimmed.
    Roomy,
    /// Other purges replace it several times, but slowly enough that no entry need be lost.
    Tight,
    /// It is replaced within a fetch, which costs entries.
    Tiny,
}

impl PurgeLog {
    pub(super) fn capacity(self) -> usize {
        match self {
            Self::Roomy => RedisSettings::PURGE_LOG,
            Self::Tight => 16,
            Self::Tiny => 2,
        }
    }
}

impl Plan {
    pub(super) fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let purge_log = pick(rng, &[(6, PurgeLog::Roomy), (2, PurgeLog::Tight), (1, PurgeLog::Tiny)]);
        let is_tight = purge_log == PurgeLog::Tight;
        // The slowest origin outlasts a lock that is not renewed.
        let origin_time = if is_tight { 30 } else { pick(rng, &[(8, 3), (12, 40), (6, 400), (1, 4000)]) };
        let (instances, length) = (rng.usize(2..=3), milliseconds(rng, 600..=1500));
        Self {
            seed,
            instances,
            rows: rng.usize(1..=4),
            length,
            latency: pick(rng, &[(1, 0), (3, 1), (2, 8)]),
            origin_time,
            writes: if is_tight { 3 } else { pick(rng, &[(1, 8), (2, 25)]) },
            refresh: pick(rng, &[(4, Duration::from_mins(30)), (1, Duration::from_millis(300))]),
            mode: pick(rng, &[(3, Mode::Inline), (1, Mode::Background)]),
            purge_log,
            purge_wait: true,
            faults: Fault::schedule(rng, instances, length),
        }
    }
}
