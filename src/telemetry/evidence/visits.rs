//! A sample of recent requests and origin calls, and the totals by URL, parameter and header that `top` shows.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::field::{ALLOCATION, Field, hash};
use crate::clock::Moment;
use crate::policy::key::is_keyed;
use crate::route::Route;

/// Each thread records this many events a second for certain, and an ever smaller share of the rest.
const CERTAIN_EACH_SECOND: u32 = 128;
/// Longer paths are cut to this many bytes.
const LONGEST_PATH: usize = 256;

/// How many events the one at `now` stands for, or `None` if it is left out. An event is taken with
/// the inverse of that as its chance, so totals are unbiased at any rate.
pub(super) fn draw(now: Moment) -> Option<u32> {
    thread_local!(static COUNTED: Cell<(i64, u32)> = const { Cell::new((0, 0)) });
    let ((counted_in, count), second) = (COUNTED.get(), now.0 / 1_000_000);
    let count = if counted_in >= second { count.saturating_add(1) } else { 0 };
    COUNTED.set((second.max(counted_in), count));
    let weight = 1 + count / CERTAIN_EACH_SECOND;
    // A keyed hash is as good as a random number here, and costs a hit less.
    (weight == 1 || hash((now.0, count)).is_multiple_of(weight.into())).then_some(weight)
}

pub(super) enum Event {
    Request { route: Arc<Route>, parameters: Box<[Field]>, headers: Box<[Field]> },
    OriginCall { took: Duration },
}

pub(super) struct Visit {
    at: Moment,
    path: Box<str>,
    weight: u32,
    event: Event,
}

impl Visit {
    pub(super) fn new(at: Moment, path: &str, weight: u32, event: Event) -> Self {
        Self { at, path: path[..path.floor_char_boundary(LONGEST_PATH)].into(), weight, event }
    }

    fn bytes(&self) -> usize {
        let fields = match &self.event {
            Event::Request { parameters, headers, .. } => Field::weigh(parameters) + Field::weigh(headers),
            Event::OriginCall { .. } => 0,
        };
        size_of::<Self>() + 4 * ALLOCATION + self.path.len() + fields
    }
}

/// The newest visits that fit in a number of bytes.
pub(super) struct Visits {
    queue: VecDeque<Arc<Visit>>,
    capacity: usize,
    bytes: usize,
}

impl Visits {
    pub(super) fn new(capacity: usize) -> Self {
        Self { queue: VecDeque::new(), capacity, bytes: 0 }
    }

    pub(super) fn add(&mut self, visit: Visit) {
        self.bytes += visit.bytes();
        self.queue.push_back(Arc::new(visit));
        while self.bytes > self.capacity
            && let Some(oldest) = self.queue.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
    }

    pub(super) fn snapshot(&self) -> Vec<Arc<Visit>> {
        self.queue.iter().cloned().collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Top {
    /// How far back the recording goes.
    pub(crate) seconds: f64,
    /// Some requests were left out, so costs are estimates and there may be more distinct values.
    pub(crate) sampled: bool,
    /// Costliest first.
    pub(crate) urls: Vec<UrlCost>,
    /// Most distinct values first. Those that the route's key ignores are left out.
    pub(crate) parameters: Vec<Spread>,
    /// The same for the request headers that are in the key although the route does not list them.
    pub(crate) headers: Vec<Spread>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UrlCost {
    pub(crate) path: String,
    pub(crate) requests: u64,
    pub(crate) origin_calls: u64,
    pub(crate) origin_seconds: f64,
}

/// How many values a query parameter or a header has had on a route.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spread {
    pub(crate) route: String,
    pub(crate) name: String,
    pub(crate) distinct: usize,
}

impl Top {
    /// The first `limit` of each list.
    pub(super) fn of(visits: &[Arc<Visit>], limit: usize, now: Moment) -> Self {
        let mut costs = HashMap::<&str, UrlCost>::new();
        let (mut of_parameters, mut of_headers) = (Values::default(), Values::default());
        for Visit { path, weight, event, .. } in visits.iter().map(Arc::as_ref) {
            let cost =
                costs.entry(path).or_insert_with(|| UrlCost { path: path.to_string(), ..UrlCost::default() });
            match event {
                Event::Request { route, parameters, headers } => {
                    cost.requests += u64::from(*weight);
                    of_parameters.add(
                        route,
                        parameters.iter().filter(|field| is_keyed(&route.rules.key, &field.name)),
                    );
                    of_headers.add(route, headers.iter().filter(|field| !field.name.is_empty()));
                }
                Event::OriginCall { took } => {
                    cost.origin_calls += u64::from(*weight);
                    cost.origin_seconds += took.as_secs_f64() * f64::from(*weight);
                }
            }
        }
        let mut urls: Vec<_> = costs.into_values().collect();
        urls.sort_by(|a, b| b.origin_seconds.total_cmp(&a.origin_seconds).then(b.requests.cmp(&a.requests)));
        urls.truncate(limit);
        let seconds = visits.first().map_or(0.0, |oldest| now.since(oldest.at).as_secs_f64());
        let sampled = visits.iter().any(|visit| visit.weight > 1);
        Self {
            seconds,
            sampled,
            urls,
            parameters: of_parameters.widest(limit),
            headers: of_headers.widest(limit),
        }
    }
}

/// The hashes of the values of each route's fields, by route and name.
#[derive(Default)]
struct Values<'a>(HashMap<(&'a str, &'a str), HashSet<u64>>);

impl<'a> Values<'a> {
    fn add(&mut self, route: &'a Route, fields: impl Iterator<Item = &'a Field>) {
        for Field { name, value } in fields {
            self.0.entry((&route.name, name)).or_default().insert(*value);
        }
    }

    fn widest(self, limit: usize) -> Vec<Spread> {
        let mut counts: Vec<_> = self.0.into_iter().map(|(key, values)| (values.len(), key)).collect();
        counts.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.cmp(&b.1)));
        let spread = |(distinct, (route, name)): (usize, (&str, &str))| Spread {
            route: route.into(),
            name: name.into(),
            distinct,
        };
        counts.into_iter().take(limit).map(spread).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_thinned_to_a_few_events_that_still_add_up_to_it() {
        let seconds = (1..=20).flat_map(|second| std::iter::repeat_n(Moment(second * 1_000_000), 20_000));
        let weights: Vec<_> = seconds.filter_map(draw).collect();
        assert!(weights.len() < 20_000);
        assert!((360_000..440_000).contains(&weights.iter().sum::<u32>()));
    }

    #[test]
    fn the_oldest_visits_make_room_for_new_ones() {
        let mut visits = Visits::new(4096);
        for second in 1..=1000 {
            let call = Event::OriginCall { took: Duration::from_secs(1) };
            visits.add(Visit::new(Moment(second * 1_000_000), "/a", 1, call));
        }
        let top = Top::of(&visits.snapshot(), 10, Moment(1_000_000_000));
        assert!((10.0..50.0).contains(&top.seconds), "{}", top.seconds);
    }

    #[test]
    fn figures_are_marked_once_a_visit_stands_for_others() {
        let visit = |weight| {
            Arc::new(Visit::new(Moment(0), "/a", weight, Event::OriginCall { took: Duration::ZERO }))
        };
        assert!(!Top::of(&[visit(1)], 10, Moment(0)).sampled);
        assert!(Top::of(&[visit(1), visit(2)], 10, Moment(0)).sampled);
    }
}
