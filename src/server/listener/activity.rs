//! Tracks what a connection has been doing, so that an idle one can be closed without a timer of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::task::Poll;
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::sync::OwnedSemaphorePermit;

/// How long a client may take over a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// What the listener tells a connection's task to do, from the mildest to the strictest.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Close once the requests in flight have been answered.
    Finish = 1,
    /// Close now.
    Close = 2,
}

/// Shared by a connection's socket, its requests and the listener.
pub(super) struct Activity {
    /// How long the connection may stay idle, or leave a response unread.
    pub(super) idle_timeout: Duration,
    /// Seconds since the connection last made progress.
    quiet: AtomicU32,
    /// Whether the client has begun a request's head and not yet finished it.
    in_head: AtomicBool,
    /// How many requests are waiting for the proxy or the origin, and not for the client.
    waiting: AtomicU32,
    /// Whether the latest request came with a body, which the client may still be sending.
    pub(super) has_upload: AtomicBool,
    /// Whether the connection must end in a TCP reset, and not a clean close.
    pub(super) must_reset: AtomicBool,
    order: AtomicU8,
    waker: AtomicWaker,
    /// The connection's place in `max_connections`.
    _place: OwnedSemaphorePermit,
}

/// While this lives, the connection's silence is not the client's fault and does not time it out.
pub(super) struct Waiting(Arc<Activity>);

impl Activity {
    pub(super) fn new(place: OwnedSemaphorePermit, idle_timeout: Duration) -> Self {
        Self {
            idle_timeout,
            quiet: 0.into(),
            in_head: true.into(),
            waiting: 0.into(),
            has_upload: false.into(),
            must_reset: false.into(),
            order: 0.into(),
            waker: AtomicWaker::new(),
            _place: place,
        }
    }

    /// A request has arrived, or a part of a response has gone.
    pub(super) fn progressed(&self) {
        self.quiet.store(0, Relaxed);
        self.in_head.store(false, Relaxed);
    }

    /// Bytes have arrived that may begin a request. Only the first of them restart the clock, or a
    /// client could keep a connection for ever by sending its head a byte at a time.
    pub(super) fn received(&self) {
        if !self.in_head.load(Relaxed) {
            self.quiet.store(0, Relaxed);
            self.in_head.store(true, Relaxed);
        }
    }

    pub(super) fn wait(self: &Arc<Self>) -> Waiting {
        self.waiting.fetch_add(1, Relaxed);
        Waiting(self.clone())
    }

    /// Called once a second. A connection that has timed out is first asked to finish, which lets
    /// HTTP/2 say GOAWAY, and is closed at the next tick.
    pub(super) fn tick(&self) {
        if self.waiting.load(Relaxed) > 0 {
            return;
        }
        let timeout = if self.in_head.load(Relaxed) { HEAD_TIMEOUT } else { self.idle_timeout };
        let quiet = Duration::from_secs(self.quiet.fetch_add(1, Relaxed).into());
        match quiet.checked_sub(timeout) {
            Some(overdue) if overdue.as_secs() > 0 => self.order(Order::Close),
            Some(_) => self.order(Order::Finish),
            None => {}
        }
    }

    pub(super) fn order(&self, order: Order) {
        self.order.fetch_max(order as u8, Release);
        self.waker.wake();
    }

    /// Resolves once `order`, or a stricter one, has been given. Only the connection's own task
    /// may wait for this, because there is room for one waker.
    pub(super) async fn ordered(&self, order: Order) {
        // A task keeps one waker for its whole life, so there is no need to register it at every request.
        let mut registered = false;
        std::future::poll_fn(|cx| {
            let given = || self.order.load(Acquire);
            if !std::mem::replace(&mut registered, true) || given() != 0 {
                self.waker.register(cx.waker());
            }
            if given() >= order as u8 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.progressed();
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

    fn activity() -> Arc<Activity> {
        let place = Arc::new(tokio::sync::Semaphore::new(1)).try_acquire_owned().unwrap();
        Arc::new(Activity::new(place, IDLE_TIMEOUT))
    }

    /// How long the connection lasts, if `each` happens every second.
    fn lasts(activity: &Activity, each: impl Fn()) -> Option<Duration> {
        (0..1000).map(Duration::from_secs).find(|_| {
            each();
            activity.tick();
            activity.order.load(Relaxed) == Order::Finish as u8
        })
    }

    #[test]
    fn a_trickling_head_gets_no_more_time_than_a_silent_one() {
        let trickling = activity();
        trickling.progressed();
        assert_eq!(lasts(&trickling, || trickling.received()), Some(HEAD_TIMEOUT));
        assert_eq!(lasts(&activity(), || {}), Some(HEAD_TIMEOUT));
    }

    #[test]
    fn time_spent_waiting_for_the_origin_is_not_held_against_the_client() {
        let activity = activity();
        let waiting = activity.wait();
        assert_eq!(lasts(&activity, || {}), None);
        drop(waiting);
        assert_eq!(lasts(&activity, || {}), Some(IDLE_TIMEOUT));
    }
}
