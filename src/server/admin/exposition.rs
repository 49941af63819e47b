//! `/metrics`: each Prometheus metric, declared once.

#![expect(clippy::cast_precision_loss, reason = "Prometheus has only floats")]

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use http::{StatusCode, header};
use prometheus::TextEncoder;
use prometheus::proto::MetricType::{COUNTER, GAUGE, HISTOGRAM};
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use super::instance::Instance;
use super::reply::Refusal;
use super::stats::{Stats, render};
use crate::proxy::postgres::PostgresHealth;
use crate::telemetry::metrics::RouteTotals;

pub(super) async fn metrics(State(instance): State<Arc<Instance>>) -> Result<impl IntoResponse, Refusal> {
    let text = render(instance, write).await?;
    let text = text.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

fn write(stats: &Stats) -> prometheus::Result<String> {
    let mut page = Page::default();
    page.instance(stats);
    page.postgres(&stats.postgres);
    page.routes(stats);
    page.comparisons(stats);
    page.trust(stats);
    page.upstreams(stats);
    TextEncoder.encode_to_string(&page.0)
}

#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn instance(&mut self, stats: &Stats) {
        let Stats { memory, redis, purge_log: log, .. } = stats;
        self.add(GAUGE, "build_info", "Always 1.", [sample(&[("version", stats.version)], 1.0)]);
        self.add(
            GAUGE,
            "config_info",
            "Always 1. Every instance should have the same hash.",
            [sample(&[("hash", &stats.config)], 1.0)],
        );
        for (kind, name, help, value) in [
            (GAUGE, "uptime_seconds", "Time since the instance started.", stats.uptime_seconds),
            (GAUGE, "reload_failed", "1 if the last reload was refused.", stats.reload_failed.into()),
            (GAUGE, "connections", "Client connections that are open.", stats.connections as f64),
            (GAUGE, "waiters", "Requests waiting for another's fill.", stats.waiters as f64),
            (GAUGE, "fills", "Fetches in flight that may be stored.", stats.fills as f64),
            (GAUGE, "memory_entries", "Entries in memory.", memory.entries as f64),
            (GAUGE, "memory_bytes", "The size of the entries in memory.", memory.bytes as f64),
            (
                GAUGE,
                "memory_capacity_bytes",
                "The most that the entries in memory may take.",
                memory.capacity as f64,
            ),
            (
                COUNTER,
                "redis_outages_total",
                "Times that Redis has stalled or gone away.",
                redis.outages as f64,
            ),
            (COUNTER, "purges_total", "Purges made here, by the API or by writes.", stats.purges as f64),
            (
                GAUGE,
                "purge_log_markers",
                "Purges in this instance's copy of the purge log.",
                log.markers as f64,
            ),
            (GAUGE, "purge_log_queued", "Markers that Redis has yet to hear of.", log.queued as f64),
            (
                COUNTER,
                "purge_log_cut_short_total",
                "Entries lost to the log's trimming.",
                log.cut_short as f64,
            ),
            (
                COUNTER,
                "purges_unacknowledged_total",
                "Purges that waited out a silent instance.",
                log.unacknowledged as f64,
            ),
        ] {
            self.add(kind, name, help, [sample(&[], value)]);
        }
        let states = ["off", "up", "full", "stalled", "away"]
            .map(|state| sample(&[("state", state)], (state == redis.state).into()));
        self.add(GAUGE, "redis_state", "1 for the state that Redis is in.", states);
        let jwks = stats.jwks_loaded.map(|loaded| sample(&[], loaded.into()));
        self.add(GAUGE, "jwks_loaded", "0 if the last reading of the JWKS failed or gave no key.", jwks);
    }

    fn postgres(&mut self, health: &PostgresHealth) {
        let states =
            PostgresHealth::STATES.map(|state| sample(&[("state", state)], (state == health.state).into()));
        self.add(GAUGE, "postgres_state", "1 for the state that PostgreSQL is in.", states);
        let lag = [sample(&[], health.lag_seconds)];
        self.add(GAUGE, "postgres_lag_seconds", "How long changes in PostgreSQL wait for their purges.", lag);
    }

    fn routes(&mut self, stats: &Stats) {
        let each = |value: fn(&RouteTotals) -> f64| {
            stats.routes.iter().map(move |r| sample(&[("route", &r.route)], value(r)))
        };
        let outcomes = stats.routes.iter().flat_map(|r| {
            r.outcomes
                .iter()
                .map(|(outcome, &count)| sample(&[("route", &r.route), ("outcome", outcome)], count as f64))
        });
        let reasons = stats.routes.iter().flat_map(|r| {
            r.reasons
                .iter()
                .map(|total| sample(&[("route", &r.route), ("reason", total.reason)], total.count as f64))
        });
        let statuses = stats.routes.iter().flat_map(|r| {
            // A zero lets an alert see the first failure as an increase. The other classes need none.
            let listed = r
                .origin_statuses
                .iter()
                .filter(|&(&class, &count)| count > 0 || matches!(class, "5xx" | "none"));
            listed.map(|(class, &count)| sample(&[("route", &r.route), ("class", class)], count as f64))
        });
        let latencies = stats.routes.iter().map(|route| latency(route, &stats.latency_buckets));
        let blooms = stats.blooms.iter().map(|(route, &loaded)| sample(&[("route", route)], loaded.into()));
        self.add(GAUGE, "bloom_loaded", "0 while every id gets through.", blooms);
        self.add(COUNTER, "requests_total", "Requests, by what became of them.", outcomes);
        self.add(COUNTER, "uncached_total", "Requests that were not cached, by why.", reasons);
        self.add(
            COUNTER,
            "origin_responses_total",
            "Calls to the origin, by the class of their status.",
            statuses,
        );
        self.add(HISTOGRAM, "request_duration_seconds", "Time to the head of the response.", latencies);
        self.add(
            COUNTER,
            "origin_calls_total",
            "Requests sent to the origin.",
            each(|r| r.origin_calls as f64),
        );
        self.add(
            COUNTER,
            "origin_seconds_total",
            "Time spent waiting for the origin.",
            each(|r| r.origin_seconds),
        );
        self.add(
            COUNTER,
            "saved_seconds_total",
            "Time that the origin would have taken for hits.",
            each(|r| r.saved_seconds),
        );
    }

    fn comparisons(&mut self, Stats { routes, .. }: &Stats) {
        let refreshes = routes.iter().flat_map(|r| {
            [("false", r.refreshes.same), ("true", r.refreshes.different)]
                .map(|(changed, count)| sample(&[("route", &r.route), ("changed", changed)], count as f64))
        });
        let verified = routes.iter().flat_map(|r| {
            [("same", r.verified.same), ("different", r.verified.different), ("denied", r.verified.denied)]
                .map(|(result, count)| sample(&[("route", &r.route), ("result", result)], count as f64))
        });
        self.add(COUNTER, "refreshes_total", "Refreshes, by whether the response had changed.", refreshes);
        self.add(COUNTER, "verified_total", "Hits that were compared with the origin's response.", verified);
    }

    fn trust(&mut self, Stats { routes, unheard, .. }: &Stats) {
        let limited = routes.iter().flat_map(|r| {
            r.limited
                .iter()
                .map(|(doubt, &count)| sample(&[("route", &r.route), ("doubt", doubt)], count as f64))
        });
        let unheard =
            unheard.iter().map(|(source, &is_unheard)| sample(&[("source", source)], is_unheard.into()));
        self.add(COUNTER, "limited_entries_total", "Entries stored as fresh for less than refresh.", limited);
        self.add(GAUGE, "purges_unheard", "1 while purges from this source cannot be heard.", unheard);
    }

    fn upstreams(&mut self, Stats { upstreams, .. }: &Stats) {
        let in_flight = upstreams.iter().map(|u| sample(&[("upstream", &u.name)], u.in_flight as f64));
        let queued = upstreams.iter().map(|u| sample(&[("upstream", &u.name)], u.queued as f64));
        let slow = upstreams.iter().map(|u| sample(&[("upstream", &u.name)], u.slow_clients as f64));
        let breakers = upstreams.iter().flat_map(|u| {
            u.replicas
                .iter()
                .map(|r| sample(&[("upstream", &u.name), ("replica", &r.url)], (r.breaker == "open").into()))
        });
        self.add(GAUGE, "upstream_in_flight", "Calls that count towards max_concurrency.", in_flight);
        self.add(GAUGE, "upstream_queued", "Calls that are waiting their turn.", queued);
        self.add(GAUGE, "upstream_slow_clients", "Calls that count towards max_slow_clients.", slow);
        self.add(GAUGE, "breaker_open", "1 while calls to a replica are held back.", breakers);
    }

    fn add(&mut self, kind: MetricType, name: &str, help: &str, samples: impl IntoIterator<Item = Metric>) {
        let mut family = MetricFamily::default();
        family.set_name(format!("herdless_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(samples.into_iter().collect());
        // The encoder refuses a family with no samples.
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

/// Fit for a counter or a gauge: the encoder reads the one that its family is.
fn sample(labels: &[(&str, &str)], value: f64) -> Metric {
    let label = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let (mut metric, mut counter, mut gauge) = (Metric::default(), Counter::default(), Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    metric.set_label(labels.iter().map(label).collect());
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

fn latency(route: &RouteTotals, bounds: &[f64]) -> Metric {
    let buckets = bounds.iter().zip(&route.latency.counts).scan(0, |below, (&bound, count)| {
        *below += count;
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(*below);
        Some(bucket)
    });
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(route.latency.counts.iter().sum());
    histogram.set_sample_sum(route.latency.seconds);
    let mut metric = sample(&[("route", &route.route)], 0.0);
    metric.set_histogram(histogram);
    metric
}
