//! A replica's circuit breaker. No I/O and no clock.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::time::Duration;

use fnv::FnvHasher;

use crate::clock::Moment;

/// It opens when this many of the last [`WINDOW`] calls have failed, and that is half of them or more.
const FEWEST_FAILURES: usize = 8;
const WINDOW: usize = 32;
/// Between probes, and how long one refused connection sends calls to the other replicas.
pub(super) const PAUSE: Duration = Duration::from_secs(1);
/// Calls longer ago than this say nothing about the replica now.
const MEMORY: Duration = Duration::from_secs(30);
const KINDS: usize = 64;

/// A hash of a path less its ids: the segments that have a digit, or if none has, the last of several.
/// So `/report/1` and `/report/2` are one kind, and so are `/shop/tea` and `/shop/soup`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kind(u64);

impl Kind {
    pub(super) fn of(path: &str) -> Self {
        let has_digit = |text: &str| text.bytes().any(|byte| byte.is_ascii_digit());
        let folder = path
            .rsplit_once('/')
            .map(|(folder, _)| folder)
            .filter(|folder| !folder.is_empty() && !has_digit(path));
        let mut hasher = FnvHasher::default();
        for segment in folder.unwrap_or(path).split('/').filter(|segment| !has_digit(segment)) {
            hasher.write(segment.as_bytes());
        }
        Self(hasher.finish())
    }

    fn place(self) -> usize {
        usize::from(self.0.to_le_bytes()[3]) % KINDS
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Succeeded,
    /// A timeout, a dropped connection or a 502 to 504. Failures with the same hash count once.
    Failed(Option<u64>),
    NotConnected,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Prospect {
    /// Closed, or open but willing to try this call.
    Good,
    /// Closed, but it has just refused a connection.
    Doubtful,
    Shut,
}

pub(super) struct Breaker {
    recent: VecDeque<(Call, Kind)>,
    last_failure: Option<(Moment, Call)>,
    /// Kinds whose latest call succeeded. They go through even while it is open.
    working: [Option<(Kind, Moment)>; KINDS],
    /// While open, when the next probe may go: of a kind that has not failed, and of one that has.
    /// So a busy broken route cannot take every probe.
    next_probes: Option<[Moment; 2]>,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { recent: VecDeque::new(), last_failure: None, working: [None; KINDS], next_probes: None }
    }
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.next_probes.is_some()
    }

    pub(super) fn works_for(&self, kind: Kind, now: Moment) -> bool {
        self.working[kind.place()].is_some_and(|(known, at)| known == kind && now.since(at) < MEMORY)
    }

    fn has_failed(&self, kind: Kind) -> bool {
        self.recent
            .iter()
            .any(|&(call, known)| call == Call::NotConnected || (call != Call::Succeeded && known == kind))
    }

    pub(super) fn prospect(&self, kind: Kind, now: Moment) -> Prospect {
        match (self.next_probes, self.last_failure) {
            (Some(due), _) if now < due[usize::from(self.has_failed(kind))] && !self.works_for(kind, now) => {
                Prospect::Shut
            }
            (None, Some((at, Call::NotConnected))) if now < at + PAUSE => Prospect::Doubtful,
            _ => Prospect::Good,
        }
    }

    /// Whether a call may go. If it is a probe, the next one waits.
    pub(super) fn admit(&mut self, kind: Kind, now: Moment) -> bool {
        let admitted = self.prospect(kind, now) != Prospect::Shut;
        if let Some(mut due) = self.next_probes.filter(|_| admitted) {
            due[usize::from(self.has_failed(kind))] = now + PAUSE;
            self.next_probes = Some(due);
        }
        admitted
    }

    pub(super) fn record(&mut self, call: Call, kind: Kind, now: Moment) {
        match call {
            Call::Succeeded => self.working[kind.place()] = Some((kind, now)),
            Call::Failed(_) => drop(self.working[kind.place()].take_if(|(known, _)| *known == kind)),
            Call::NotConnected => self.working = [None; KINDS],
        }
        if self.is_open() {
            if call == Call::Succeeded {
                *self = Self { working: self.working, ..Self::default() };
            }
            return;
        }
        if call != Call::Succeeded
            && self.last_failure.replace((now, call)).is_some_and(|(at, _)| now.since(at) > MEMORY)
        {
            self.recent.retain(|&(call, _)| call == Call::Succeeded);
        }
        // However often one broken URL is asked for, it is one failure.
        if matches!(call, Call::Failed(Some(_))) && self.recent.iter().any(|&(known, _)| known == call) {
            return;
        }
        self.recent.truncate(WINDOW - 1);
        self.recent.push_front((call, kind));
        if call != Call::Succeeded {
            let failures = self.recent.iter().filter(|&&(call, _)| call != Call::Succeeded).count();
            if failures >= FEWEST_FAILURES && failures * 2 >= self.recent.len() {
                self.next_probes = Some([now + PAUSE; 2]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(calls: impl Iterator<Item = Call>) -> Breaker {
        let mut breaker = Breaker::default();
        breaker.record(Call::Succeeded, Kind::of("/shop/1"), Moment(0));
        calls.for_each(|call| breaker.record(call, Kind::of("/report/1"), Moment(0)));
        breaker
    }

    fn failed(url: u64) -> Call {
        Call::Failed(Some(url))
    }

    #[test]
    fn it_takes_a_share_of_different_urls_to_open_it() {
        assert!(!after((0..100).map(|_| failed(7))).is_open());
        assert!(!after((0..100).map(|n| if n % 3 == 2 { failed(n) } else { Call::Succeeded })).is_open());
        assert!(after((0..8).map(failed)).is_open());
    }

    #[test]
    fn one_probe_goes_at_a_time_and_a_good_one_closes_it() {
        let (mut breaker, shop) = (after((0..8).map(|_| Call::NotConnected)), Kind::of("/shop/1"));
        let later = Moment(0) + PAUSE;
        assert_eq!([Moment(1), later, later].map(|now| breaker.admit(shop, now)), [false, true, false]);
        breaker.record(Call::Succeeded, shop, later);
        assert_eq!(breaker.prospect(shop, later), Prospect::Good);
    }

    #[test]
    fn a_broken_route_holds_back_neither_a_working_one_nor_the_probes_of_others() {
        let mut breaker = after((0..8).map(failed));
        let mut admits = |paths: [&str; 3], now| paths.map(|path| breaker.admit(Kind::of(path), now));
        assert_eq!(admits(["/report/9", "/menu", "/shop/tea"], Moment(0)), [false, false, true]);
        assert_eq!(admits(["/report/9", "/report/9", "/menu"], Moment(0) + PAUSE), [true, false, true]);
    }
}
