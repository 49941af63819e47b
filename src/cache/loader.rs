//! What a caller of `Engine::get_or_load` supplies, and what a load ends in.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use super::memory::Parsed;
use crate::clock::Moment;
use crate::policy::freshness::doubt::TrustLimit;
use crate::policy::freshness::lifetimes::Lifetimes;
use crate::policy::key::Key;
use crate::policy::outcome::Failure;
use crate::policy::record::entry::{Entry, Metadata};
use crate::policy::rules::Rules;
use crate::purge::marker::PurgeKeys;
use crate::purge::mirror::{Mirror, PurgeStatus};

/// One key, and the means to load its value.
pub(crate) trait Loader: Send + Sync + 'static {
    type Value: Send + Sync + 'static;
    /// Held from before the fleet's lock is taken until the load has ended.
    type Permit: Send;

    fn key(&self) -> &Key;

    fn terms(&self) -> &Terms;

    fn purge_keys(&self) -> &PurgeKeys;

    /// Waits until a load may start. `is_renewal` if the key has had a value lately.
    fn admit(&self, is_renewal: bool) -> impl Future<Output = Result<Self::Permit, Failure>> + Send;

    /// The value, as the tiers are to store it.
    fn load(&self) -> impl Future<Output = Result<Bytes, NoValue>> + Send;

    /// The value in what was stored, and roughly the bytes that it keeps allocated.
    fn parse(&self, stored: &[u8]) -> Option<(Self::Value, usize)>;
}

#[derive(Clone, Debug)]
pub(crate) enum NoValue {
    /// The source says that there is none. That ends the old value, and this instance does not ask
    /// again for as long as the refusal `lasts`.
    Refused { status: StatusCode, lasts: Duration },
    /// The source cannot say. The key backs off, and the old value may serve for its grace.
    Failed(Failure),
}

/// How long a value is used.
pub(crate) struct Terms {
    pub(super) rules: Rules,
    grace: Duration,
    /// How long to wait for another instance's load.
    pub(super) longest_load: Duration,
}

/// How a flight's load ended.
#[derive(Clone)]
pub(super) struct Landing {
    pub(super) result: Result<Parsed, NoValue>,
    /// Shows a caller who came late whether a purge has outdated the result.
    pub(super) metadata: Arc<Metadata>,
}

impl Terms {
    /// A value is fresh for `refresh`, and then serves for `grace` if it cannot be loaded again.
    /// One that is loaded within `settle` of a purge may be from a replica that lags, and is trusted only until then.
    pub(crate) fn new(refresh: Duration, grace: Duration, settle: Duration, longest_load: Duration) -> Self {
        // Even with no grace it is kept for a while, so that the next load is known to be a renewal.
        let ttl = refresh.saturating_add(grace.max(refresh));
        Self { rules: Rules { ttl, refresh, settle, ..Rules::default() }, grace, longest_load }
    }

    pub(crate) fn refresh(&self) -> Duration {
        self.rules.refresh
    }

    pub(crate) fn ttl(&self) -> Duration {
        self.rules.ttl
    }

    pub(super) fn is_fresh(&self, entry: &Entry, purges: &Mirror, now: Moment) -> bool {
        entry.is_fresh(&self.rules, purges, now)
    }

    /// Even a soft purge ends the grace, because it says that the value has changed.
    pub(super) fn is_in_grace(&self, entry: &Entry, purges: &Mirror, now: Moment) -> bool {
        now.since(entry.fresh_until(&self.rules)) < self.grace
            && entry.metadata.purge_status(purges) == PurgeStatus::Live
    }

    pub(super) fn entry(&self, metadata: Metadata, body: Bytes, purges: &Mirror) -> Entry {
        let recent = purges.recent_for(&metadata.purge_keys);
        let limit = TrustLimit::of_fetch(recent, self.rules.settle, metadata.stored, Moment::now());
        let lifetimes = Lifetimes {
            ttl: self.rules.ttl,
            refresh: self.rules.refresh,
            initial_age: Duration::ZERO,
            while_refreshing: Duration::ZERO,
            if_error: Duration::ZERO,
            if_unreachable: Duration::ZERO,
        };
        Entry {
            cost: metadata.stored.elapsed(),
            metadata,
            lifetimes,
            limit,
            history: None,
            status: StatusCode::OK,
            headers: std::iter::empty::<(http::HeaderName, &[u8])>().collect(),
            body,
            compressed: None,
        }
    }
}
