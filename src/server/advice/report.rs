//! The advice as data: what `GET /advice` sends, and what the table and the TOML are written from.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Advice {
    /// The share of wrong answers that was allowed.
    pub(crate) wrong: f64,
    pub(crate) requests: u64,
    pub(crate) watched_seconds: f64,
    pub(crate) toml: String,
    /// Busiest first.
    pub(crate) routes: Vec<RouteAdvice>,
}

impl Advice {
    /// How `toml` starts.
    pub(super) const OPENING: &str = "# Advised from";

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
    /// What to do about answers that cannot be stored.
    pub(crate) obstacle: Option<String>,
    /// This and the next three are those of the advised point of the curve, if there is one.
    pub(crate) refresh_seconds: Option<f64>,
    pub(crate) hit_ratio: Option<f64>,
    pub(crate) wrong: Option<f64>,
    pub(crate) saved_seconds: Option<f64>,
    /// What would be advised for a page that differs every time, if the times that it prints did not count.
    pub(crate) without_timings: Option<Point>,
    pub(crate) shared_by: SharedBy,
    pub(crate) ignore_query: Vec<String>,
    pub(crate) ignore_headers: Vec<String>,
    pub(crate) volatile: Vec<String>,
    /// Empty if the default list is enough.
    #[serde(skip)]
    pub(super) credential_headers: Vec<String>,
    /// What the route's key has now. The TOML repeats these, since dropping them would widen sharing.
    #[serde(skip)]
    pub(super) key_headers: Vec<String>,
    #[serde(skip)]
    pub(super) key_cookies: Vec<String>,
    #[serde(skip)]
    pub(super) only_query: Option<Vec<String>>,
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

    pub(crate) fn name(&self) -> String {
        [self.host.as_deref().unwrap_or_default(), &self.path].concat()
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

/// Who got the same answers.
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
