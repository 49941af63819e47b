//! The advice as data: what `GET /advice` sends, and what the table and the TOML are written from.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Advice {
    /// The share of wrong responses that was allowed.
    pub(crate) wrong: f64,
    pub(crate) requests: u64,
    pub(crate) watched_seconds: f64,
    /// This and the next are shares of all reads, with the advised purges counted.
    pub(crate) predicted_hit_ratio: f64,
    pub(crate) predicted_wrong: f64,
    /// The same two if `freshness = "force"` is set wherever it is offered. `None` if it is offered nowhere.
    pub(crate) with_force: Option<Prediction>,
    /// False if some instance's writes could not be had, and so every write purges everything.
    pub(crate) has_every_write: bool,
    pub(crate) toml: String,
    /// Busiest first.
    pub(crate) routes: Vec<RouteAdvice>,
    /// Busiest first.
    pub(crate) writes: Vec<WriteAdvice>,
}

/// Shares of all reads.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Prediction {
    pub(crate) hit_ratio: f64,
    pub(crate) wrong: f64,
}

impl Prediction {
    /// If each route has the point that `point_of` gives it, and a route with none is not cached.
    pub(super) fn of(
        routes: &[RouteAdvice],
        reads: f64,
        point_of: fn(&RouteAdvice) -> Option<Point>,
    ) -> Self {
        let mut all = Self::default();
        for (route, point) in routes.iter().filter_map(|route| Some((route, point_of(route)?))) {
            let share = real(route.requests) / reads;
            all.hit_ratio += point.hit_ratio * share;
            all.wrong += point.wrong * share;
        }
        all
    }
}

impl Advice {
    /// How `toml` starts.
    pub(super) const OPENING: &str = "# Advised from";
    pub(crate) const MISSING_WRITES: &str = "Not all of the fleet's writes could be gathered, so every write purges \
        everything. Check that each instance reaches Redis, runs this version, and has a memory.record above 0.";

    /// How far the hit ratio may be off because the writes with purges in doubt were so few. Their number in
    /// a stretch of traffic varies by its square root, and this is twice that, in the hits that they cost.
    pub(crate) fn margin(&self) -> f64 {
        let variance = |write: &WriteAdvice| write.gain.powi(2) / real(write.requests.max(1));
        2.0 * self.writes.iter().map(variance).sum::<f64>().sqrt()
    }

    /// Whether a file starts as the `toml` of some advice does.
    pub(crate) fn is_config_text(file: &[u8]) -> bool {
        file.starts_with(Self::OPENING.as_bytes())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RouteAdvice {
    pub(crate) path: String,
    pub(crate) host: Option<String>,
    /// The config has this route already. Otherwise its pattern was found among the paths.
    pub(crate) is_configured: bool,
    /// An estimate, if the recording holds only a sample of the paths.
    pub(crate) requests: u64,
    pub(crate) watched_seconds: f64,
    pub(crate) verdict: Recommendation,
    /// What to do about responses that cannot be stored.
    pub(crate) obstacle: Option<String>,
    /// This and the next three are those of the advised point of the curve, if there is one.
    pub(crate) refresh_seconds: Option<f64>,
    pub(crate) hit_ratio: Option<f64>,
    pub(crate) wrong: Option<f64>,
    pub(crate) saved_seconds: Option<f64>,
    /// What would be advised for a page that differs every time, if the times that it prints did not count.
    pub(crate) without_timings: Option<Point>,
    /// What would be advised for responses that the origin forbids storing, with `freshness = "force"`.
    pub(crate) with_force: Option<Point>,
    pub(crate) shared_by: SharedBy,
    pub(crate) ignore_query: Vec<String>,
    pub(crate) ignore_headers: Vec<String>,
    pub(crate) volatile: Vec<String>,
    /// The templates that the purges of writes need.
    pub(crate) tags: Vec<String>,
    /// The placeholders of `tags` that next to every request had. One that lacks any is of a kind that was not seen.
    pub(crate) cache_requires: Vec<String>,
    pub(crate) curve: Vec<Point>,
}

impl RouteAdvice {
    /// Advises the `refresh` of this point, or with none, not to cache.
    pub(super) fn recommend(&mut self, point: Option<Point>) {
        self.verdict = if point.is_some() { Recommendation::Cache } else { Recommendation::NoGain };
        self.refresh_seconds = point.map(|point| point.refresh_seconds);
        self.hit_ratio = point.map(|point| point.hit_ratio);
        self.wrong = point.map(|point| point.wrong);
        self.saved_seconds = point.map(|point| point.saved_seconds);
    }

    pub(super) fn offer_force(&mut self, point: Option<Point>) {
        self.with_force = point;
        if point.is_some() {
            self.obstacle = Some(
                r#"the origin's Cache-Control forbids storing it, which freshness = "force" overrides"#
                    .into(),
            );
        }
    }

    /// The point that the route's settings and tags are written for.
    pub(super) fn plan(&self) -> Option<Point> {
        self.advised().or(self.with_force)
    }

    /// The point that the advice gets with none of its offers taken.
    pub(super) fn advised(&self) -> Option<Point> {
        self.curve.iter().find(|point| Some(point.refresh_seconds) == self.refresh_seconds).copied()
    }

    pub(crate) fn name(&self) -> String {
        [self.host.as_deref().unwrap_or_default(), &self.path].concat()
    }
}

/// One method of one route that writes.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WriteAdvice {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) host: Option<String>,
    pub(crate) requests: usize,
    /// It has been seen too seldom to rule out any route, so `purges` have no tags.
    pub(crate) purges_everything: bool,
    /// Those that were seen to be needed are first.
    pub(crate) purges: Vec<PurgeAdvice>,
    /// The share of all reads that would be hits if the purges in doubt were ruled out.
    pub(crate) gain: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PurgeAdvice {
    /// The route whose entries it purges.
    pub(crate) route: String,
    pub(crate) tag: Option<String>,
    /// How many changes it explains. With none, it is kept out of doubt.
    pub(crate) changes: usize,
}

impl WriteAdvice {
    pub(crate) fn route(&self) -> String {
        [self.host.as_deref().unwrap_or_default(), &self.path].concat()
    }

    pub(crate) fn doubts(&self) -> usize {
        self.purges.iter().filter(|purge| purge.changes == 0).count()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Recommendation {
    /// Too few requests, too short a time, or too few that repeat a URL.
    #[default]
    TooLittle,
    Cache,
    /// Every `refresh` that gets hits makes too many of them wrong.
    NoGain,
    Unstorable,
}

/// What one `refresh` would have done. The shares are of all the route's requests.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) refresh_seconds: f64,
    pub(crate) hit_ratio: f64,
    pub(crate) wrong: f64,
    /// The origin's time that hits would have saved while the route was watched.
    pub(crate) saved_seconds: f64,
}

/// Who got the same responses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SharedBy {
    /// No request had credentials.
    Anonymous,
    Everyone,
    User,
    #[default]
    Unknown,
    /// Users who have the same values for these claims.
    #[serde(untagged)]
    Claims(Vec<String>),
}

/// A count, for arithmetic with shares.
pub(super) fn real(count: impl TryInto<u32>) -> f64 {
    count.try_into().unwrap_or(u32::MAX).into()
}
