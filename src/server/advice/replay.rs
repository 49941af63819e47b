//! What each `refresh` would have done: a route's requests, run through a model of the cache.

use std::time::Duration;

use super::report::Point;
use super::sample::{Sample, grouped};
use crate::clock::Moment;

/// The values of `refresh` that are tried, in seconds.
const CANDIDATES: [f64; 24] = [
    0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0, 10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 120.0,
    180.0, 300.0, 600.0, 1200.0, 1800.0,
];

/// The requests for each entry, in order.
pub(super) struct Replay<'s, 'a>(Vec<Vec<&'s Sample<'a>>>);

/// An entry in the model.
#[derive(Clone, Copy)]
struct Stored {
    answer: u64,
    /// When its fetch ends. Until then other requests get the stale entry, or wait if there is none.
    ready: Moment,
    stale_answer: Option<u64>,
}

impl<'s, 'a> Replay<'s, 'a> {
    pub(super) fn new(samples: &'s [Sample<'a>]) -> Self {
        Self(grouped(samples, Sample::key))
    }

    /// How many requests were for an entry that had been asked for before.
    pub(super) fn repeats(&self) -> usize {
        self.0.iter().map(|requests| requests.len() - 1).sum()
    }

    /// A point for each candidate up to `longest`.
    pub(super) fn curve(&self, longest: Duration) -> Vec<Point> {
        let tested = CANDIDATES.into_iter().filter(|&seconds| seconds <= longest.as_secs_f64());
        tested.map(|seconds| self.point(seconds)).collect()
    }

    fn point(&self, refresh_seconds: f64) -> Point {
        let refresh = Duration::from_secs_f64(refresh_seconds);
        let (mut all, mut hits, mut wrong, mut saved_seconds) = (0.0, 0.0, 0.0, 0.0);
        for requests in &self.0 {
            let mut entry: Option<Stored> = None;
            for &&Sample { seen, answer, weight, .. } in requests {
                let weight = f64::from(weight);
                all += weight;
                if let Some(hit) = entry.filter(|entry| seen.at < entry.ready + refresh) {
                    let served = hit.stale_answer.filter(|_| seen.at < hit.ready).unwrap_or(hit.answer);
                    hits += weight;
                    wrong += if served == answer { 0.0 } else { weight };
                    saved_seconds += seen.cost.as_secs_f64() * weight;
                } else {
                    let stale_answer = entry.map(|stale| stale.answer);
                    let fetched = Stored { answer, ready: seen.at + seen.cost, stale_answer };
                    entry = seen.unstorable.is_none().then_some(fetched);
                }
            }
        }
        Point { refresh_seconds, hit_ratio: hits / all, wrong: wrong / all, saved_seconds }
    }
}
