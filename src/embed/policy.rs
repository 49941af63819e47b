//! A route's settings, as a Rust program gives them.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use http::Response;
use tower::BoxError;

use crate::cache::origin::OriginResponse;
use crate::http::body::Body;
use crate::policy::outcome::{Failure, Reason};
use crate::policy::rules::{Credentials, LONGEST, Mode, NEVER, Rules};
use crate::route::{Route, TagTemplate};

/// How long entries live, and who waits for their refresh.
///
/// ```
/// use std::time::Duration;
///
/// use herdless::{Mode, Policy};
///
/// let policy = Policy::new(Duration::from_secs(3600))
///     .refresh(Duration::from_secs(10))
///     .mode(Mode::Background)
///     .tag("menus");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    pub(super) rules: Rules,
    pub(super) tags: Vec<String>,
    pub(super) timeout: Duration,
}

impl Policy {
    /// Entries are kept for `ttl`. `Duration::MAX` keeps them until they are purged or evicted.
    pub fn new(ttl: Duration) -> Self {
        let ttl = if ttl > LONGEST { NEVER } else { ttl };
        let rules = Rules { ttl, ..Rules::default() };
        Self { rules, tags: Vec::new(), timeout: Duration::from_mins(1) }
    }

    /// How long an entry is fresh: 30 s unless set, and at most its `ttl`.
    pub fn refresh(mut self, refresh: Duration) -> Self {
        self.rules.refresh = refresh.min(LONGEST);
        self
    }

    /// How long after an invalidation the loader or service may still give the old content, as a read
    /// replica does: 2 s unless set. What it gives in that time is fresh only until the time is up,
    /// unless it differs from what was cached. Zero turns that off.
    pub fn settle(mut self, settle: Duration) -> Self {
        self.rules.settle = settle.min(LONGEST);
        self
    }

    /// Who waits for a refresh: [`Mode::Inline`] unless set.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.rules.mode = mode;
        self
    }

    /// How long a loader's `None`, or a 404 or 410, is kept: 2 minutes unless set or `ttl` is shorter.
    pub fn negative_ttl(mut self, negative_ttl: Duration) -> Self {
        self.rules.set_negative_ttl(negative_ttl.min(LONGEST));
        self
    }

    /// Shortens each entry's times by up to this share, so that entries stored together do not lapse together.
    ///
    /// # Panics
    ///
    /// Unless `share` is at least 0 and below 1.
    pub fn jitter(mut self, share: f64) -> Self {
        assert!((0.0..1.0).contains(&share), "jitter is a share from 0 to below 1");
        self.rules.jitter = share;
        self
    }

    /// For a layer, what becomes of requests with credentials: [`Credentials::Bypass`] unless set.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.rules.credentials = Some(credentials);
        self
    }

    /// For a layer, request headers that never change the response, each a name or a prefix followed by `*`.
    /// Any other header is part of the key, unless it is known to be harmless.
    pub fn ignore_headers(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().trim().to_ascii_lowercase());
        self.rules.key.ignore_headers.0.extend(names);
        self
    }

    /// Adds a tag, for [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// How long a loader, or the service behind a layer, may take to answer: 60 s unless set.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST), ..self }
    }

    pub(super) fn tagged(&self, route: Route) -> Route {
        Route { tags: self.tags.iter().map(|tag| TagTemplate::literal(tag)).collect(), ..route }
    }
}

/// Runs the program's own code as an origin. A panic in it is a failed fetch like any other.
pub(super) async fn as_origin(
    timeout: Duration,
    call: impl Future<Output = Result<Response<Body>, BoxError>>,
) -> Result<OriginResponse, Failure> {
    let finished = tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind())
        .await
        .map_err(|_| Reason::Timeout)?;
    finished
        .unwrap_or_else(|_| Err("it panicked".into()))
        .map(OriginResponse::from)
        .map_err(|error| Failure::caused(Reason::OriginError, error))
}
