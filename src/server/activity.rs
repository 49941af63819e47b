//! What a connection has been doing, so that one that does nothing can be closed without a timer of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use tokio::sync::OwnedSemaphorePermit;

/// Seconds that a client has for a request's head.
const HEAD_PATIENCE: u32 = 10;
/// Seconds that it may stay idle, or leave an answer unread. Above the minute of most load
/// balancers, so that they are the ones to close.
const IDLE_PATIENCE: u32 = 75;

#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Close once the requests in flight have been answered.
    Finish = 1,
    Close = 2,
}

pub(super) struct Activity {
    /// Seconds since it last made progress.
    quiet: AtomicU32,
    /// Bytes have come that are not yet a request.
    in_head: AtomicBool,
    /// Answers that are waiting for us, and not for the client.
    waiting: AtomicU32,
    /// The connection is to end in a reset, not a clean close.
    pub(super) must_reset: AtomicBool,
    order: AtomicU8,
    waker: AtomicWaker,
    _place: OwnedSemaphorePermit,
}

/// While this lives, the connection's silence is not the client's fault.
pub(super) struct Waiting(Arc<Activity>);

impl Activity {
    pub(super) fn new(place: OwnedSemaphorePermit) -> Self {
        Self {
            quiet: 0.into(),
            in_head: true.into(),
            waiting: 0.into(),
            must_reset: false.into(),
            order: 0.into(),
            waker: AtomicWaker::new(),
            _place: place,
        }
    }

    pub(super) fn progressed(&self) {
        self.quiet.store(0, Relaxed);
        self.in_head.store(false, Relaxed);
    }

    /// Writing that may be only the protocol's own, and so does not stand for a first request.
    pub(super) fn sent(&self) {
        if !self.in_head.load(Relaxed) {
            self.quiet.store(0, Relaxed);
        }
    }

    /// Only the first bytes of a head count as progress, or one byte at a time would last for ever.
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

    /// Called once a second.
    pub(super) fn tick(&self) {
        let patience = if self.in_head.load(Relaxed) { HEAD_PATIENCE } else { IDLE_PATIENCE };
        if self.waiting.load(Relaxed) == 0 && self.quiet.fetch_add(1, Relaxed) >= patience {
            self.order(Order::Close);
        }
    }

    pub(super) fn order(&self, order: Order) {
        self.order.fetch_max(order as u8, Release);
        self.waker.wake();
    }

    /// Resolves once `order`, or a sterner one, has been given. For the connection's own task only.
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

    fn activity() -> Arc<Activity> {
        Arc::new(Activity::new(Arc::new(tokio::sync::Semaphore::new(1)).try_acquire_owned().unwrap()))
    }

    /// How many seconds it lasts, with `each` happening in every one.
    fn lasts(activity: &Activity, each: impl Fn()) -> Option<u32> {
        (0..1000).find(|_| {
            each();
            activity.tick();
            activity.order.load(Relaxed) == Order::Close as u8
        })
    }

    #[test]
    fn a_trickling_head_gets_no_more_time_than_a_silent_one() {
        let trickling = activity();
        trickling.progressed();
        assert_eq!(lasts(&trickling, || trickling.received()), Some(HEAD_PATIENCE));
        assert_eq!(lasts(&activity(), || {}), Some(HEAD_PATIENCE));
    }

    #[test]
    fn time_spent_waiting_for_the_origin_is_not_held_against_the_client() {
        let activity = activity();
        let waiting = activity.wait();
        assert_eq!(lasts(&activity, || {}), None);
        drop(waiting);
        assert_eq!(lasts(&activity, || {}), Some(IDLE_PATIENCE));
    }
}
