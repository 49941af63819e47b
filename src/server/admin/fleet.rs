//! `/fleet`: every instance's name, version, config and totals, and this instance's report of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::instance::Instance;
use crate::fleet::Roster;
use crate::telemetry::metrics::Traffic;

#[derive(Serialize, Deserialize)]
pub(crate) struct FleetReport {
    /// Redis's state, as in `/stats`. If it is off or away, only the instance that was asked is listed.
    pub(crate) redis: String,
    pub(crate) configs_differ: bool,
    pub(crate) totals: Totals,
    pub(crate) instances: Vec<InstanceReport>,
}

/// Other releases read and write these too, so a missing field is no error.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InstanceReport {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) config: String,
    /// Its config is not that of more than half of the fleet. Whoever lists the instances sets this.
    pub(crate) config_differs: bool,
    pub(crate) uptime_seconds: f64,
    pub(crate) totals: Totals,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Totals {
    pub(crate) requests: u64,
    pub(crate) hits: u64,
    pub(crate) origin_calls: u64,
    pub(crate) purges: u64,
    pub(crate) saved_seconds: f64,
}

pub(super) async fn fleet(State(instance): State<Arc<Instance>>) -> Json<FleetReport> {
    let (own, fleet) = (InstanceReport::of(&instance), instance.site().engine.fleet.clone());
    let (redis, mut instances) = match fleet.roster.exchange(&own.to_json()).await {
        Ok(reports) => (
            fleet.link.health().state,
            reports.iter().filter_map(|report| serde_json::from_str(report).ok()).collect(),
        ),
        Err(_) => (if fleet.link.is_off() { "off" } else { "away" }, vec![own]),
    };
    instances.sort_by(|a, b| a.name.cmp(&b.name));
    mark_odd_configs(&mut instances);
    Json(FleetReport {
        redis: redis.into(),
        configs_differ: instances.iter().any(|instance| instance.config_differs),
        totals: instances.iter().map(|instance| instance.totals).fold(Totals::default(), Totals::plus),
        instances,
    })
}

fn mark_odd_configs(instances: &mut [InstanceReport]) {
    let configs: Vec<_> = instances.iter().map(|instance| instance.config.clone()).collect();
    for instance in instances {
        let alike = configs.iter().filter(|&config| *config == instance.config).count();
        instance.config_differs = 2 * alike <= configs.len();
    }
}

/// Keeps this instance on the fleet's list.
pub(crate) async fn keep_reporting(instance: Arc<Instance>) {
    let fleet = instance.site().engine.fleet.clone();
    fleet.link.tried().await;
    while !fleet.link.is_off() {
        fleet.roster.report(&InstanceReport::of(&instance).to_json()).await;
        tokio::time::sleep(Roster::PERIOD).await;
    }
}

impl InstanceReport {
    fn of(instance: &Instance) -> Self {
        let site = instance.site();
        let metrics = &site.engine.metrics;
        let Traffic { requests, hits, origin_calls, saved_seconds, .. } = metrics.traffic();
        let purges = metrics.purges.load(Ordering::Relaxed);
        Self {
            name: instance.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            config: instance.proxy.config_hash(),
            config_differs: false,
            uptime_seconds: instance.started.elapsed().as_secs_f64(),
            totals: Totals { requests, hits, origin_calls, purges, saved_seconds },
        }
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Totals {
    fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests.saturating_add(other.requests),
            hits: self.hits.saturating_add(other.hits),
            origin_calls: self.origin_calls.saturating_add(other.origin_calls),
            purges: self.purges.saturating_add(other.purges),
            saved_seconds: self.saved_seconds + other.saved_seconds,
        }
    }
}
