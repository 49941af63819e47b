//! An upstream's circuit breaker: fails calls at once while no replica can serve them.
//! It does no I/O and reads no clock. Steering between replicas is the job of `health`.

use std::time::Duration;

use crate::clock::Moment;

/// The breaker opens after this many failures with no success between them.
const THRESHOLD: usize = 8;
/// An origin that answered well this recently is up, and its errors are those of particular URLs.
const RECENT: Duration = Duration::from_secs(10);
pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// How a call ended. URLs and clients are given as hashes.
#[derive(Clone, Copy)]
pub(super) enum CallResult {
    Succeeded,
    /// A timeout, a broken connection, or a status from 502 to 504.
    Failed {
        url: u64,
        client: u64,
    },
    /// No replica could be connected to.
    Unreachable,
}

/// The counts are of failures since the last success.
#[derive(Default)]
pub(super) struct Breaker {
    last_success: Option<Moment>,
    unreachable: usize,
    /// Distinct URLs, so that one broken URL counts once however often it is asked for.
    failed_urls: Vec<u64>,
    /// Distinct clients, so that a crawler of broken URLs holds back only itself.
    failed_clients: Vec<u64>,
    next_probe: Moment,
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.unreachable >= THRESHOLD || self.failed_urls.len() >= THRESHOLD
    }

    /// Whether `client` may call. Of those who are held back, one at a time goes through as a probe.
    pub(super) fn admit(&mut self, client: u64, now: Moment) -> bool {
        let affects_everyone = self.unreachable >= THRESHOLD || self.failed_clients.len() >= THRESHOLD;
        let is_held_back = self.is_open() && (affects_everyone || self.failed_clients.contains(&client));
        if is_held_back && now >= self.next_probe {
            self.next_probe = now + PROBE_INTERVAL;
            return true;
        }
        !is_held_back
    }

    pub(super) fn record(&mut self, call: CallResult, now: Moment) {
        if !self.is_open() {
            self.next_probe = now + PROBE_INTERVAL;
        }
        match call {
            CallResult::Succeeded => *self = Self { last_success: Some(now), ..Self::default() },
            CallResult::Unreachable => self.unreachable += 1,
            CallResult::Failed { .. } if self.last_success.is_some_and(|at| now.since(at) < RECENT) => {}
            CallResult::Failed { url, client } => {
                remember(&mut self.failed_urls, url);
                remember(&mut self.failed_clients, client);
            }
        }
    }
}

fn remember(distinct: &mut Vec<u64>, hash: u64) {
    if distinct.len() < THRESHOLD && !distinct.contains(&hash) {
        distinct.push(hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Moment = Moment(0);

    /// A breaker whose last success was at [`START`], after 100 more calls at `now`.
    fn after(now: Moment, call: impl Fn(u64) -> CallResult) -> Breaker {
        let mut breaker = Breaker::default();
        breaker.record(CallResult::Succeeded, START);
        (0..100).for_each(|n| breaker.record(call(n), now));
        breaker
    }

    #[test]
    fn errors_open_it_only_when_nothing_has_worked_for_a_while() {
        let everything_fails = |n| CallResult::Failed { url: n, client: n };
        assert!(after(START, everything_fails).admit(1000, START));
        assert!(!after(START + RECENT, everything_fails).admit(1000, START + RECENT));
    }

    #[test]
    fn one_broken_url_never_opens_it() {
        assert!(!after(START + RECENT, |client| CallResult::Failed { url: 7, client }).is_open());
    }

    #[test]
    fn a_crawler_of_broken_urls_holds_back_only_itself() {
        let now = START + RECENT;
        let mut breaker = after(now, |url| CallResult::Failed { url, client: 7 });
        assert_eq!([7, 8].map(|client| breaker.admit(client, now)), [false, true]);
    }

    #[test]
    fn one_probe_goes_at_a_time_and_a_good_one_closes_it() {
        let (mut breaker, later) = (after(START, |_| CallResult::Unreachable), START + PROBE_INTERVAL);
        assert_eq!([START, later, later].map(|now| breaker.admit(7, now)), [false, true, false]);
        breaker.record(CallResult::Succeeded, later);
        assert!(breaker.admit(7, later));
    }
}
