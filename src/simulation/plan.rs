//! What a seed decides before its run: the fleet's settings, its traffic and its faults.

use std::time::Duration;

use fastrand::Rng;

use super::chance::{milliseconds, pick};
use super::faults::{Extent, Fault, Kind};
use crate::fleet::redis::RedisSettings;
use crate::policy::rules::{Mode, Rules};

/// The default, which every instance has.
pub(super) const LEASE: Duration = RedisSettings::TIMEOUT;

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) instances: usize,
    pub(super) rows: usize,
    /// For how long clients send requests.
    pub(super) length: Duration,
    /// For how long after that they go on reading, so that old content has time to expire.
    pub(super) aftermath: Duration,
    /// The longest that a packet takes without a fault, in milliseconds.
    pub(super) latency: u64,
    /// The longest that the origin takes, in milliseconds.
    pub(super) origin_time: u64,
    /// How long the origin takes to show a change that it has committed.
    pub(super) lag: Duration,
    /// If the outcome of writes can be unknown, how late they may commit.
    pub(super) latest_commit: Option<Duration>,
    pub(super) settle: Duration,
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

/// What a run gives the fleet reason to doubt, besides its faults.
#[derive(Clone, Copy)]
enum Theme {
    PromptOrigin,
    LaggingOrigin,
    UnknownOutcomes,
    /// Writes commit at the very end of the time for which they are expected to.
    VeryLateCommits,
    LongOutage,
}

impl Plan {
    pub(super) fn of(seed: u64) -> Self {
        use Theme::{LaggingOrigin, LongOutage, PromptOrigin, UnknownOutcomes, VeryLateCommits};
        let rng = &mut Rng::with_seed(seed);
        let mut plan = Self::with_prompt_origin(seed, rng);
        let themes = [
            (150, PromptOrigin),
            (30, LaggingOrigin),
            (16, UnknownOutcomes),
            (1, VeryLateCommits),
            (3, LongOutage),
        ];
        let theme = pick(rng, &themes);
        match theme {
            PromptOrigin => return plan,
            LaggingOrigin => {
                plan.settle = pick(rng, &[(4, Duration::from_millis(400)), (1, Rules::default().settle)]);
                plan.lag = plan.settle * rng.u32(1..=9) / 10;
                plan.aftermath = plan.lag + plan.settle + Duration::from_millis(500);
            }
            UnknownOutcomes | VeryLateCommits => {
                let latest = Duration::from_secs(if matches!(theme, UnknownOutcomes) { 1 } else { 29 });
                (plan.latest_commit, plan.aftermath) = (Some(latest), latest + Duration::from_millis(1500));
            }
            LongOutage => {
                let kinds = [Kind::Stall(Extent::All), Kind::Reset(Extent::All), Kind::FreezeRedis];
                let outage =
                    Fault { kind: kinds[rng.usize(..3)], instance: 0, length: Duration::from_secs(36) };
                plan.faults.push((plan.length / 3, outage));
                plan.aftermath = outage.length;
            }
        }
        Self { origin_time: plan.origin_time.min(200), refresh: Duration::from_mins(30), ..plan }
    }

    /// How long the origin is waited for.
    pub(super) fn timeout(&self) -> Duration {
        if self.latest_commit.is_some() { Duration::from_millis(500) } else { Duration::from_mins(1) }
    }

    fn with_prompt_origin(seed: u64, rng: &mut Rng) -> Self {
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
            aftermath: Duration::ZERO,
            lag: Duration::ZERO,
            latest_commit: None,
            settle: if is_tight || rng.u8(..3) > 0 { Duration::ZERO } else { Rules::default().settle },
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
