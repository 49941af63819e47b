//! What is asked of the engine, what it answers, and what a flight tells its followers in between.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};

use super::Backend;
use crate::body::Body;
use crate::clock::Moment;
use crate::policy::entry::Entry;
use crate::policy::key::{self, Key, KeyParts};
use crate::policy::marker::{KeyHash, PurgeKeys};
use crate::policy::mirror::{Mirror, PurgeStatus};
use crate::policy::outcome::{Failure, Outcome, Reason, Tier};
use crate::policy::path::path_of;
use crate::policy::rules::Rules;
use crate::policy::vary::Vary;
use crate::redis::{Address, Redis};
use crate::route::Interpretation;

/// A request that the cache may answer.
pub(crate) struct CacheRequest {
    pub(crate) source: Arc<Backend>,
    pub(crate) intent: Intent,
    /// Before any `Vary`.
    pub(crate) key: Key,
    /// The canonical path, or whatever else purges know it by.
    pub(crate) path: Box<str>,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// A client's: the soonest answer that the rules allow.
    Read,
    /// A fresh copy, fetched if there is none.
    Warm,
    /// A copy fetched from now on, which replaces every other in the fleet.
    Force,
    /// The same, but with content of its own that no other fill can supply.
    Set,
}

impl Intent {
    pub(super) fn replaces(self) -> bool {
        matches!(self, Self::Force | Self::Set)
    }
}

/// The key that a request's record is under: its own, or its variant's.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Slot {
    pub(super) key: Key,
    pub(super) vary: Vary,
}

pub(crate) enum Resolved {
    Entry(Served),
    /// The origin's answer, for this request alone.
    Relay(Response<Body>, Outcome),
    Failed(Failure),
}

pub(crate) struct Served {
    pub(crate) entry: Arc<Entry>,
    pub(crate) outcome: Outcome,
    pub(super) key: Key,
    /// Fields that were not stored, for the request that fetched.
    pub(super) withheld: Option<Box<HeaderMap>>,
}

/// An entry that is due a refresh, and where it was found.
#[derive(Clone)]
pub(super) struct Stale {
    pub(super) entry: Arc<Entry>,
    pub(super) tier: Tier,
}

#[derive(Clone)]
pub(super) enum News {
    /// The flight goes on. Whoever may be served this need not wait.
    Refreshing(Stale),
    /// For those whose variant it is, and who came before any purge of it.
    Entry {
        entry: Arc<Entry>,
        slot: Slot,
        outcome: Outcome,
        /// A forced refresh made it.
        forced: bool,
    },
    Varies(Vary),
    /// The answer was an unstorable 4xx. One more request tries for everyone.
    Struck,
    /// Each fetches its own.
    Alone(Reason),
    Failed(Failure, Option<Stale>),
}

impl CacheRequest {
    pub(crate) fn of_request(source: Arc<Backend>, intent: Intent, head: Parts, body: Bytes) -> Self {
        let key = key::of_request(source.route.fingerprint, &source.route.rules, &head, &body).finish();
        Self { source, intent, key, path: path_of(&head).into(), head, body }
    }

    pub(super) fn rules(&self) -> &Rules {
        &self.source.route.rules
    }

    /// A purge of any reading of the path matches.
    pub(super) fn purge_keys(&self) -> PurgeKeys {
        let query = self.head.uri.query();
        let hashes = |Interpretation { route, path, .. }: &Interpretation| {
            route.purge_keys(path, query).hashes.into_iter().chain([KeyHash::path(path)])
        };
        let own = self.source.route.purge_keys(&self.path, query);
        Interpretation::others_of(&self.head)
            .iter()
            .fold(own, |purge_keys, other| purge_keys.with(hashes(other)))
    }

    pub(super) fn slot(&self, vary: Vary) -> Slot {
        if vary.is_empty() {
            return Slot { key: self.key.clone(), vary };
        }
        let mut key = KeyParts::after(&self.key);
        vary.select(&mut key, &self.head.headers);
        Slot { key: key.finish(), vary }
    }

    pub(super) fn address(&self, slot: &Slot, redis: &Redis) -> Address {
        redis.address(&self.key, Some(&*slot.key).filter(|_| !slot.vary.is_empty()))
    }

    /// Whether `stale` may answer this request: during its refresh, or else because that has `failed`.
    pub(super) fn takes(&self, stale: &Stale, failed: Option<Reason>, purges: &Mirror) -> bool {
        self.intent == Intent::Read
            && stale.entry.may_serve_stale(self.rules(), failed, Moment::now())
            && stale.entry.metadata.purge_status(purges) != PurgeStatus::Purged
    }
}

impl Slot {
    pub(super) fn served(&self, entry: Arc<Entry>, outcome: Outcome) -> Resolved {
        Resolved::Entry(Served { entry, outcome, key: self.key.clone(), withheld: None })
    }

    pub(super) fn served_stale(&self, stale: Stale) -> Resolved {
        self.served(stale.entry, Outcome::Stale(stale.tier))
    }
}
