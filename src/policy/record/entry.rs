//! What the tiers hold under a key: an entry, or a note about the key.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};

use super::stored_headers::StoredHeaders;
use crate::clock::Moment;
use crate::http::coding::Coding;
use crate::policy::etag;
use crate::policy::freshness::doubt::TrustLimit;
use crate::policy::freshness::learning::ChangeHistory;
use crate::policy::freshness::lifetimes::Lifetimes;
use crate::policy::key::vary::Vary;
use crate::policy::outcome::Reason;
use crate::policy::rules::{Mode, NEVER, Rules};
use crate::purge::marker::{KeyHash, PurgeKeys};
use crate::purge::mirror::{LastCheck, Mirror, PurgeStatus, Stamp};

/// How far a time may drift by being converted to Redis's clock and back.
const CLOCK_SLACK: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
pub(crate) enum Record {
    Entry(Arc<Entry>),
    Note(Arc<Note>),
}

/// What every record carries: when it was stored, and what is needed to tell whether it has been purged.
#[derive(Clone, Debug)]
pub(crate) struct Metadata {
    pub(crate) stored: Moment,
    pub(crate) stamp: Stamp,
    pub(crate) purge_keys: PurgeKeys,
    last_check: LastCheck,
}

/// What is known about a key that has no entry of its own.
#[derive(Debug)]
pub(crate) struct Note {
    pub(crate) metadata: Metadata,
    pub(crate) ttl: Duration,
    pub(crate) kind: NoteKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NoteKind {
    /// The key's responses vary by these headers, and each variant's entry has a key of its own.
    Varies(Vary),
    /// The key's responses are unstorable, so its requests go to the origin without waiting for one another.
    HitForPass(Reason),
    /// The key's last response was an unstorable 4xx, which may have been about that one client.
    /// One more request fetches for everyone before the key becomes hit-for-pass.
    ProvisionalHitForPass,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) metadata: Metadata,
    pub(crate) lifetimes: Lifetimes,
    /// Set if it was fetched when the origin may not have shown a change yet.
    pub(crate) limit: Option<TrustLimit>,
    /// Only on a route that learns its `refresh`, from the entry's first refresh on.
    pub(crate) history: Option<Box<ChangeHistory>>,
    pub(crate) status: StatusCode,
    pub(crate) headers: StoredHeaders,
    pub(crate) body: Bytes,
    /// How long the origin took, which is what each hit saves.
    pub(crate) cost: Duration,
    /// `None` if the body is only ever served as it is.
    pub(crate) compressed: Option<OnceLock<Box<Compressed>>>,
}

/// The compressed forms of an entry, each made when first wanted.
#[derive(Debug, Default)]
pub(crate) struct Compressed {
    etag: Option<HeaderValue>,
    forms: [Form; 3],
}

#[derive(Debug, Default)]
struct Form {
    /// `None` inside if compressing did not help.
    body: OnceLock<Option<Bytes>>,
    started: AtomicBool,
}

impl Metadata {
    pub(crate) fn new(stored: Moment, stamp: Stamp, purge_keys: PurgeKeys) -> Self {
        Self { stored, stamp, purge_keys, last_check: LastCheck::default() }
    }

    pub(crate) fn purge_status(&self, mirror: &Mirror) -> PurgeStatus {
        mirror.purge_status(&self.purge_keys, self.stamp, &self.last_check)
    }

    /// The record's status for a request that arrived when the purge log stood at `arrival`. A record
    /// fetched after all the purges that the request could know of will do, even if it is purged now.
    pub(crate) fn purge_status_at(&self, arrival: Stamp, mirror: &Mirror) -> PurgeStatus {
        if self.stamp.covers(arrival) { PurgeStatus::Live } else { self.purge_status(mirror) }
    }
}

impl Record {
    pub(crate) fn metadata(&self) -> &Metadata {
        match self {
            Self::Entry(entry) => &entry.metadata,
            Self::Note(note) => &note.metadata,
        }
    }

    /// The `ttl` that it was stored with, whatever the route's is now.
    pub(crate) fn ttl(&self) -> Duration {
        match self {
            Self::Entry(entry) => entry.lifetimes.ttl,
            Self::Note(note) => note.ttl,
        }
    }

    /// Whether it is from a later fill than `other`, and not just the same one read back.
    pub(crate) fn supersedes(&self, other: &Self) -> bool {
        let (this, other) = (self.metadata(), other.metadata());
        this.stamp.position > other.stamp.position || this.stored.since(other.stored) > CLOCK_SLACK
    }

    /// Whether it has neither expired nor been purged. It may be stale.
    pub(crate) fn is_usable(&self, rules: &Rules, purges: &Mirror, now: Moment) -> bool {
        !self.has_expired(rules, now) && self.metadata().purge_status(purges) != PurgeStatus::Purged
    }

    pub(crate) fn has_expired(&self, rules: &Rules, now: Moment) -> bool {
        match self {
            Self::Entry(entry) => entry.time_left(rules, now).is_zero(),
            Self::Note(note) => now.since(note.metadata.stored) >= note.ttl,
        }
    }

    /// Roughly the bytes that it keeps allocated.
    pub(crate) fn weight(&self) -> usize {
        let purge_keys = &self.metadata().purge_keys;
        let own = match self {
            Self::Entry(entry) => {
                let forms = entry
                    .compressed
                    .iter()
                    .filter_map(OnceLock::get)
                    .flat_map(|compressed| &compressed.forms);
                let forms =
                    forms.map(|form| 96 + form.body.get().and_then(Option::as_ref).map_or(0, Bytes::len));
                let history = entry.history.as_deref().map_or(0, size_of_val);
                size_of::<Entry>()
                    + history
                    + entry.body.len()
                    + entry.headers.weight()
                    + forms.sum::<usize>()
            }
            Self::Note(_) => size_of::<Note>(),
        };
        own + purge_keys.path.len() + size_of_val(&*purge_keys.hashes)
    }
}

impl Entry {
    /// A copy for another key. A purge of `hash` removes it too.
    pub(crate) fn copy_known_by(&self, hash: KeyHash) -> Self {
        let purge_keys = self.metadata.purge_keys.with([hash]);
        Self {
            metadata: Metadata { purge_keys, ..self.metadata.clone() },
            history: self.history.clone(),
            headers: self.headers.clone(),
            body: self.body.clone(),
            compressed: self.compressed.as_ref().map(|_| OnceLock::new()),
            ..*self
        }
    }

    pub(crate) fn age(&self, now: Moment) -> Duration {
        self.lifetimes.initial_age.saturating_add(now.since(self.metadata.stored))
    }

    /// How much longer it is kept, by the shorter of the `ttl` that it was stored with and the route's
    /// present one. [`NEVER`] does not count down.
    pub(crate) fn time_left(&self, rules: &Rules, now: Moment) -> Duration {
        let allowed = if rules.follows_origin() {
            self.lifetimes.refresh.saturating_add(rules.ttl)
        } else {
            rules.ttl_for(self.status)
        };
        match self.lifetimes.ttl.min(allowed) {
            NEVER => NEVER,
            ttl => ttl.saturating_sub(now.since(self.metadata.stored)),
        }
    }

    /// How long it is fresh, by the shorter of the `refresh` that it was stored with and the route's present one.
    pub(crate) fn window(&self, rules: &Rules) -> Duration {
        let allowed = if rules.follows_origin() {
            NEVER
        } else {
            rules.refresh_for(self.history.as_deref()).min(rules.ttl_for(self.status))
        };
        self.lifetimes.refresh.min(allowed)
    }

    fn end_of_window(&self, rules: &Rules) -> Moment {
        self.metadata.stored + self.window(rules)
    }

    /// When it turns stale, unless a purge comes first or purges cannot be heard.
    pub(crate) fn fresh_until(&self, rules: &Rules) -> Moment {
        let end = self.end_of_window(rules);
        self.limit.map_or(end, |limit| limit.until.min(end))
    }

    /// The limit that makes it fresh for less than its `refresh`, if one does at present.
    #[inline]
    pub(crate) fn present_limit(&self, rules: &Rules, purges: &Mirror) -> Option<TrustLimit> {
        match (self.limit, purges.hearing.deaf_since()) {
            (None, None) => None,
            (_, deaf_since) => self.earliest_limit(rules, deaf_since),
        }
    }

    #[cold]
    fn earliest_limit(&self, rules: &Rules, deaf_since: Option<Moment>) -> Option<TrustLimit> {
        let unheard = deaf_since.map(|since| TrustLimit::of_deafness(since, self.metadata.stored));
        let limit = self.limit.into_iter().chain(unheard).min_by_key(|limit| limit.until)?;
        (limit.until < self.end_of_window(rules)).then_some(limit)
    }

    /// Whether it is within its `refresh` and any limit, and no purge has touched it, not even a soft one.
    pub(crate) fn is_fresh(&self, rules: &Rules, purges: &Mirror, now: Moment) -> bool {
        now < self.present_limit(rules, purges).map_or_else(|| self.end_of_window(rules), |limit| limit.until)
            && self.metadata.purge_status(purges) == PurgeStatus::Live
    }

    /// Whether every request must ask the origin about it for itself, as `no-cache` demands.
    /// So it is too if the token that it is keyed on expired while its body arrived.
    pub(crate) fn is_never_shared(&self, rules: &Rules) -> bool {
        let Lifetimes { ttl, refresh, while_refreshing, .. } = self.lifetimes;
        ttl.is_zero() || (rules.follows_origin() && refresh.is_zero() && while_refreshing.is_zero())
    }

    /// Whether it is so far overdue that clients wait for its refresh.
    pub(crate) fn is_past_max_stale(&self, rules: &Rules, now: Moment) -> bool {
        now.since(self.fresh_until(rules)) >= rules.max_stale
    }

    /// Whether it may be served stale. `failed` is why its refresh failed, or `None` while that is under way.
    pub(crate) fn may_serve_stale(&self, rules: &Rules, failed: Option<Reason>, now: Moment) -> bool {
        let window = match failed {
            None if self.is_past_max_stale(rules, now) => return false,
            None => Duration::ZERO,
            Some(Reason::OriginError | Reason::ErrorIf) => self.lifetimes.if_error,
            Some(_) => self.lifetimes.if_unreachable,
        };
        // A limit takes nothing from the time for which an entry covers for a failing origin.
        let stale_since = if failed.is_some() { self.end_of_window(rules) } else { self.fresh_until(rules) };
        rules.mode != Mode::Wait
            && now.since(stale_since) < window.max(self.lifetimes.while_refreshing)
            && !self.time_left(rules, now).is_zero()
    }

    /// `None` if the entry is not one to compress.
    fn compressed(&self) -> Option<&Compressed> {
        let fresh = || Compressed {
            etag: self.headers.get(&header::ETAG).as_ref().and_then(etag::recoded),
            ..Compressed::default()
        };
        Some(self.compressed.as_ref()?.get_or_init(|| Box::new(fresh())))
    }

    /// Has `compress` make the form in `coding`. Returns false if somebody else has started on that.
    pub(crate) fn make_form(&self, coding: Coding, compress: impl FnOnce(&[u8]) -> Option<Bytes>) -> bool {
        let form = self.missing_form(coding).filter(|form| !form.started.swap(true, Ordering::Relaxed));
        form.is_some_and(|form| form.body.set(compress(&self.body)).is_ok())
    }

    /// The body in `coding` and the ETag to go with it, if it has been made and is smaller.
    pub(crate) fn form(&self, coding: Coding) -> Option<(&Bytes, Option<&HeaderValue>)> {
        let compressed = self.compressed.as_ref()?.get()?;
        Some((compressed.forms[coding as usize].body.get()?.as_ref()?, compressed.etag.as_ref()))
    }

    /// Whether the form in `coding` has yet to be made, and nobody has started on it.
    pub(crate) fn lacks_form(&self, coding: Coding) -> bool {
        self.missing_form(coding).is_some_and(|form| !form.started.load(Ordering::Relaxed))
    }

    fn missing_form(&self, coding: Coding) -> Option<&Form> {
        Some(&self.compressed()?.forms[coding as usize]).filter(|form| form.body.get().is_none())
    }

    /// The body and its compressed forms.
    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Bytes> {
        std::iter::once(&self.body).chain(self.forms().into_iter().flatten())
    }

    pub(crate) fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let forms = self
            .compressed
            .iter_mut()
            .filter_map(OnceLock::get_mut)
            .flat_map(|compressed| &mut compressed.forms);
        std::iter::once(&mut self.body).chain(forms.filter_map(|form| form.body.get_mut()?.as_mut()))
    }

    /// Each compressed form that exists so far.
    pub(crate) fn forms(&self) -> [Option<&Bytes>; 3] {
        Coding::ALL.map(|coding| Some(self.form(coding)?.0))
    }

    /// Takes over forms that were made from the same body.
    pub(crate) fn adopt_forms(&self, forms: [Option<Bytes>; 3]) {
        for (index, body) in forms.into_iter().enumerate().filter(|(_, body)| body.is_some()) {
            if let Some(compressed) = self.compressed() {
                compressed.forms[index].body.get_or_init(|| body);
            }
        }
    }
}
