//! Lets calls through to an upstream within its `max_concurrency` and `rate`, and queues the rest.
//! Clients take turns, and none can fill the places or the queue so that others are turned away.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;

use super::settings::UpstreamSettings;
use super::slow_clients::SlowClients;
use crate::cache::Engine;
use crate::cache::origin::{Permit, Turn};
use crate::clock::Moment;
use crate::fleet::Limits;
use crate::policy::outcome::{Failure, Reason};
use crate::route::Rate;
use crate::tasks::Places;
use crate::telemetry::metrics::Gauge;

pub(super) struct Limiter {
    places: Places,
    /// Calls that are waiting, for a place or for the rate limit.
    queue: Gauge,
    max_queue: usize,
    queue_timeout: Duration,
    schedule: Option<Schedule>,
    pub(super) slow_clients: SlowClients,
}

/// Spaces out the calls of the whole fleet to keep within an upstream's `rate`.
struct Schedule {
    rate: Rate,
    /// What the fleet knows this upstream's budget by.
    name: String,
    limits: Limits,
    /// This instance's latest calls, newest first. Without Redis the rate is applied to these alone.
    own_calls: Mutex<VecDeque<Moment>>,
}

impl Limiter {
    pub(super) fn new(settings: &UpstreamSettings, engine: &Engine) -> Self {
        let limits = engine.fleet.limits.clone();
        // The part that is left for others is small, since all may seem one client behind a load balancer.
        // Of four places or fewer, even one would be too large a part.
        let shared =
            |capacity: usize| Places::new(capacity, if capacity > 4 { (capacity / 16).max(1) } else { 0 });
        let name = format!("{} {}", settings.name, settings.urls[0]);
        Self {
            places: shared(settings.max_concurrency),
            queue: Gauge::default(),
            slow_clients: SlowClients::new(shared(settings.max_slow_clients), engine.memory.clone()),
            max_queue: settings.max_queue,
            queue_timeout: settings.queue_timeout,
            schedule: settings.rate.map(|rate| Schedule { rate, name, limits, own_calls: Mutex::default() }),
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.places.taken()
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.get()
    }

    pub(super) fn try_reserve(&self, client: IpAddr) -> Option<Permit> {
        self.places.try_take(client).map(Permit::from)
    }

    pub(super) async fn reserve(&self, client: IpAddr) -> Result<Permit, Failure> {
        match self.try_reserve(client) {
            Some(permit) => Ok(permit),
            // Boxed, so that calls which find a free place do not carry the room for a timer.
            None => Box::pin(self.queue_for_place(client)).await.ok_or_else(|| overloaded(Duration::ZERO)),
        }
    }

    /// Resolves when a call may be sent under both limits.
    pub(super) async fn admit(&self, turn: Turn, client: IpAddr) -> Result<Permit, Failure> {
        // The place comes first, so that a call leaves at the time that the schedule booked for it.
        let began = self.schedule.as_ref().map(|schedule| (schedule, Moment::now()));
        let (permit, longest_wait) = match turn {
            Turn::Queue | Turn::QueueUnless(_) => (self.reserve(client).await?, self.queue_timeout),
            Turn::FailFast => {
                (self.try_reserve(client).ok_or_else(|| overloaded(Duration::ZERO))?, Duration::ZERO)
            }
            Turn::Reserved(permit) => (permit, self.queue_timeout),
        };
        if let Some((schedule, began)) = began {
            Box::pin(self.queue_for_rate(schedule, longest_wait.saturating_sub(began.elapsed()))).await?;
        }
        Ok(permit)
    }

    async fn queue_for_place(&self, client: IpAddr) -> Option<Permit> {
        let displacing = || self.places.displace_for(client).then(|| self.queue.enter());
        let _queued = self.queue.enter_below(self.max_queue).or_else(displacing)?;
        let place = tokio::time::timeout(self.queue_timeout, self.places.take(client)).await;
        Some(place.ok()??.into())
    }

    async fn queue_for_rate(&self, schedule: &Schedule, longest_wait: Duration) -> Result<(), Failure> {
        let queued = (!longest_wait.is_zero()).then(|| self.queue.enter_below(self.max_queue)).flatten();
        let longest_wait = if queued.is_some() { longest_wait } else { Duration::ZERO };
        let wait = schedule.book(longest_wait).await;
        if wait > longest_wait {
            return Err(overloaded(wait));
        }
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }
}

impl Schedule {
    /// Returns how long the next call must wait, and books it unless that is over `longest_wait`.
    async fn book(&self, longest_wait: Duration) -> Duration {
        let Rate { count, period } = self.rate;
        let fleet_wait = self.limits.book_call(&self.name, self.rate, longest_wait).await;
        let (now, mut calls) = (Moment::now(), self.own_calls.lock());
        let own_wait = calls.get(count as usize - 1).map_or(Duration::ZERO, |&at| (at + period).since(now));
        let wait = fleet_wait.unwrap_or(own_wait);
        if wait <= longest_wait {
            calls.truncate(count as usize - 1);
            calls.push_front(now + wait);
        }
        wait
    }
}

pub(super) fn overloaded(wait: Duration) -> Failure {
    Failure::retry_after(Reason::Overloaded, wait.max(Duration::from_secs(1)))
}
