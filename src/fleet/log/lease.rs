//! How long this instance may trust its mirror without hearing from Redis.
//!
//! A writer waits for a silent instance for one lease and no longer. That is safe because the
//! silent instance's lease has run out by then: it dates from a read of the log that was sent
//! before the write. With no lease, an instance reads the log again before it serves anything.

use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU32};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Moment;

/// A purge whose notice is lost arrives with the next renewal.
const LONGEST_PERIOD: Duration = Duration::from_millis(100);
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
/// The expiry of an instance that is out of touch with Redis. It serves what it has.
const OUT_OF_TOUCH: i64 = i64::MAX - 1;
/// The expiry once nothing renews the lease any more. A library's cache can be used after its shutdown.
const ENDED: i64 = i64::MAX;

pub(super) struct Lease {
    /// Zero for an instance that never waits to catch up.
    pub(super) duration: Duration,
    expiry: AtomicI64,
    /// Held while `expiry` changes.
    changing: Mutex<()>,
    /// Renewals that have fallen due since Redis last answered.
    unanswered: AtomicU32,
    changed: Notify,
}

impl Lease {
    pub(super) fn new(duration: Duration) -> Self {
        Self {
            duration,
            expiry: OUT_OF_TOUCH.into(),
            changing: Mutex::new(()),
            unanswered: 0.into(),
            changed: Notify::new(),
        }
    }

    /// The time between renewals.
    pub(super) fn period(&self) -> Duration {
        if self.duration.is_zero() {
            LONGEST_PERIOD
        } else {
            (self.duration / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)
        }
    }

    pub(super) fn covers(&self, moment: Moment) -> bool {
        moment.0 < self.expiry.load(Acquire)
    }

    pub(super) async fn until_covers(&self, moment: Moment) {
        loop {
            let changed = pin!(self.changed.notified());
            if self.covers(moment) {
                return;
            }
            changed.await;
        }
    }

    /// Says that a renewal has fallen due. A lease's worth of them with no answer means that Redis is
    /// the silent one. They are counted and not timed, since time also passes while this process is paused.
    pub(super) fn on_renewal_due(&self) {
        let unanswered = self.unanswered.fetch_add(1, Relaxed);
        if self.period().saturating_mul(unanswered) >= self.duration {
            self.change(|_| OUT_OF_TOUCH);
        }
    }

    pub(super) fn on_answer(&self) {
        self.unanswered.store(0, Relaxed);
    }

    /// The mirror holds all that the log did when a read that was sent at `sent` reached it.
    pub(super) fn renew(&self, sent: Moment) {
        if !self.duration.is_zero() {
            let renewed = (sent + self.duration).0;
            self.change(|expiry| if expiry == OUT_OF_TOUCH { renewed } else { expiry.max(renewed) });
        }
    }

    /// Ends the lease for good when the result is dropped, so that nobody waits for a renewal after that.
    pub(super) fn end_on_drop(&self) -> impl Drop {
        struct Ending<'a>(&'a Lease);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.change(|_| ENDED);
            }
        }
        Ending(self)
    }

    fn change(&self, change: impl FnOnce(i64) -> i64) {
        let _changing = self.changing.lock();
        let expiry = self.expiry.load(Relaxed);
        self.expiry.store(if expiry == ENDED { ENDED } else { change(expiry) }, Release);
        self.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DURATION: Duration = Duration::from_millis(200);

    #[test]
    fn a_lease_lasts_its_duration_from_when_its_read_was_sent() {
        let lease = Lease::new(DURATION);
        lease.renew(Moment(1000));
        lease.renew(Moment(0));

        assert!(lease.covers(Moment(999) + DURATION));
        assert!(!lease.covers(Moment(1000) + DURATION));
    }

    #[test]
    fn a_pause_of_the_instance_is_not_taken_for_a_silence_of_redis() {
        let (lease, much_later) = (Lease::new(DURATION), Moment(0) + DURATION * 100);
        lease.renew(Moment(0));

        (0..4).for_each(|_| lease.on_renewal_due());
        assert!(!lease.covers(much_later));

        lease.on_renewal_due();
        assert!(lease.covers(much_later));
    }
}
