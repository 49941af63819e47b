//! The messages that lookups and fills exchange, and what a lookup ends in.

use std::sync::Arc;

use http::{HeaderMap, Response};

use super::request::Variant;
use super::spool::Tap;
use crate::http::body::Body;
use crate::policy::backoff::Scope;
use crate::policy::key::Key;
use crate::policy::outcome::{Failure, Outcome, Reason, Tier};
use crate::policy::record::entry::{Entry, NoteKind};

/// How a lookup ended.
pub(crate) enum Resolution {
    Entry(Found),
    /// Another request's response that is still arriving. The entry has only its head.
    ReadAlong(Arc<Entry>, Body),
    /// A response from the origin, for this request alone.
    Relay(Response<Body>, Outcome),
    /// The request has to go to the origin as it is, without the cache.
    Pass(Reason),
    Failed(Failure),
}

/// An entry that answers a request.
pub(crate) struct Found {
    pub(crate) entry: Arc<Entry>,
    pub(crate) outcome: Outcome,
    /// The key that the memory tier has it under.
    pub(super) key: Key,
    /// Headers that were not stored, if this request fetched the entry.
    pub(super) withheld: Option<Box<HeaderMap>>,
}

impl Resolution {
    pub(crate) fn outcome(&self) -> Outcome {
        match *self {
            Self::Entry(Found { outcome, .. }) | Self::Relay(_, outcome) => outcome,
            Self::ReadAlong(..) => Outcome::Waited(Tier::Memory),
            Self::Pass(reason) | Self::Failed(Failure { reason, .. }) => Outcome::Uncached(reason),
        }
    }

    /// An entry that this request did not fetch.
    pub(super) fn shared(entry: Arc<Entry>, variant: &Variant, outcome: Outcome) -> Self {
        Self::Entry(Found { entry, outcome, key: variant.key.clone(), withheld: None })
    }

    pub(super) fn stale(stale: Stale, variant: &Variant) -> Self {
        Self::shared(stale.entry, variant, Outcome::Stale(stale.tier))
    }
}

/// An entry that is due a refresh, and where it was found.
#[derive(Clone)]
pub(super) struct Stale {
    pub(super) entry: Arc<Entry>,
    pub(super) tier: Tier,
}

/// What a key held when a lookup decided to fetch it.
#[derive(Clone)]
pub(super) enum Previous {
    Nothing,
    Stale(Stale),
    /// The last response was an unstorable 4xx. A second one makes the key hit-for-pass.
    ProvisionalHitForPass,
}

impl Previous {
    pub(super) fn stale(&self) -> Option<&Stale> {
        if let Self::Stale(stale) = self { Some(stale) } else { None }
    }
}

/// What the leader of a flight tells its followers. Each follower decides what that means for itself.
#[derive(Clone)]
pub(super) enum FlightEvent {
    /// A refresh is under way. The flight goes on, but whoever accepts this entry need not wait.
    Refreshing(Stale),
    /// A slow body is arriving. The flight goes on, but whoever can read along need not wait.
    Streaming(Stream),
    /// The flight found or fetched an entry.
    Entry {
        entry: Arc<Entry>,
        variant: Variant,
        /// The outcome for a follower that takes it.
        outcome: Outcome,
        /// It was fetched for [`Intent::Refresh`](super::request::Intent::Refresh).
        is_forced: bool,
    },
    /// The key varies, or its responses are unstorable.
    Note(NoteKind),
    /// The fetch failed, or the key is backing off. Followers outside the scope try for themselves.
    Failed { failure: Failure, scope: Scope, stale: Option<Stale> },
    /// The leader left with nothing to tell, so a follower has to take over.
    Abandoned,
}

/// A storable response whose body is still arriving.
#[derive(Clone)]
pub(super) struct Stream {
    /// The entry that it will be, without its body.
    pub(super) head: Arc<Entry>,
    pub(super) variant: Variant,
    pub(super) tap: Tap,
}

/// What a fill tells the request that started it, exactly once.
pub(super) enum Report {
    /// The result of that request's own fetch.
    Fetched(Resolution),
    /// The fill has not fetched, so the request is in the same position as any follower.
    Event(FlightEvent),
}
