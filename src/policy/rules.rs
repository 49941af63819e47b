//! The settings that caching decisions are made by, with their defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode, header};

use super::key::claims::ClaimName;
use crate::http::json::FieldPointer;

/// As a `ttl`: the entry does not expire.
pub(crate) const NEVER: Duration = Duration::MAX;
/// The longest duration other than [`NEVER`]: ten years, which keeps sums of durations from overflowing.
pub(crate) const LONGEST: Duration = Duration::from_hours(24 * 3653);

/// The statuses that say there is no such resource. The setting `negative_ttl` is their `status_ttl`.
pub(crate) const NEGATIVE: [StatusCode; 2] = [StatusCode::NOT_FOUND, StatusCode::GONE];
const USUAL_NEGATIVE_TTL: Duration = Duration::from_mins(2);

/// The default `ignore_cookies`: those of Google Analytics and Ads, Meta's pixel and Hotjar. A wider
/// pattern such as `_ga*` would also remove an application's own `_gallery_session`.
pub(super) const ANALYTICS_COOKIES: [&str; 16] = [
    "_ga",
    "_ga_*",
    "_gac_*",
    "_gaexp",
    "_gali",
    "_gat",
    "_gat_*",
    "_gid",
    "_gcl_*",
    "_fbp",
    "_hjid",
    "_hjSession*",
    "_hjFirstSeen",
    "_hjIncludedIn*",
    "_hjAbsoluteSessionInProgress",
    "_hjTLDTest",
];

/// Who waits for the refresh of a stale entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// One caller fetches and gets the new copy. The others get the stale one at once.
    Inline,
    /// Everyone gets the stale copy at once, and it is refreshed behind them.
    Background,
    /// Everyone waits for the new copy. A stale one is never served.
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Route,
    Force,
    Origin,
}

/// What becomes of a request that has credentials, such as a cookie or `Authorization`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credentials {
    /// It is not cached.
    Bypass,
    /// Each credential has entries of its own.
    Partition,
    /// It shares everyone's entries. Only for answers that are the same for all.
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetCookie {
    Bypass,
    Strip,
    Store,
}

/// A setting with a fixed set of values, each with the word that a config file uses for it.
pub(crate) trait Choice: Copy + PartialEq + 'static {
    const WORDS: &[(&str, Self)];

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, value)| *value == self).map_or("", |(word, _)| word)
    }
}

impl Choice for Mode {
    const WORDS: &[(&str, Self)] =
        &[("inline", Self::Inline), ("background", Self::Background), ("wait", Self::Wait)];
}

impl Choice for Freshness {
    const WORDS: &[(&str, Self)] =
        &[("route", Self::Route), ("force", Self::Force), ("origin", Self::Origin)];
}

impl Choice for Credentials {
    const WORDS: &[(&str, Self)] =
        &[("bypass", Self::Bypass), ("partition", Self::Partition), ("ignore", Self::Ignore)];
}

impl Choice for SetCookie {
    const WORDS: &[(&str, Self)] =
        &[("bypass", Self::Bypass), ("strip", Self::Strip), ("store", Self::Store)];
}

/// Names, each either exact or a prefix followed by `*`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Globs(pub(crate) Vec<String>);

impl Globs {
    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|glob| match glob.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == glob.as_bytes(),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct KeyRules {
    pub(crate) ignore_query: Globs,
    /// The only parameters that are keyed. It is never set together with `ignore_query`.
    pub(crate) only_query: Option<Globs>,
    pub(crate) sort_query: bool,
    pub(crate) headers: Vec<HeaderName>,
    /// Request headers that are left out of the key although they are not known to be harmless. In lower case.
    pub(crate) ignore_headers: Globs,
    pub(crate) cookies: Vec<String>,
    /// Everyone whose session has the same values for these shares entries.
    pub(crate) claims: Vec<ClaimName>,
    /// Names in the origin's `Vary` that make no variants.
    pub(crate) ignore_vary: Vec<HeaderName>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ErrorIf {
    pub(crate) status: Vec<StatusCode>,
    /// A JSON pointer, and the value that marks an error. With no value, anything but null does.
    pub(crate) json: Option<(String, Option<serde_json::Value>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GraphQlRules {
    /// Responses are tagged by the entities in them, and mutations purge by theirs.
    pub(crate) entities: bool,
    /// The proxy knows the texts of Apollo's automatic persisted queries.
    pub(crate) apq: bool,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a setting of the same name")]
pub(crate) struct Rules {
    pub(crate) cache: bool,
    /// Requests are passed on and recorded for `advise`, whatever `cache` says.
    pub(crate) shadow: bool,
    pub(crate) ttl: Duration,
    /// With `min_refresh`, the longest that an entry can learn to be fresh for.
    pub(crate) refresh: Duration,
    /// Set if each entry learns its own `refresh`, starting from this. It is above zero and at most `refresh`.
    pub(crate) min_refresh: Option<Duration>,
    pub(crate) mode: Mode,
    pub(crate) jitter: f64,
    /// Statuses with a `ttl` of their own, from `status_ttl` and `negative_ttl`. One of zero is not stored.
    pub(crate) status_ttl: BTreeMap<StatusCode, Duration>,
    /// An entry that has been stale for longer is served only if its refresh fails.
    pub(crate) max_stale: Duration,
    /// How long after a purge the origin may still give the old content.
    pub(crate) settle: Duration,
    pub(crate) error_backoff: Duration,
    pub(crate) freshness: Freshness,
    /// `None` lets the response's `Cache-Control` decide, by RFC 9111 §3.5.
    pub(crate) credentials: Option<Credentials>,
    pub(crate) credential_headers: Vec<HeaderName>,
    /// The cookie with the session's token. It is never ignored, and is a credential unless the key has claims.
    pub(crate) session_cookie: Option<String>,
    /// The header with the session's token. If the key has claims, they stand for it.
    pub(crate) session_header: Option<HeaderName>,
    pub(crate) ignore_cookies: Globs,
    pub(crate) set_cookie: SetCookie,
    pub(crate) cache_methods: Vec<Method>,
    /// `None` for a route that is not GraphQL.
    pub(crate) graphql: Option<GraphQlRules>,
    pub(crate) compress: bool,
    /// A 200 with no validator gets an `ETag` that is made from its body.
    pub(crate) etag: bool,
    pub(crate) max_body: usize,
    pub(crate) error_if: ErrorIf,
    pub(crate) key: KeyRules,
    /// The share of fresh hits that are compared with the origin's answer.
    pub(crate) verify: f64,
    /// The JSON fields that do not count when two answers are compared.
    pub(crate) volatile: Vec<FieldPointer>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            cache: true,
            shadow: false,
            ttl: Duration::from_hours(1),
            refresh: Duration::from_secs(30),
            min_refresh: None,
            mode: Mode::Inline,
            jitter: 0.0,
            status_ttl: BTreeMap::new(),
            max_stale: NEVER,
            settle: Duration::from_secs(2),
            error_backoff: Duration::from_secs(1),
            freshness: Freshness::Route,
            credentials: Some(Credentials::Bypass),
            credential_headers: vec![
                header::AUTHORIZATION,
                header::COOKIE,
                HeaderName::from_static("x-api-key"),
            ],
            session_cookie: None,
            session_header: None,
            ignore_cookies: Globs(ANALYTICS_COOKIES.map(String::from).into()),
            set_cookie: SetCookie::Bypass,
            cache_methods: vec![Method::GET],
            graphql: None,
            compress: true,
            etag: false,
            max_body: 8 << 20,
            error_if: ErrorIf::default(),
            key: KeyRules::default(),
            verify: 0.0,
            volatile: Vec::new(),
        }
    }
}

impl Rules {
    pub(crate) fn caches(&self, method: &Method) -> bool {
        self.cache_methods.contains(if method == Method::HEAD { &Method::GET } else { method })
    }

    /// Whether the method may change something at the origin.
    pub(crate) fn writes(&self, method: &Method) -> bool {
        !method.is_safe() && !self.caches(method)
    }

    /// Whether the request is GraphQL, so that its operation says if it changes anything.
    pub(crate) fn takes_as_graphql(&self, method: &Method) -> bool {
        self.graphql.is_some() && self.caches(method)
    }

    /// Whether a hash in the request is replaced by its text. In shadow mode the origin gets what was sent.
    pub(crate) fn resolves_hashes(&self, method: &Method) -> bool {
        self.graphql.is_some_and(|graphql| graphql.apq) && self.caches(method) && !self.shadow
    }

    pub(crate) fn tracks_entities(&self) -> bool {
        self.graphql.is_some_and(|graphql| graphql.entities)
    }

    /// Zero for a status that is not stored. With `freshness = "origin"` the origin decides instead.
    pub(crate) fn ttl_for(&self, status: StatusCode) -> Duration {
        self.status_ttl.get(&status).copied().unwrap_or(match status.as_u16() {
            200 | 203 | 204 | 300 | 301 | 308 => self.ttl,
            404 | 410 => self.ttl.min(USUAL_NEGATIVE_TTL),
            _ => Duration::ZERO,
        })
    }

    pub(crate) fn set_negative_ttl(&mut self, ttl: Duration) {
        self.status_ttl.extend(NEGATIVE.map(|status| (status, ttl)));
    }

    /// Whether no response, whatever its status, is kept longer than under `other`.
    pub(crate) fn keeps_no_longer_than(&self, other: &Self) -> bool {
        let mut listed = self.status_ttl.keys().chain(other.status_ttl.keys());
        self.ttl <= other.ttl && listed.all(|&status| self.ttl_for(status) <= other.ttl_for(status))
    }

    pub(crate) fn follows_origin(&self) -> bool {
        self.freshness == Freshness::Origin
    }
}

/// Whether a status is about one request, and so is never stored. The first five answer its range or
/// condition, and RFC 6585 forbids storing the last four.
pub(crate) fn answers_one_request(status: StatusCode) -> bool {
    matches!(status.as_u16(), 100..200 | 206 | 304 | 412 | 416 | 428 | 429 | 431 | 511)
}
