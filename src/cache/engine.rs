//! What all requests in a process share: the two tiers, the flights, and their limits.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::backoff::Backoffs;
use super::commits::Commits;
use super::compress::Compressor;
use super::cors::CorsMemory;
use super::event::FlightEvent;
use super::loader::Landing;
use super::persisted::PersistedQueries;
use super::request::{CacheRequest, Variant};
use super::setbacks::Setbacks;
use super::trim;
use crate::cache::budget::Budget;
use crate::cache::flight::Flights;
use crate::cache::memory::Memory;
use crate::fleet::redis::RedisSettings;
use crate::fleet::{Address, Fleet, Reach};
use crate::policy::key::Key;
use crate::policy::record::entry::{Entry, Record};
use crate::purge::marker::Marker;
use crate::purge::mirror::Mirror;
use crate::tasks::Tasks;
use crate::telemetry::metrics::Metrics;

/// How many refreshes may run with no client waiting for them.
const BACKGROUND_REFRESHES: usize = 64;
/// How many hits may be under verification at once.
const VERIFICATIONS: usize = 32;
/// How often a shutdown looks whether Redis has taken the queued purges.
const FLUSH_POLL: Duration = Duration::from_millis(20);
/// How long tasks that a shutdown abandons get to release their locks and to purge for their writes.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Engine {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) metrics: Metrics,
    pub(crate) tasks: Tasks,
    pub(crate) cors: CorsMemory,
    pub(crate) commits: Commits,
    pub(super) flights: Flights<Key, FlightEvent>,
    pub(super) backoffs: Backoffs,
    pub(super) loads: Flights<Key, Landing>,
    pub(super) setbacks: Setbacks,
    pub(super) background: Arc<Semaphore>,
    pub(super) verifications: Arc<Semaphore>,
    pub(crate) buffers: Budget,
    pub(super) compressor: Compressor,
    pub(super) persisted: PersistedQueries,
}

impl Engine {
    pub(crate) fn start(memory: u64, redis: Option<RedisSettings>) -> Arc<Self> {
        let (tasks, buffers) = (Tasks::default(), Budget::default());
        let fleet = Fleet::start(redis, &tasks);
        let engine = Arc::new(Self {
            memory: Arc::new(Memory::new(memory, &buffers)),
            metrics: Metrics::default(),
            flights: Flights::new(),
            backoffs: Backoffs::new(),
            loads: Flights::new(),
            setbacks: Setbacks::new(),
            background: Arc::new(Semaphore::new(BACKGROUND_REFRESHES)),
            verifications: Arc::new(Semaphore::new(VERIFICATIONS)),
            cors: CorsMemory::new(),
            commits: Commits::default(),
            persisted: PersistedQueries::new(fleet.clone()),
            compressor: Compressor::new(&buffers),
            fleet,
            buffers,
            tasks,
        });
        engine.tasks.spawn_service(trim::run(engine.fleet.purges.clone(), engine.memory.clone()));
        engine
    }

    pub(crate) async fn purge(&self, markers: &[Marker]) -> Reach {
        self.metrics.purges.fetch_add((!markers.is_empty()).into(), Ordering::Relaxed);
        self.fleet.purges.append(markers).await
    }

    /// Waits up to `limit` for running tasks to end and for queued purges to reach Redis, and then
    /// stops everything. Returns how far this instance's purges have got.
    pub(crate) async fn shut_down(&self, limit: Duration) -> Reach {
        let is_flushed = || !self.purges().has_queued();
        let finishing = async {
            self.tasks.finished().await;
            while !is_flushed() {
                sleep(FLUSH_POLL).await;
            }
        };
        if timeout(limit, finishing).await.is_err() {
            self.tasks.abandon();
            let _ = timeout(CLEAN_UP_TIMEOUT, self.tasks.finished()).await;
        }
        let _ = timeout(CLEAN_UP_TIMEOUT, self.fleet.leave()).await;
        self.tasks.stop();
        if is_flushed() { Reach::Fleet } else { Reach::Queued }
    }

    /// This instance's copy of the purge log.
    pub(super) fn purges(&self) -> &Mirror {
        self.fleet.purges.mirror()
    }

    /// Counts the large bodies of a record that has just been read from Redis.
    pub(super) fn track(&self, mut record: Record) -> Record {
        if let Record::Entry(entry) = &mut record {
            for body in Arc::get_mut(entry).into_iter().flat_map(Entry::bodies_mut) {
                *body = self.buffers.track(std::mem::take(body));
            }
        }
        record
    }

    /// Where Redis keeps the record of a request's variant.
    pub(super) fn address(&self, request: &CacheRequest, variant: &Variant) -> Address {
        self.fleet
            .store
            .address(&request.key, Some(&*variant.key).filter(|key| key.len() > request.key.len()))
    }
}
