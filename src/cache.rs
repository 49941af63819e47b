//! The engine: finds a key's entry in memory, in Redis or at the origin, and purges.
//!
//! A request's side of this is in `lookup`, and the task that fetches for it is in `fill`. The proxy,
//! the tower layer and the value API all run on it.

mod ask;
mod buffer;
mod fetch;
mod fill;
mod inspect;
mod landing;
mod lookup;
mod respond;
mod serve;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::{Request, StatusCode};
use tokio::sync::Semaphore;

use self::ask::News;
pub(crate) use self::ask::{CacheRequest, Intent, Resolved, Served};
use self::buffer::Budget;
pub(crate) use self::inspect::Inspection;
pub(crate) use self::respond::Answer;
use crate::body::Body;
use crate::clock::Moment;
use crate::flight::Flights;
use crate::memory::Memory;
use crate::metrics::{Metrics, RouteMetrics};
use crate::origin::{Origin, OriginResponse, Turn};
use crate::policy::key::Key;
use crate::policy::marker::Marker;
use crate::policy::outcome::{Failure, Reason};
use crate::redis::{Reach, Redis, RedisSettings};
use crate::route::Route;
use crate::tasks::Tasks;

/// How many refreshes may run with no client waiting for them.
const BACKGROUND_POOL: usize = 64;
const REMEMBERED_BACKOFFS: usize = 16_384;

pub(crate) struct Engine {
    pub(crate) redis: Arc<Redis>,
    pub(crate) memory: Memory,
    pub(crate) metrics: Metrics,
    pub(crate) tasks: Tasks,
    flights: Flights<Key, News>,
    /// The status of each failed fetch, and until when its key is left alone. By hash, as keys can be long.
    backoffs: quick_cache::sync::Cache<blake3::Hash, (StatusCode, Moment)>,
    background: Arc<Semaphore>,
    buffers: Budget,
}

impl Engine {
    pub(crate) fn start(memory: u64, redis: Option<RedisSettings>) -> Arc<Self> {
        let tasks = Tasks::default();
        Arc::new(Self {
            redis: Redis::start(redis, &tasks),
            memory: Memory::new(memory),
            metrics: Metrics::default(),
            flights: Flights::new(),
            backoffs: quick_cache::sync::Cache::new(REMEMBERED_BACKOFFS),
            background: Arc::new(Semaphore::new(BACKGROUND_POOL)),
            buffers: Budget::default(),
            tasks,
        })
    }

    pub(crate) async fn purge(&self, markers: &[Marker]) -> Reach {
        self.metrics.purges.fetch_add((!markers.is_empty()).into(), Ordering::Relaxed);
        self.redis.purge(markers).await
    }

    /// What requests get while this instance knows `key` to be backing off.
    fn backoff(&self, key: &Key, now: Moment) -> Option<Failure> {
        let (status, until) = self.backoffs.get(&blake3::hash(key)).filter(|(_, until)| now < *until)?;
        Some(Failure::answered(Reason::Backoff, status, Some(until.since(now))))
    }

    fn back_off(&self, key: &Key, status: StatusCode, span: Duration) {
        self.backoffs.insert(blake3::hash(key), (status, Moment::now() + span));
    }
}

/// A route, with the origin that its entries come from.
pub(crate) struct Backend {
    pub(crate) route: Arc<Route>,
    pub(crate) origin: Arc<dyn Origin>,
    pub(crate) metrics: Arc<RouteMetrics>,
}

impl Backend {
    /// Every call to an origin goes through here, to be counted.
    pub(crate) async fn call(&self, request: Request<Body>, turn: Turn) -> Result<OriginResponse, Failure> {
        let began = Moment::now();
        let answered = self.origin.send(request, turn).await;
        self.metrics.called_origin(began, answered.as_ref().err());
        answered
    }
}
