//! Lets calls through to an upstream within its `max_concurrency` and `rate`, and queues the rest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{QueuePolicy, UpstreamSettings};
use crate::clock::Moment;
use crate::metrics::Gauge;
use crate::policy::outcome::{Failure, Reason};
use crate::redis::Redis;
use crate::route::Rate;

pub(super) struct Limiter {
    permits: Arc<Semaphore>,
    pub(super) queue: Gauge,
    /// This instance's latest calls, the newest first: all that there is to go by without Redis.
    calls: Mutex<VecDeque<Moment>>,
    redis: Arc<Redis>,
}

impl Limiter {
    pub(super) fn new(settings: &UpstreamSettings, redis: Arc<Redis>) -> Self {
        let permits = Arc::new(Semaphore::new(settings.max_concurrency));
        Self { permits, queue: Gauge::default(), calls: Mutex::default(), redis }
    }

    pub(super) fn free_permits(&self) -> usize {
        self.permits.available_permits()
    }

    pub(super) async fn enter(
        &self,
        settings: &UpstreamSettings,
        patience: QueuePolicy,
    ) -> Result<OwnedSemaphorePermit, Failure> {
        match self.permits.clone().try_acquire_owned() {
            Ok(permit) if settings.rate.is_none() => Ok(permit),
            permit => Box::pin(self.wait(permit.ok(), settings, patience)).await,
        }
    }

    async fn wait(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        settings: &UpstreamSettings,
        patience: QueuePolicy,
    ) -> Result<OwnedSemaphorePermit, Failure> {
        let overloaded =
            |wait: Duration| Failure::retry_after(Reason::Overloaded, wait.max(Duration::from_secs(1)));
        let place =
            (patience == QueuePolicy::Wait).then(|| self.queue.enter_below(settings.max_queue)).flatten();
        let deadline = Moment::now() + if place.is_some() { settings.queue_timeout } else { Duration::ZERO };
        let permit = match (permit, &place) {
            (None, Some(_)) => {
                let turn = tokio::time::timeout(settings.queue_timeout, self.permits.clone().acquire_owned());
                turn.await.ok().and_then(Result::ok)
            }
            (permit, _) => permit,
        };
        let permit = permit.ok_or_else(|| overloaded(Duration::ZERO))?;
        // With the permit in hand, so that a call leaves at the time that was booked for it.
        if let Some(rate) = settings.rate {
            let patience = deadline.since(Moment::now());
            let wait = self.book(settings, rate, patience).await;
            if wait > patience {
                return Err(overloaded(wait));
            } else if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
        }
        Ok(permit)
    }

    async fn book(&self, settings: &UpstreamSettings, rate: Rate, patience: Duration) -> Duration {
        let origin = format!("{} {}", settings.name, settings.urls[0]);
        let booked = self.redis.book_call(&origin, rate, patience).await;
        let (now, mut calls) = (Moment::now(), self.calls.lock());
        let oldest = calls.get(rate.count as usize - 1);
        let wait =
            booked.unwrap_or_else(|_| oldest.map_or(Duration::ZERO, |&at| (at + rate.period).since(now)));
        if wait <= patience {
            calls.truncate(rate.count as usize - 1);
            calls.push_front(now + wait);
        }
        wait
    }
}
