//! `/stats`: one snapshot of the instance, which the metrics are made from too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::instance::Instance;
use super::reply::Refusal;
use crate::cache::memory::Usage;
use crate::fleet::redis::Health;
use crate::proxy::postgres::PostgresHealth;
use crate::proxy::upstream::UpstreamState;
use crate::purge::mirror::{Counts, Source};
use crate::tasks::{INSTANCE, Workers};
use crate::telemetry::metrics::{LATENCY_BUCKETS, RouteTotals, Traffic};

#[derive(Serialize)]
pub(super) struct Stats {
    pub(super) version: &'static str,
    /// The hash of the settings that a fleet should agree on.
    pub(super) config: String,
    pub(super) uptime_seconds: f64,
    pub(super) connections: usize,
    pub(super) waiters: usize,
    pub(super) fills: usize,
    pub(super) purges: u64,
    pub(super) reload_failed: bool,
    /// The routes that are in shadow mode.
    shadowed: Vec<String>,
    /// Each route that has a Bloom filter, and whether that has loaded.
    pub(super) blooms: BTreeMap<String, bool>,
    /// With a JWKS, whether its last reading succeeded and gave a key.
    pub(super) jwks_loaded: Option<bool>,
    pub(super) memory: Usage,
    pub(super) redis: Health,
    pub(super) postgres: PostgresHealth,
    pub(super) purge_log: PurgeLog,
    /// For each source of purges, whether this instance cannot hear it.
    pub(super) unheard: BTreeMap<&'static str, bool>,
    pub(super) upstreams: Vec<UpstreamState>,
    /// Upper bounds, in seconds.
    pub(super) latency_buckets: [f64; LATENCY_BUCKETS.len()],
    /// Of all routes, including those that a reload has removed.
    totals: Traffic,
    pub(super) routes: Vec<RouteTotals>,
}

#[derive(Serialize)]
pub(super) struct PurgeLog {
    pub(super) markers: usize,
    pub(super) queued: usize,
    pub(super) cut_short: u64,
    /// Purges that stopped waiting for an instance which had not acknowledged them.
    pub(super) unacknowledged: u64,
}

pub(super) async fn stats(State(instance): State<Arc<Instance>>) -> Result<Response, Refusal> {
    render(instance, |stats| Json(stats).into_response()).await
}

/// Takes a snapshot and writes it out on a thread of its own, since with many routes that would delay hits.
pub(super) async fn render<T: Send + 'static>(
    instance: Arc<Instance>,
    write: fn(&Stats) -> T,
) -> Result<T, Refusal> {
    Workers::Metrics.run(INSTANCE, move || write(&Stats::of(&instance))).await.ok_or_else(Refusal::busy)
}

impl Stats {
    fn of(instance: &Instance) -> Self {
        let site = instance.site();
        let (engine, metrics) = (&site.engine, &site.engine.metrics);
        let Counts { markers, queued, cut_short } = engine.fleet.purges.mirror().counts();
        let hearing = &engine.fleet.purges.mirror().hearing;
        Self {
            version: env!("CARGO_PKG_VERSION"),
            config: instance.proxy.config_hash(),
            uptime_seconds: instance.started.elapsed().as_secs_f64(),
            connections: (instance.connections)(),
            waiters: metrics.waiters.get(),
            fills: metrics.fills.get(),
            purges: metrics.purges.load(Ordering::Relaxed),
            reload_failed: instance.reload_failed.load(Ordering::Relaxed),
            shadowed: site
                .routes
                .all()
                .iter()
                .filter(|route| route.rules.shadow)
                .map(|route| route.name.clone())
                .collect(),
            blooms: site.blooms().collect(),
            jwks_loaded: site.sessions.as_ref().and_then(|sessions| sessions.has_current_keys()),
            memory: engine.memory.usage(),
            redis: engine.fleet.link.health(),
            postgres: PostgresHealth::of(instance.proxy.postgres.load().as_deref()),
            purge_log: PurgeLog {
                markers,
                queued,
                cut_short,
                unacknowledged: engine.fleet.purges.unacknowledged_appends(),
            },
            unheard: Source::ALL.map(|source| (source.name(), !hearing.hears(source))).into(),
            upstreams: site.upstreams.iter().map(|upstream| upstream.state()).collect(),
            latency_buckets: LATENCY_BUCKETS.map(|micros| f64::from(micros) / 1e6),
            totals: metrics.traffic(),
            routes: metrics.totals(site.route_names().into_iter()),
        }
    }
}
