//! A request's way to an entry: memory, then the key's flight, whose leader reads Redis and then
//! starts a fill. This file does the reading and waiting, and [`decide`] picks each next step.

pub(super) mod decide;

use std::sync::Arc;

use tokio::sync::oneshot;

use self::decide::{Lookup, Step, newest};
use super::engine::Engine;
use super::event::{FlightEvent, Previous, Report, Resolution};
use super::fill::decide::{Fill, Role};
use super::fill::{FillTask, InRedis};
use super::request::CacheRequest;
use crate::cache::flight::{Follower, Joined, Leader};
use crate::clock::Moment;
use crate::policy::key::Key;
use crate::policy::outcome::{Reason, Tier};
use crate::telemetry::trace::Span;

impl Engine {
    /// Runs a lookup to its end.
    pub(crate) async fn resolve(self: &Arc<Self>, request: &Arc<CacheRequest>) -> Resolution {
        self.fleet.purges.until_current().await;
        let mut driver = Driver { engine: self, request, lookup: Lookup::new(request, self.purges()) };
        let mut step = Step::ReadMemory;
        loop {
            step = match step {
                Step::ReadMemory => driver.read_memory(),
                Step::Fill(_) => match self.flights.join(&driver.lookup.variant().key) {
                    Joined::Leader(leader) => driver.lead(leader).await,
                    Joined::Follower(follower) => driver.follow(follower).await,
                },
                Step::FetchAlone(reason, previous) => driver.fetch_alone(reason, previous).await,
                Step::Done(resolution) => return resolution,
            };
        }
    }
}

/// Carries out the steps of one lookup.
struct Driver<'a> {
    engine: &'a Arc<Engine>,
    request: &'a Arc<CacheRequest>,
    lookup: Lookup<'a>,
}

impl Driver<'_> {
    fn read_memory(&mut self) -> Step {
        let (engine, variant, now) = (self.engine, self.lookup.variant(), Moment::now());
        let held = engine.memory.get(&variant.key);
        // A backoff matters here only to a stale entry, and looking for one costs a hash.
        let backoff =
            held.as_ref().and_then(|_| engine.backoffs.get(self.request, variant, engine.purges(), now));
        self.lookup.on_memory(held, backoff.as_deref(), now)
    }

    /// The leader is the one request for its key, in this process, that talks to Redis.
    async fn lead(&mut self, leader: Leader<Key, FlightEvent>) -> Step {
        let (engine, variant) = (self.engine, self.lookup.variant());
        let (from_redis, in_redis) =
            match engine.fleet.locks.read_or_lock(&engine.address(self.request, variant)).await {
                Ok((_, Some(lock))) => (None, InRedis::Locked(lock)),
                Ok((stored, None)) => {
                    let record = stored.record.map(|record| engine.track(record));
                    (record.clone(), InRedis::Read(stored.id, record))
                }
                Err(_) => (None, InRedis::Unknown),
            };
        // Memory is read again, because another flight may have ended between our miss and our turn to lead.
        let (in_memory, now) = (engine.memory.get(&variant.key), Moment::now());
        let found = newest(in_memory, from_redis, |record| {
            record.is_usable(self.request.rules(), engine.purges(), now)
        });
        if let Some((record, Tier::Redis)) = &found {
            engine.memory.insert(&variant.key, record);
        }
        let found = match found {
            None if self.request.may_borrow(variant) => Box::pin(engine.borrow(self.request, variant)).await,
            found => found,
        };
        match self.lookup.on_leading(found, now) {
            (Step::Fill(previous), _) => {
                Span::of_fill().scope(Box::pin(self.fill(leader, previous, in_redis))).await
            }
            (step, event) => {
                leader.finish(event);
                step
            }
        }
    }

    /// Hands the flight over to a fill, which runs as a task so that no client's hang-up cancels it.
    async fn fill(
        &mut self,
        leader: Leader<Key, FlightEvent>,
        previous: Previous,
        in_redis: InRedis,
    ) -> Step {
        let stale = previous.stale().cloned();
        if let Some(stale) = &stale {
            leader.announce(FlightEvent::Refreshing(stale.clone()));
        }
        let (task, report) = self.task(Role::Leader, previous, Some(leader));
        let Some(stale) = stale.filter(|stale| self.lookup.refreshes_in_background(stale, Moment::now()))
        else {
            self.engine.tasks.spawn(task.lead(in_redis));
            return self.on_report(report).await;
        };
        // If too many refreshes are running, this one is left to a later request.
        if let Ok(permit) = self.engine.background.clone().try_acquire_owned() {
            self.engine.tasks.spawn(async move {
                task.lead(in_redis).await;
                drop(permit);
            });
        }
        Step::Done(Resolution::stale(stale, self.lookup.variant()))
    }

    async fn follow(&mut self, mut follower: Follower<FlightEvent>) -> Step {
        let _waiting = self.engine.metrics.waiters.enter();
        loop {
            let (event, now) = (follower.next().await.unwrap_or(FlightEvent::Abandoned), Moment::now());
            if let FlightEvent::Streaming(stream) = &event
                && self.lookup.reads_along(stream)
                && let Some(body) = stream.tap.open()
            {
                return Step::Done(Resolution::ReadAlong(stream.head.clone(), body));
            }
            if !self.lookup.keeps_waiting(&event, now) {
                return self.lookup.on_event(event, now);
            }
        }
    }

    async fn fetch_alone(&mut self, reason: Reason, previous: Previous) -> Step {
        let (task, report) = self.task(Role::Alone(reason), previous, None);
        self.engine.tasks.spawn(Span::of_fill().scope(task.fetch_alone()));
        self.on_report(report).await
    }

    fn task(
        &self,
        role: Role,
        previous: Previous,
        flight: Option<Leader<Key, FlightEvent>>,
    ) -> (Box<FillTask>, oneshot::Receiver<Report>) {
        let fill = Fill {
            request: self.request.clone(),
            variant: self.lookup.variant().clone(),
            previous,
            role,
            earlier_failure: self.lookup.earlier_failure(),
        };
        FillTask::new(self.engine.clone(), fill, flight)
    }

    async fn on_report(&mut self, report: oneshot::Receiver<Report>) -> Step {
        match report.await {
            Ok(Report::Fetched(resolution)) => Step::Done(resolution),
            Ok(Report::Event(event)) => self.lookup.on_event(event, Moment::now()),
            // The task was cancelled by a shutdown.
            Err(_) => Step::Done(Resolution::Failed(Reason::CutOff.into())),
        }
    }
}
