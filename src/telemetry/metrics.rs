//! The counters that requests move. Each thread has a stripe of its own, so hits share no cache line.

mod histogram;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;

use self::histogram::{BUCKETS, FAST_BUCKETS, bucket_of};
pub(crate) use self::histogram::{Histogram, LATENCY_BUCKETS};
use crate::clock::Moment;
use crate::policy::comparison::{Change, Verified};
use crate::policy::freshness::doubt::Doubt;
use crate::policy::outcome::{Class, Failure, Outcome, Reason};

const STRIPES: usize = 16;
/// The classes of the origin's statuses, each at its first digit. A call that got no response has none.
const STATUS_CLASSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];
/// Zeros let Prometheus see a route's first request as an increase, but take 3 KiB of `/metrics` for
/// each route. With more routes than this, a route is listed only once it has been used.
const MOST_LISTED_WHEN_IDLE: usize = 200;
/// How many routes get counters of their own, in the order of their first use. That bounds the memory
/// of the counters, the time to read them, and the number of series that Prometheus has to keep.
const MOST_COUNTED_APART: usize = 1000;
/// What the remaining routes are listed as, together.
const OTHER_ROUTES: &str = "(other routes)";
/// The least time between two warnings of one kind, so that a dead origin does not flood the log.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Metrics {
    routes: Mutex<BTreeMap<String, Arc<RouteMetrics>>>,
    used: Arc<Mutex<UsedCounters>>,
    pub(crate) waiters: Gauge,
    pub(crate) fills: Gauge,
    pub(crate) purges: AtomicU64,
}

/// The counters that are in use, each with the name that it is listed under.
#[derive(Clone, Default)]
struct UsedCounters {
    apart: BTreeMap<String, Arc<Counters>>,
    others: Option<Arc<Counters>>,
}

impl UsedCounters {
    fn all(&self) -> impl Iterator<Item = &Arc<Counters>> {
        self.apart.values().chain(&self.others)
    }

    fn add(&mut self, route: &str) -> Arc<Counters> {
        if self.apart.len() < MOST_COUNTED_APART {
            return self.apart.entry(route.into()).or_default().clone();
        }
        let others = self.others.get_or_insert_with(|| {
            tracing::warn!(
                "over {MOST_COUNTED_APART} routes are in use, so the metrics list the rest as {OTHER_ROUTES}"
            );
            Arc::default()
        });
        others.clone()
    }
}

impl Metrics {
    /// A route's counters. A name always gets the same ones, so that they survive a reload.
    pub(crate) fn route(&self, name: &str) -> Arc<RouteMetrics> {
        let fresh = || {
            Arc::new(RouteMetrics { name: name.into(), counters: OnceLock::new(), used: self.used.clone() })
        };
        self.routes.lock().entry(name.into()).or_insert_with(fresh).clone()
    }

    /// The totals of the named routes. If those are many, the ones with nothing counted are left out.
    pub(crate) fn totals<'a>(&self, names: impl ExactSizeIterator<Item = &'a str>) -> Vec<RouteTotals> {
        let lists_idle = names.len() <= MOST_LISTED_WHEN_IDLE;
        let used = self.used.lock().clone();
        let listed = names.map(|name| (name, used.apart.get(name)));
        listed
            .filter(|(_, counters)| counters.is_some() || (lists_idle && used.others.is_none()))
            .chain(used.others.iter().map(|others| (OTHER_ROUTES, Some(others))))
            .map(|(name, counters)| RouteTotals::of(name, counters.map(Arc::as_ref)))
            .collect()
    }

    pub(crate) fn all_totals(&self) -> Vec<RouteTotals> {
        let names: Vec<_> = self.routes.lock().keys().cloned().collect();
        self.totals(names.iter().map(String::as_str))
    }

    /// What every route has counted, those that a reload has dropped included, so that no sum ever falls.
    pub(crate) fn traffic(&self) -> Traffic {
        let mut traffic = Traffic::default();
        for counters in self.used.lock().all() {
            counters.add_latencies(&mut traffic.latency);
            for stripe in &counters.stripes {
                let outcomes = stripe.outcomes.each_ref().map(|count| count.load(Relaxed));
                traffic.requests += outcomes.iter().sum::<u64>();
                traffic.hits += outcomes[..Outcome::HITS.len()].iter().sum::<u64>();
                traffic.refused += outcomes[Outcome::Uncached(Reason::RateLimited).index()];
                traffic.origin_calls +=
                    stripe.origin_calls.iter().map(|calls| calls.load(Relaxed)).sum::<u64>();
                traffic.origin_seconds += seconds(stripe.origin_time.load(Relaxed));
                traffic.saved_seconds += seconds(stripe.saved.load(Relaxed));
            }
        }
        traffic
    }

    /// Marks a reload, after which the reasons counted so far may no longer apply.
    pub(crate) fn reloaded(&self) {
        for counters in self.used.lock().all() {
            for (before, count) in counters.reasons_before_reload.iter().zip(&counters.reasons) {
                before.store(count.load(Relaxed), Relaxed);
            }
        }
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Traffic {
    pub(crate) requests: u64,
    /// The requests that spared the origin.
    pub(crate) hits: u64,
    pub(crate) refused: u64,
    pub(crate) origin_calls: u64,
    pub(crate) origin_seconds: f64,
    pub(crate) saved_seconds: f64,
    #[serde(skip)]
    pub(crate) latency: Histogram,
}

/// How many of something there are now.
#[derive(Default)]
pub(crate) struct Gauge(AtomicUsize);

/// Counts towards a [`Gauge`] until it is dropped.
pub(crate) struct Counted<'a>(&'a Gauge);

impl Gauge {
    pub(crate) fn enter(&self) -> Counted<'_> {
        self.0.fetch_add(1, Relaxed);
        Counted(self)
    }

    pub(crate) fn enter_below(&self, limit: usize) -> Option<Counted<'_>> {
        self.0.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).ok()?;
        Some(Counted(self))
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

pub(crate) struct RouteMetrics {
    name: String,
    /// Made at first use, because they take over 4 KiB and many routes are never used.
    counters: OnceLock<Arc<Counters>>,
    used: Arc<Mutex<UsedCounters>>,
}

struct Counters {
    stripes: [Stripe; STRIPES],
    /// The latencies that are too slow for a stripe. Threads share these, which keeps a route small.
    latencies: [AtomicU64; BUCKETS],
    reasons: [AtomicU64; Reason::ALL.len()],
    reasons_before_reload: [AtomicU64; Reason::ALL.len()],
    /// Indexed by [`Change`].
    refreshes: [AtomicU64; 2],
    /// Indexed by [`Verified`].
    verified: [AtomicU64; 3],
    limited: [AtomicU64; Doubt::ALL.len()],
    /// Until when failures of the origin are not logged again.
    quiet_until: Mutex<Moment>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            stripes: Default::default(),
            latencies: std::array::from_fn(|_| AtomicU64::new(0)),
            reasons: std::array::from_fn(|_| AtomicU64::new(0)),
            reasons_before_reload: std::array::from_fn(|_| AtomicU64::new(0)),
            refreshes: Default::default(),
            verified: Default::default(),
            limited: Default::default(),
            quiet_until: Mutex::default(),
        }
    }
}

impl Counters {
    fn add_latencies(&self, histogram: &mut Histogram) {
        for counts in self.stripes.iter().map(|stripe| &stripe.latencies[..]).chain([&self.latencies[..]]) {
            for (sum, count) in histogram.0.iter_mut().zip(counts) {
                *sum += count.load(Relaxed);
            }
        }
    }
}

/// The counters that one thread moves. Times are in microseconds.
#[derive(Default)]
#[repr(align(64))]
struct Stripe {
    outcomes: [AtomicU64; Outcome::NAMES.len()],
    latencies: [AtomicU64; FAST_BUCKETS],
    latency: AtomicU64,
    saved: AtomicU64,
    /// Indexed as [`STATUS_CLASSES`] is.
    origin_calls: [AtomicU64; STATUS_CLASSES.len()],
    origin_time: AtomicU64,
}

impl RouteMetrics {
    fn counters(&self) -> &Counters {
        self.counters.get_or_init(|| self.used.lock().add(&self.name))
    }

    fn stripe(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        &self.counters().stripes[INDEX.with(|index| *index)]
    }

    /// `cost` is what the origin took to make the entry that was served, if one was.
    pub(crate) fn answered(&self, outcome: Outcome, took: Duration, cost: Duration) {
        let stripe = self.stripe();
        let bucket = bucket_of(micros(took));
        stripe.outcomes[outcome.index()].fetch_add(1, Relaxed);
        stripe
            .latencies
            .get(bucket)
            .unwrap_or_else(|| &self.counters().latencies[bucket])
            .fetch_add(1, Relaxed);
        stripe.latency.fetch_add(micros(took), Relaxed);
        if outcome.spared_the_origin() {
            stripe.saved.fetch_add(micros(cost), Relaxed);
        }
        if let Outcome::Uncached(reason) = outcome
            && self.counters().reasons[reason as usize].fetch_add(1, Relaxed) == 0
            && matches!(reason.class(), Class::Bypass | Class::Unstorable)
        {
            tracing::info!(route = self.name, reason = reason.name(), "not cached: {}", reason.advice());
        }
    }

    pub(crate) fn called_origin(&self, began: Moment, result: Result<StatusCode, &Failure>) {
        let failure = result.err();
        if failure.is_some_and(|failure| failure.reason.is_local()) {
            return;
        }
        let (stripe, now) = (self.stripe(), Moment::now());
        // RFC 9110 §15 has a status above 599 read as a 5xx.
        let class = result.map_or(0, |status| usize::from(status.as_u16() / 100).min(5));
        stripe.origin_calls[class].fetch_add(1, Relaxed);
        stripe.origin_time.fetch_add(micros(now.since(began)), Relaxed);
        if let Some(failure) = failure.filter(|failure| failure.reason.class() == Class::Failed) {
            let mut quiet_until = self.counters().quiet_until.lock();
            if now >= *quiet_until {
                *quiet_until = now + BETWEEN_WARNINGS;
                tracing::warn!(route = self.name, "the origin gave no response: {failure}");
            }
        }
    }

    pub(crate) fn refreshed(&self, change: Change) {
        self.counters().refreshes[change as usize].fetch_add(1, Relaxed);
    }

    /// Counts an entry that is stored with a limit on how long it is fresh.
    pub(crate) fn limited(&self, doubt: Doubt) {
        self.counters().limited[doubt as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn verified(&self, result: Verified) {
        self.counters().verified[result as usize].fetch_add(1, Relaxed);
    }
}

impl RouteTotals {
    /// `counters` is `None` for a route that has not been used.
    fn of(route: &str, counters: Option<&Counters>) -> Self {
        let sum = |counter: &dyn Fn(&Stripe) -> &AtomicU64| {
            counters.iter().flat_map(|counters| &counters.stripes).map(|s| counter(s).load(Relaxed)).sum()
        };
        let reason = |&reason: &Reason| {
            let count = counters?.reasons[reason as usize].load(Relaxed);
            let since_reload =
                count.saturating_sub(counters?.reasons_before_reload[reason as usize].load(Relaxed));
            (count > 0).then_some(ReasonTotal {
                reason: reason.name(),
                count,
                since_reload,
                advice: reason.advice(),
            })
        };
        let limited = |&doubt: &Doubt| {
            let count = counters?.limited[doubt as usize].load(Relaxed);
            (count > 0).then_some((doubt.name(), count))
        };
        let origin_statuses: BTreeMap<_, u64> = STATUS_CLASSES
            .iter()
            .enumerate()
            .map(|(i, &class)| (class, sum(&|s| &s.origin_calls[i])))
            .collect();
        let mut latencies = Histogram::default();
        if let Some(counters) = counters {
            counters.add_latencies(&mut latencies);
        }
        Self {
            route: route.into(),
            outcomes: Outcome::NAMES
                .iter()
                .enumerate()
                .map(|(i, &name)| (name, sum(&|s| &s.outcomes[i])))
                .collect(),
            reasons: Reason::ALL.iter().filter_map(reason).collect(),
            origin_calls: origin_statuses.values().sum(),
            origin_statuses,
            origin_seconds: seconds(sum(&|s| &s.origin_time)),
            saved_seconds: seconds(sum(&|s| &s.saved)),
            refreshes: counters.map(|counters| Comparisons::of(&counters.refreshes)).unwrap_or_default(),
            verified: counters.map(|counters| Verifications::of(&counters.verified)).unwrap_or_default(),
            limited: Doubt::ALL.iter().filter_map(limited).collect(),
            latency: Latency {
                counts: latencies.listed_counts(),
                seconds: seconds(sum(&|s| &s.latency)),
                p50: latencies.percentile(50),
                p99: latencies.percentile(99),
            },
        }
    }
}

fn micros(span: Duration) -> u64 {
    crate::clock::micros(span).unsigned_abs()
}

fn seconds(micros: u64) -> f64 {
    Duration::from_micros(micros).as_secs_f64()
}

#[derive(Serialize)]
pub(crate) struct RouteTotals {
    pub(crate) route: String,
    pub(crate) outcomes: BTreeMap<&'static str, u64>,
    pub(crate) reasons: Vec<ReasonTotal>,
    pub(crate) origin_calls: u64,
    /// The same calls, by the class of their status.
    pub(crate) origin_statuses: BTreeMap<&'static str, u64>,
    pub(crate) origin_seconds: f64,
    pub(crate) saved_seconds: f64,
    pub(crate) refreshes: Comparisons,
    pub(crate) verified: Verifications,
    /// Entries that were stored with a limit, by its doubt.
    pub(crate) limited: BTreeMap<&'static str, u64>,
    pub(crate) latency: Latency,
}

impl RouteTotals {
    /// How many requests had one of the named outcomes.
    pub(crate) fn count(&self, outcomes: &[&str]) -> u64 {
        outcomes.iter().filter_map(|outcome| self.outcomes.get(outcome)).sum()
    }
}

/// How often an entry was the same as a newer response from the origin, and how often it was not.
#[derive(Default, Serialize)]
pub(crate) struct Comparisons {
    pub(crate) same: u64,
    pub(crate) different: u64,
}

impl Comparisons {
    fn of(counts: &[AtomicU64; 2]) -> Self {
        let count = |change: Change| counts[change as usize].load(Relaxed);
        Self { same: count(Change::Unchanged), different: count(Change::Changed) }
    }
}

/// How many hits `verify` has found to be right, out of date, or such as the origin would refuse.
#[derive(Default, Serialize)]
pub(crate) struct Verifications {
    pub(crate) same: u64,
    pub(crate) different: u64,
    pub(crate) denied: u64,
}

impl Verifications {
    fn of(counts: &[AtomicU64; 3]) -> Self {
        let count = |result: Verified| counts[result as usize].load(Relaxed);
        Self {
            same: count(Verified::Same),
            different: count(Verified::Different),
            denied: count(Verified::Denied),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct ReasonTotal {
    pub(crate) reason: &'static str,
    pub(crate) count: u64,
    since_reload: u64,
    advice: &'static str,
}

#[derive(Serialize)]
pub(crate) struct Latency {
    /// One for each of [`LATENCY_BUCKETS`], and one for all that is slower.
    pub(crate) counts: Vec<u64>,
    pub(crate) seconds: f64,
    p50: Option<f64>,
    p99: Option<f64>,
}
