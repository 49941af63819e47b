//! A request that the cache may answer, and the key of its variant.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use http::request::Parts;

use super::backend::{Backend, Confirmer};
use super::context::Context;
use crate::clock::Moment;
use crate::http::path::path_of;
use crate::policy::backoff::Likeness;
use crate::policy::conditional::is_partial;
use crate::policy::key::vary::Vary;
use crate::policy::key::{self, Key, KeyParts};
use crate::policy::outcome::Reason;
use crate::policy::record::entry::Entry;
use crate::policy::rules::Rules;
use crate::purge::marker::KeyHash;
use crate::purge::mirror::{Mirror, PurgeStatus};

pub(crate) struct CacheRequest {
    pub(crate) backend: Arc<Backend>,
    pub(crate) intent: Intent,
    /// The key before any `Vary`.
    pub(crate) key: Key,
    /// What a purge by URL or prefix is matched against: the canonical path, for an HTTP request.
    pub(crate) path: Box<str>,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    pub(crate) context: Context,
}

/// What the caller wants from the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// The soonest answer that the rules allow, which may be stale. This is a client's request.
    Read,
    /// A fresh entry, fetched if there is none.
    Warm,
    /// An entry whose fetch begins after this request, and which replaces every other copy in the fleet.
    Refresh,
    /// Like `Refresh`, but the caller supplies the content, so no other request's fill will do.
    Set,
}

impl Intent {
    /// Whether it fetches however fresh the stored entry is.
    pub(super) fn is_forced(self) -> bool {
        matches!(self, Self::Refresh | Self::Set)
    }
}

/// The key that a request's record is under, and the origin's `Vary` that selected it. The request's
/// implicit `Vary` always has a part in the key too.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Variant {
    pub(super) key: Key,
    pub(super) vary: Vary,
}

impl CacheRequest {
    pub(crate) fn new(
        backend: Arc<Backend>,
        intent: Intent,
        head: Parts,
        body: Bytes,
        context: Context,
    ) -> Self {
        let route = &backend.route;
        let key = key::of_request(route.fingerprint, &route.rules, &head, &context.key, &body).finish();
        Self { backend, intent, key, path: path_of(&head).into(), head, body, context }
    }

    pub(super) fn rules(&self) -> &Rules {
        &self.backend.route.rules
    }

    /// What has to confirm the request's claims or permissions, before others are given its response.
    pub(super) fn confirmer(&self) -> Option<&dyn Confirmer> {
        let key = &self.context.key;
        self.backend.confirmer.as_deref().filter(|_| key.claims.is_some() || key.permissions.is_some())
    }

    /// The tag of the request's credential, if its entry under `vary` is for that credential alone.
    pub(super) fn owner(&self, vary: &Vary) -> Option<KeyHash> {
        let (rules, headers) = (self.rules(), &self.head.headers);
        let keyed = self.context.key.headers.names();
        rules.keys_credential(headers, keyed.chain(vary.0.iter())).then(|| rules.credential_tag(headers))?
    }

    pub(super) fn likeness(&self) -> Likeness {
        Likeness::of(self.context.client, &self.head.headers)
    }

    /// Whether its client wants a whole body, and so can be sent one as it arrives.
    pub(super) fn can_stream(&self) -> bool {
        self.intent == Intent::Read && self.head.method != Method::HEAD && !is_partial(&self.head.headers)
    }

    pub(super) fn variant(&self, vary: Vary) -> Variant {
        let (keyed, headers) = (&self.context.key.headers, &self.head.headers);
        if vary.is_empty() && keyed.beyond(&[]).next().is_none() {
            return Variant { key: self.key.clone(), vary };
        }
        let mut key = KeyParts::after(&self.key);
        vary.select(&mut key, headers);
        keyed.select(&mut key, &vary.0, headers);
        Variant { key: key.finish(), vary }
    }

    /// Whether a stale entry may answer this request. `failed` is why its refresh failed, or `None`
    /// while that is under way.
    pub(super) fn accepts_stale(
        &self,
        entry: &Entry,
        failed: Option<Reason>,
        purges: &Mirror,
        now: Moment,
    ) -> bool {
        self.intent == Intent::Read
            && entry.may_serve_stale(self.rules(), failed, now)
            && entry.metadata.purge_status(purges) != PurgeStatus::Purged
    }
}
