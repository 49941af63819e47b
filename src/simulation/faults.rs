//! What can go wrong in a run.

use std::time::Duration;

use fastrand::Rng;

use super::chance::{milliseconds, pick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    /// Which of the fleet's instances it is on, unless it is on Redis.
    pub(super) instance: usize,
    pub(super) length: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Pause,
    /// A new instance takes the place of the old one.
    Crash,
    /// The same, after an orderly shutdown.
    Restart,
    /// Each of the instance's packets takes this much longer.
    Delay(Duration),
    LoseMessages,
    Stall(Extent),
    Reset(Extent),
    BlackHole(Extent),
    FreezeRedis,
    RestartRedisEmpty,
    /// To a replica that is `lag` behind. The old primary's sockets are reset, or else fall silent.
    Failover {
        lag: Duration,
        resets: bool,
        /// How far the replica's clock is behind.
        skew: Duration,
    },
    /// Redis's clock jumps by the fault's length.
    ClockBack,
    ClockForward,
    EvictRecord,
    EvictLog,
    EvictLeases,
}

/// How many of an instance's sockets a fault is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    One,
    All,
}

impl Fault {
    /// Some runs have no faults. The others have a few, close enough together to overlap.
    pub(super) fn schedule(rng: &mut Rng, instances: usize, run: Duration) -> Vec<(Duration, Self)> {
        let count = pick(rng, &[(2, 0), (3, 1), (3, 2), (3, 4), (1, 7)]);
        let latest = u64::try_from(run.as_millis()).unwrap() - 200;
        let mut start = milliseconds(rng, 0..=latest);
        let mut next = || {
            start =
                if rng.bool() { start + milliseconds(rng, 0..=120) } else { milliseconds(rng, 0..=latest) };
            (start, Self::random(rng, instances))
        };
        (0..count).map(|_| next()).collect()
    }

    fn random(rng: &mut Rng, instances: usize) -> Self {
        let extent = if rng.bool() { Extent::One } else { Extent::All };
        let skew = milliseconds(rng, 0..=500) * u32::from(rng.u8(..3) == 0);
        let failover = Kind::Failover { lag: milliseconds(rng, 0..=150), resets: rng.bool(), skew };
        let kinds = [
            (6, Kind::Pause),
            (2, Kind::Crash),
            (2, Kind::Restart),
            (3, Kind::Delay(milliseconds(rng, 5..=150))),
            (3, Kind::LoseMessages),
            (3, Kind::Stall(extent)),
            (3, Kind::Reset(extent)),
            (1, Kind::BlackHole(extent)),
            (2, Kind::FreezeRedis),
            (2, Kind::RestartRedisEmpty),
            (3, failover),
            (1, Kind::ClockBack),
            (1, Kind::ClockForward),
            (1, Kind::EvictRecord),
            (1, Kind::EvictLog),
            (1, Kind::EvictLeases),
        ];
        // Within a lease, beyond one, and beyond a lock's.
        let longest = pick(rng, &[(4, 20), (8, 200), (11, 900), (1, 4000)]);
        Self {
            kind: pick(rng, &kinds),
            instance: rng.usize(..instances),
            length: milliseconds(rng, longest / 4..=longest),
        }
    }

    pub(super) fn is_on_redis(self) -> bool {
        use Kind::{BlackHole, Crash, Delay, LoseMessages, Pause, Reset, Restart, Stall};
        !matches!(
            self.kind,
            Pause | Crash | Restart | Delay(_) | LoseMessages | Stall(_) | Reset(_) | BlackHole(_)
        )
    }

    /// Whether it may only slow requests down, and cost no fetch.
    pub(super) fn is_slight(self) -> bool {
        match self.kind {
            Kind::LoseMessages => true,
            Kind::Delay(delay) => delay <= Duration::from_millis(40),
            Kind::Pause | Kind::Stall(_) | Kind::FreezeRedis => self.length <= Duration::from_millis(100),
            _ => false,
        }
    }
}
