//! `/history`: the last 15 minutes of traffic, for the dashboard's plots.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{RawQuery, State};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::reply::Refusal;
use crate::cache::Engine;
use crate::telemetry::metrics::Traffic;

const LONGEST_SPAN: usize = 900;
const MOST_POINTS: usize = 300;

/// The instance's totals, once a second.
#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<(Instant, Traffic)>,
    /// How many samples have been dropped for their age.
    dropped: usize,
}

#[derive(Serialize)]
pub(super) struct Points {
    /// Oldest first.
    points: Vec<Point>,
}

/// The traffic in the seconds before a moment. Counts are per second, and latencies in seconds.
#[derive(Serialize)]
struct Point {
    seconds_ago: f64,
    requests: f64,
    origin_calls: f64,
    hit_ratio: Option<f64>,
    p50: Option<f64>,
    p99: Option<f64>,
}

pub(super) async fn history(
    State(history): State<Arc<Mutex<History>>>,
    RawQuery(query): RawQuery,
) -> Result<Json<Points>, Refusal> {
    let span = query.map_or(Some(LONGEST_SPAN), |query| query.strip_prefix("seconds=")?.parse().ok());
    let span = span
        .filter(|span| (1..=LONGEST_SPAN).contains(span))
        .ok_or_else(|| Refusal::bad(format!("this takes only `seconds`, from 1 to {LONGEST_SPAN}")))?;
    Ok(Json(Points { points: history.lock().points(span, Instant::now()) }))
}

impl History {
    /// Samples until the engine stops.
    pub(super) fn start(engine: &Arc<Engine>) -> Arc<Mutex<Self>> {
        let history = Arc::new(Mutex::new(Self::default()));
        let (sampled, recorded) = (engine.clone(), history.clone());
        engine.tasks.spawn_service(async move {
            let mut ticks = interval_at(Instant::now(), Duration::from_secs(1));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            // Starting from zero keeps the requests that come before this task first runs.
            let mut traffic = Traffic::default();
            ticks.tick().await;
            loop {
                recorded.lock().push(Instant::now(), traffic);
                ticks.tick().await;
                traffic = sampled.metrics.traffic();
            }
        });
        history
    }

    fn push(&mut self, now: Instant, traffic: Traffic) {
        if self.samples.len() >= LONGEST_SPAN + smoothing(LONGEST_SPAN) {
            self.samples.pop_front();
            self.dropped += 1;
        }
        self.samples.push_back((now, traffic));
    }

    /// The points of the last `span` seconds.
    fn points(&self, span: usize, now: Instant) -> Vec<Point> {
        let first = self.samples.len().saturating_sub(span).max(1);
        // Samples are picked by their number since the start, so that each poll gets the same ones.
        (first..self.samples.len())
            .filter(|i| (self.dropped + i).is_multiple_of(span.div_ceil(MOST_POINTS)))
            .map(|i| Point::between(&self.samples[i.saturating_sub(smoothing(span))], &self.samples[i], now))
            .collect()
    }
}

/// Over how many seconds a point is averaged: more of them when more time is shown.
fn smoothing(span: usize) -> usize {
    (span / 30).max(3)
}

impl Point {
    #[expect(clippy::cast_precision_loss, reason = "a few seconds' counts are small")]
    fn between((start, from): &(Instant, Traffic), (end, to): &(Instant, Traffic), now: Instant) -> Self {
        let (seconds, requests) = ((*end - *start).as_secs_f64(), (to.requests - from.requests) as f64);
        let latency = to.latency.since(&from.latency);
        Self {
            seconds_ago: (now - *end).as_secs_f64(),
            requests: requests / seconds,
            origin_calls: (to.origin_calls - from.origin_calls) as f64 / seconds,
            hit_ratio: (requests > 0.0).then(|| (to.hits - from.hits) as f64 / requests),
            p50: latency.percentile(50),
            p99: latency.percentile(99),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_traffic_leaves_its_last_15_minutes() {
        let (mut history, start) = (History::default(), Instant::now());
        for second in 0..=3600 {
            let traffic = Traffic { requests: 4 * second, hits: 3 * second, ..Traffic::default() };
            history.push(start + Duration::from_secs(second), traffic);
        }

        let points = history.points(900, start + Duration::from_hours(1));

        assert_eq!((history.samples.len(), points.len()), (930, 300));
        for (point, seconds_ago) in [(&points[0], 897.0), (&points[299], 0.0)] {
            assert_eq!((point.seconds_ago, point.requests, point.hit_ratio), (seconds_ago, 4.0, Some(0.75)));
        }
    }
}
