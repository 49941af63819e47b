//! A replica's circuit breaker. No I/O and no clock.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;

/// It opens when this many of the last [`WINDOW`] calls have failed, and that is half of them or more.
const FEWEST_FAILURES: usize = 8;
const WINDOW: usize = 32;
/// Between probes, and how long one refused connection sends calls to the other replicas.
pub(super) const PAUSE: Duration = Duration::from_secs(1);
/// Failures this far apart do not add up.
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Succeeded,
    /// A timeout, a dropped connection or a 502 to 504, with a hash of the path that it was for.
    Failed(u64),
    NotConnected,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Prospect {
    /// Closed, or open and due a probe.
    Good,
    /// Closed, but it has just refused a connection.
    Doubtful,
    Shut,
}

#[derive(Default)]
pub(super) struct Breaker {
    recent: VecDeque<Call>,
    last_failure: Option<(Moment, Call)>,
    /// While open, when the next probe may go.
    next_probe: Option<Moment>,
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    pub(super) fn prospect(&self, now: Moment) -> Prospect {
        match (self.next_probe, self.last_failure) {
            (Some(due), _) if now < due => Prospect::Shut,
            (None, Some((at, Call::NotConnected))) if now < at + PAUSE => Prospect::Doubtful,
            _ => Prospect::Good,
        }
    }

    /// Whether a call may go. If it is a probe, the next one waits.
    pub(super) fn admit(&mut self, now: Moment) -> bool {
        let admitted = self.prospect(now) != Prospect::Shut;
        if admitted && self.is_open() {
            self.next_probe = Some(now + PAUSE);
        }
        admitted
    }

    pub(super) fn record(&mut self, call: Call, now: Moment) {
        if self.is_open() {
            if call == Call::Succeeded {
                *self = Self::default();
            }
            return;
        }
        if call != Call::Succeeded
            && self.last_failure.replace((now, call)).is_some_and(|(at, _)| now.since(at) > MEMORY)
        {
            self.recent.retain(|&call| call == Call::Succeeded);
        }
        // However often one broken URL is asked for, it is one failure.
        if matches!(call, Call::Failed(_)) && self.recent.contains(&call) {
            return;
        }
        self.recent.truncate(WINDOW - 1);
        self.recent.push_front(call);
        if call != Call::Succeeded {
            let failures = self.recent.iter().filter(|&&call| call != Call::Succeeded).count();
            if failures >= FEWEST_FAILURES && failures * 2 >= self.recent.len() {
                self.next_probe = Some(now + PAUSE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(calls: impl Iterator<Item = Call>) -> Breaker {
        let mut breaker = Breaker::default();
        calls.for_each(|call| breaker.record(call, Moment(0)));
        breaker
    }

    #[test]
    fn it_takes_a_share_of_different_urls_to_open_it() {
        assert!(!after((0..100).map(|_| Call::Failed(7))).is_open());
        assert!(
            !after((0..100).map(|n| if n % 3 == 2 { Call::Failed(n) } else { Call::Succeeded })).is_open()
        );
        assert!(after((0..8).map(Call::Failed)).is_open());
    }

    #[test]
    fn one_probe_goes_at_a_time_and_a_good_one_closes_it() {
        let mut breaker = after((0..8).map(|_| Call::NotConnected));
        let later = Moment(0) + PAUSE;
        assert_eq!([Moment(1), later, later].map(|now| breaker.admit(now)), [false, true, false]);
        breaker.record(Call::Succeeded, later);
        assert_eq!(breaker.prospect(later), Prospect::Good);
    }
}
