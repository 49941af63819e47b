//! What each `refresh` would have done: a route's requests, run through a model of the cache.

use std::time::Duration;

use super::purges::Forecast;
use super::report::Point;
use super::sample::{Sample, grouped};
use crate::clock::Moment;
use crate::policy::rules::Rules;

/// The values of `refresh` that are tried, in seconds.
const CANDIDATES: [f64; 24] = [
    0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0, 10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 120.0,
    180.0, 300.0, 600.0, 1200.0, 1800.0,
];

pub(super) struct Replay<'s, 'a> {
    /// The requests for each entry, in order.
    entries: Vec<Vec<&'s Sample<'a>>>,
    settle: Duration,
    /// Whether requests with credentials go past the cache.
    bypasses_users: bool,
    /// Whether the route has `freshness = "force"`.
    forces: bool,
}

/// An entry in the model.
#[derive(Clone, Copy)]
struct Stored {
    answer: u64,
    /// When its fetch ends. Until then other requests get the stale entry, or wait if there is none.
    ready: Moment,
    fresh_until: Moment,
    stale_answer: Option<u64>,
    /// The write route whose purge in doubt led to this fetch, if `settle` then cut its freshness short.
    settles_for: Option<usize>,
    forecast: Forecast,
}

/// What became of one request.
#[derive(Clone, Copy)]
enum Served {
    Hit {
        is_wrong: bool,
    },
    Miss,
    /// It would have been a hit, but for a purge that this write route keeps out of doubt.
    Doubted(usize),
}

impl<'s, 'a> Replay<'s, 'a> {
    pub(super) fn new(samples: &'s [Sample<'a>], rules: &Rules, bypasses_users: bool, forces: bool) -> Self {
        Self {
            entries: grouped(samples, |sample| sample.entry(rules)),
            settle: rules.settle,
            bypasses_users,
            forces,
        }
    }

    /// How many requests were for an entry that had been asked for before.
    pub(super) fn repeats(&self) -> usize {
        self.entries.iter().map(|requests| requests.len() - 1).sum()
    }

    /// A point for each candidate up to `longest`.
    pub(super) fn curve(&self, longest: Duration) -> Vec<Point> {
        let tested = CANDIDATES.into_iter().filter(|&seconds| seconds <= longest.as_secs_f64());
        tested.map(|seconds| self.point(seconds)).collect()
    }

    /// Adds to each write route's count of the hits that its purges out of doubt have cost.
    pub(super) fn add_losses_to_doubt(&self, refresh_seconds: f64, losses: &mut [f64]) {
        self.run(refresh_seconds, |sample, served| {
            if let Served::Doubted(writer) = served {
                losses[writer] += f64::from(sample.weight);
            }
        });
    }

    fn point(&self, refresh_seconds: f64) -> Point {
        let (mut all, mut hits, mut wrong, mut saved_seconds) = (0.0, 0.0, 0.0, 0.0);
        self.run(refresh_seconds, |sample, served| {
            let weight = f64::from(sample.weight);
            all += weight;
            if let Served::Hit { is_wrong } = served {
                hits += weight;
                wrong += if is_wrong { weight } else { 0.0 };
                saved_seconds += sample.seen.cost.as_secs_f64() * weight;
            }
        });
        Point { refresh_seconds, hit_ratio: hits / all, wrong: wrong / all, saved_seconds }
    }

    fn run(&self, refresh_seconds: f64, mut count: impl FnMut(&Sample, Served)) {
        let refresh = Duration::from_secs_f64(refresh_seconds);
        for requests in &self.entries {
            let mut entry: Option<Stored> = None;
            for sample in requests {
                let served = entry.map_or(Served::Miss, |entry| entry.serve(sample));
                if !matches!(served, Served::Hit { .. }) {
                    entry = self.can_store(sample).then(|| self.fetch(sample, served, entry, refresh));
                }
                count(sample, served);
            }
        }
    }

    fn can_store(&self, sample: &Sample) -> bool {
        let obstacle = if self.forces { sample.unstorable_by_force() } else { sample.seen.unstorable };
        obstacle.is_none() && !(self.bypasses_users && sample.user().is_some())
    }

    fn fetch(
        &self,
        &Sample { seen, answer, forecast, .. }: &Sample,
        served: Served,
        old: Option<Stored>,
        refresh: Duration,
    ) -> Stored {
        let ready = seen.at + seen.cost;
        // After a purge the origin may lag, unless that was the only one and its change has shown.
        let has_shown =
            |purged| old.is_some_and(|old| old.purged_at() == Some(purged) && old.answer != answer);
        let settled =
            forecast.previous.filter(|&purged| !has_shown(purged)).map(|purged| purged + self.settle);
        let fresh_until =
            settled.filter(|&at| seen.at < at).map_or(ready + refresh, |at| at.min(ready + refresh));
        let stale = old.filter(|old| old.purged_at().is_none_or(|at| seen.at < at));
        let settles_for = match served {
            Served::Doubted(writer) if fresh_until < ready + refresh => Some(writer),
            _ => None,
        };
        Stored {
            answer,
            ready,
            fresh_until,
            stale_answer: stale.map(|stale| stale.answer),
            settles_for,
            forecast,
        }
    }
}

impl Stored {
    fn purged_at(&self) -> Option<Moment> {
        self.forecast.next.map(|purge| purge.span.ended)
    }

    fn serve(&self, &Sample { seen, answer, .. }: &Sample) -> Served {
        let is_needless = answer == self.answer && self.forecast.next_needed.is_none_or(|at| seen.at < at);
        let miss =
            |writer: Option<usize>| writer.filter(|_| is_needless).map_or(Served::Miss, Served::Doubted);
        match self.forecast.next {
            _ if seen.at >= self.fresh_until => miss(self.settles_for),
            Some(purge) if purge.span.ended <= seen.at => miss(purge.writer),
            next => {
                // While a write is under way, the response from before it is as right as the one from after.
                let is_racing = next.is_some_and(|purge| purge.span.began <= seen.at + seen.cost);
                let served = self.stale_answer.filter(|_| seen.at < self.ready).unwrap_or(self.answer);
                Served::Hit { is_wrong: served != answer && !is_racing }
            }
        }
    }
}
