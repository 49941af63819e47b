//! A replica's health, which decides whether calls avoid it. It does no I/O and reads no clock.
//!
//! Health is relative: a replica is ejected only while another is doing better. So errors that
//! every replica gives, such as those of a broken URL, eject none.

use std::time::Duration;

use http::StatusCode;

use crate::clock::Moment;

/// This many failures in a row are a streak.
const STREAK: u32 = 3;
/// When most calls are for broken URLs, every replica has short streaks by chance. One this long
/// is taken to be the replica's own fault.
const LONG_STREAK: u32 = 20;
/// How long a success or a streak counts towards a replica's [`Grade`].
const RECENT: Duration = Duration::from_secs(10);
/// A replica that has calls in flight and answers none of them for this long may be hung.
const SILENCE: Duration = Duration::from_secs(1);
const SHORTEST_EJECTION: Duration = Duration::from_secs(1);
const LONGEST_EJECTION: Duration = Duration::from_secs(10);

/// What one call showed about a replica.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HealthSignal {
    Good,
    /// It answered with a 5xx status.
    ServerError,
    /// The call timed out, broke off, or was given up by its client.
    Unanswered,
    Unreachable,
    /// The call says nothing: it was never sent, or its client was slow or at fault.
    Inconclusive,
}

impl From<StatusCode> for HealthSignal {
    fn from(status: StatusCode) -> Self {
        if status.is_server_error() { Self::ServerError } else { Self::Good }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    Sound,
    /// It is silent, is on a streak of failures, or has had one lately.
    Doubtful,
    /// It is on a long streak of failures, with no recent success.
    Failing,
    Unreachable,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Health {
    /// Calls that are waiting for their response, or for the rest of its body.
    pub(super) in_flight: usize,
    /// Its last answer or part of one, or the start of its calls in flight if that is later.
    silent_since: Moment,
    last_success: Option<Moment>,
    /// When it was last seen to be on a streak.
    last_streak: Option<Moment>,
    failures: Option<Failures>,
}

/// The failures since a replica's last success.
#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    since: Moment,
    is_unreachable: bool,
    /// The latest failure or probe.
    last_tried: Moment,
}

impl Health {
    pub(super) fn begin(&mut self, now: Moment) {
        if self.in_flight == 0 {
            self.silent_since = now;
        }
        self.in_flight += 1;
        if let Some(failures) = &mut self.failures {
            failures.last_tried = now;
        }
    }

    /// A part of a body has arrived.
    pub(super) fn progress(&mut self, now: Moment) {
        self.silent_since = now;
    }

    pub(super) fn end(&mut self, signal: HealthSignal, now: Moment) {
        self.in_flight -= 1;
        if matches!(signal, HealthSignal::Good | HealthSignal::ServerError) {
            self.silent_since = now;
        }
        match signal {
            HealthSignal::Inconclusive => {}
            HealthSignal::Good => (self.last_success, self.failures) = (Some(now), None),
            HealthSignal::ServerError | HealthSignal::Unanswered | HealthSignal::Unreachable => {
                let (count, since) = self.failures.map_or((0, now), |earlier| (earlier.count, earlier.since));
                let is_unreachable = signal == HealthSignal::Unreachable;
                self.failures =
                    Some(Failures { count: count.saturating_add(1), since, is_unreachable, last_tried: now });
                self.last_streak = self.streak().map(|_| now).or(self.last_streak);
            }
        }
    }

    pub(super) fn has_ever_worked(&self) -> bool {
        self.last_success.is_some()
    }

    pub(super) fn grade(&self, now: Moment) -> Grade {
        let is_recent = |at: Option<Moment>| at.is_some_and(|at| now.since(at) < RECENT);
        match self.streak() {
            Some(streak) if streak.is_unreachable => Grade::Unreachable,
            Some(streak) if streak.count >= LONG_STREAK && !is_recent(self.last_success) => Grade::Failing,
            None if !is_recent(self.last_streak) && !self.is_silent(now) => Grade::Sound,
            _ => Grade::Doubtful,
        }
    }

    /// `best` is the best grade among the upstream's replicas.
    pub(super) fn is_ejected(&self, best: Grade, now: Moment) -> bool {
        self.streak().is_some() && self.grade(now) > best
    }

    /// Calls go to the replica for which this is least: one that is not avoided, then the least busy.
    pub(super) fn rank(&self, best: Grade, now: Moment) -> (Grade, usize) {
        let awaits_probe = self.streak().is_some_and(|streak| now < streak.next_probe(best));
        let is_avoided = awaits_probe || self.is_silent(now);
        (if is_avoided { self.grade(now) } else { best }, self.in_flight)
    }

    fn streak(&self) -> Option<Failures> {
        self.failures.filter(|failures| failures.count >= STREAK || failures.is_unreachable)
    }

    fn is_silent(&self, now: Moment) -> bool {
        self.in_flight > 0 && now.since(self.silent_since) >= SILENCE
    }
}

impl Failures {
    /// A probe is a client's request, so probes thin out as the failures go on. They need not if
    /// they cost little: one that cannot connect moves on to another replica, and with no sound
    /// replica the request might have failed anywhere.
    fn next_probe(self, best: Grade) -> Moment {
        let is_cheap = self.is_unreachable || best != Grade::Sound;
        let longest = if is_cheap { SHORTEST_EJECTION } else { LONGEST_EJECTION };
        self.last_tried + (self.last_tried.since(self.since) * 2).clamp(SHORTEST_EJECTION, longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends 100 calls a second for a minute to three replicas. `answer` gives the signal on a
    /// call and the ticks of 10 ms that it takes, by tick and replica. Returns each call's replica.
    fn simulate(answer: impl Fn(usize, usize) -> (HealthSignal, usize)) -> Vec<usize> {
        let (mut replicas, mut pending, mut chosen) = ([Health::default(); 3], Vec::new(), Vec::new());
        for tick in 0..6000 {
            let now = Moment(i64::try_from(tick).unwrap() * 10_000);
            for (_, index, signal) in pending.extract_if(.., |call: &mut (_, usize, _)| call.0 == tick) {
                replicas[index].end(signal, now);
            }
            let best = replicas.iter().map(|health| health.grade(now)).min().unwrap();
            let in_turn = (tick..tick + 3).map(|turn| turn % 3);
            let index = in_turn.min_by_key(|&index| replicas[index].rank(best, now)).unwrap();
            let (signal, ticks) = answer(tick, index);
            replicas[index].begin(now);
            pending.push((tick + ticks, index, signal));
            chosen.push(index);
        }
        chosen
    }

    fn percent(calls: &[usize], replica: usize) -> usize {
        (calls.iter().filter(|&&index| index == replica).count() * 100).div_ceil(calls.len())
    }

    /// Four calls in five, with no period that the rotation could fall in step with.
    fn is_crawler(tick: usize) -> bool {
        fastrand::Rng::with_seed(tick as u64).u8(..5) > 0
    }

    const FAULTS: [(HealthSignal, usize); 4] = [
        (HealthSignal::ServerError, 1),
        (HealthSignal::Unanswered, 50),
        (HealthSignal::Unanswered, 200),
        (HealthSignal::Unanswered, 6000),
    ];

    #[test]
    fn a_replica_that_goes_bad_gets_few_calls_at_first_and_fewer_after() {
        for (fault, usual) in FAULTS.into_iter().flat_map(|fault| [(fault, 1), (fault, 20)]) {
            let is_bad = |tick, replica| tick >= 1000 && replica == 0;
            let calls = simulate(
                |tick, replica| if is_bad(tick, replica) { fault } else { (HealthSignal::Good, usual) },
            );
            assert!(percent(&calls[1000..1500], 0) <= 5 && percent(&calls[1500..], 0) <= 1);
        }
    }

    #[test]
    fn a_replica_that_recovers_gets_its_share_again() {
        let is_bad = |tick, replica| tick < 3000 && replica == 0;
        let calls =
            simulate(|tick, replica| if is_bad(tick, replica) { FAULTS[0] } else { (HealthSignal::Good, 1) });
        assert!(percent(&calls[4000..], 0) >= 33);
    }

    #[test]
    fn errors_that_every_replica_gives_leave_the_load_spread() {
        let calls = simulate(|tick, _| if is_crawler(tick) { FAULTS[0] } else { (HealthSignal::Good, 1) });
        let shares = [0, 1, 2].map(|replica| percent(&calls[1500..], replica));
        assert!(shares.iter().all(|&share| share >= 30), "{shares:?}");
    }

    #[test]
    fn a_bad_replica_is_told_apart_amid_errors_that_every_replica_gives() {
        for fault in FAULTS {
            let calls = simulate(|tick, replica| match replica {
                0 => fault,
                _ if is_crawler(tick) => FAULTS[0],
                _ => (HealthSignal::Good, 1),
            });
            assert!(
                percent(&calls[1500..], 0) <= 1,
                "{}% with {} ticks",
                percent(&calls[1500..], 0),
                fault.1
            );
        }
    }
}
