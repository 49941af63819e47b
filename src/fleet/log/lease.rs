//! How long this instance may trust its mirror without hearing from Redis.
//!
//! A writer waits for a silent instance for one lease and no longer. That is safe because the
//! silent instance's lease has run out by then: it dates from a read of the log that was sent
//! before the write. With no lease, an instance reads the log again before it serves anything.

use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Moment;

/// A purge whose notice is lost arrives with the next renewal.
const LONGEST_PERIOD: Duration = Duration::from_millis(100);
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
/// The longest that requests wait for a log that keeps growing faster than it can be read.
pub(super) const LONGEST_CATCH_UP: Duration = Duration::from_secs(5);
/// How long Redis may be silent before an instance with no lease takes itself to be out of touch.
const SILENCE_WITHOUT_LEASE: Duration = Duration::from_secs(1);
/// The expiry of an instance that has yet to hear from Redis, or that needs no lease.
const UNLIMITED: i64 = i64::MAX - 1;
/// The expiry once nothing renews the lease any more. A library's cache can be used after its shutdown.
const ENDED: i64 = i64::MAX;

pub(super) struct Lease {
    /// Zero for an instance that never waits to catch up.
    pub(super) duration: Duration,
    expiry: AtomicI64,
    /// `expiry` comes from no read of the log. An instance that is out of touch with Redis serves what it has.
    is_waived: AtomicBool,
    /// From the first renewal that fell due after this process was last paused, to the latest.
    awake: Mutex<Range<Moment>>,
    /// Held while `expiry` changes.
    changing: Mutex<()>,
    /// Renewals that have fallen due since Redis last answered.
    unanswered: AtomicU32,
    /// Renewals that have fallen due since the mirror last reached the end of the log.
    unfinished: AtomicU32,
    /// When the read that brought it there was sent.
    heard: AtomicI64,
    changed: Notify,
}

impl Lease {
    pub(super) fn new(duration: Duration) -> Self {
        Self {
            duration,
            expiry: UNLIMITED.into(),
            is_waived: true.into(),
            awake: Mutex::default(),
            changing: Mutex::new(()),
            unanswered: 0.into(),
            unfinished: 0.into(),
            heard: Moment::now().0.into(),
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
    ///
    /// The lease is then waived, but only from one renewal to the next. Redis may answer during a pause,
    /// so after one, an instance that has a connection waits for a reply as it did at first.
    pub(super) fn on_renewal_due(&self, now: Moment, has_connection: bool) {
        self.unanswered.fetch_add(1, Relaxed);
        self.unfinished.fetch_add(1, Relaxed);
        let (mut awake, waiver) = (self.awake.lock(), self.duration.max(self.period() * 2));
        *awake = (if now.since(awake.end) < waiver { awake.start } else { now })..now;
        let has_waited = !has_connection || now.since(awake.start) >= self.duration;
        if self.is_out_of_touch() && has_waited && !self.duration.is_zero() {
            self.change(|_| {
                self.is_waived.store(true, Relaxed);
                (now + waiver).0
            });
        }
    }

    fn is_out_of_touch(&self) -> bool {
        // The latest renewal has only just fallen due.
        let time_of =
            |renewals: &AtomicU32| self.period().saturating_mul(renewals.load(Relaxed).saturating_sub(1));
        let silence = if self.duration.is_zero() { SILENCE_WITHOUT_LEASE } else { self.duration };
        time_of(&self.unanswered) >= silence || time_of(&self.unfinished) >= LONGEST_CATCH_UP
    }

    /// When this instance last heard purges, if it is out of touch with Redis now.
    pub(super) fn deaf_since(&self) -> Option<Moment> {
        self.is_out_of_touch().then(|| Moment(self.heard.load(Relaxed)))
    }

    pub(super) fn on_answer(&self) {
        self.unanswered.store(0, Relaxed);
    }

    /// The mirror holds all that the log did when a read that was sent at `sent` reached it.
    pub(super) fn renew(&self, sent: Moment) {
        self.heard.fetch_max(sent.0, Relaxed);
        self.unfinished.store(0, Relaxed);
        if !self.duration.is_zero() {
            let renewed = (sent + self.duration).0;
            self.change(
                |expiry| if self.is_waived.swap(false, Relaxed) { renewed } else { expiry.max(renewed) },
            );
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
        let lease = Lease::new(DURATION);
        lease.renew(Moment(0));

        // The second pause comes when the lease has been waived already.
        for resumed in [100, 200].map(|leases| Moment(0) + DURATION * leases) {
            assert!(!lease.covers(resumed));
            for renewal in 0..=4 {
                let now = resumed + lease.period() * renewal;
                lease.on_renewal_due(now, true);
                assert_eq!(lease.covers(now), renewal == 4);
            }
        }
    }

    #[test]
    fn an_instance_that_gets_replies_but_cannot_catch_up_is_deaf_after_five_seconds() {
        let (lease, heard) = (Lease::new(DURATION), Moment::now());
        lease.renew(heard);

        for _ in 0..100 {
            lease.on_renewal_due(Moment(0), true);
            assert_eq!(lease.deaf_since(), None);
            lease.on_answer();
        }
        lease.on_renewal_due(Moment(0), true);
        assert_eq!(lease.deaf_since(), Some(heard));

        lease.renew(heard + DURATION);
        assert_eq!(lease.deaf_since(), None);
    }
}
