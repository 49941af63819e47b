//! What the tiers hold under a key: an entry, or a note about the key.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::coding::{Coding, is_compressible};
use super::conditional::weakened;
use super::fields::{X_CACHE_TTL, date, expose_to_scripts, extend_list, lists};
use super::freshness::Lifetimes;
use super::marker::{KeyHash, PurgeKeys};
use super::mirror::{Memo, Mirror, PurgeStatus, Stamp};
use super::outcome::Reason;
use super::rules::{Mode, NEVER, Rules};
use super::storable::Terms;
use super::stored_headers::StoredHeaders;
use super::vary::Vary;
use crate::clock::Moment;

/// How far a time may have moved on its way to Redis's clock and back.
const CLOCK_SLACK: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
pub(crate) enum Record {
    Entry(Arc<Entry>),
    Note(Arc<Note>),
}

/// What every record carries, so that one test can say whether it has been purged.
#[derive(Debug)]
pub(crate) struct Metadata {
    pub(crate) stored: Moment,
    pub(crate) stamp: Stamp,
    pub(crate) purge_keys: PurgeKeys,
    memo: Memo,
}

#[derive(Debug)]
pub(crate) struct Note {
    pub(crate) metadata: Metadata,
    pub(crate) ttl: Duration,
    pub(crate) kind: NoteKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NoteKind {
    /// The key's entries are its variants.
    Varies(Vary),
    /// Its answers are unstorable, so requests do not wait for one another.
    HitForPass(Reason),
    /// Its last answer was an unstorable 4xx, which may have been about that one client.
    ProvisionalHitForPass,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) metadata: Metadata,
    pub(crate) lifetimes: Lifetimes,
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
        Self { stored, stamp, purge_keys, memo: Memo::default() }
    }

    pub(crate) fn purge_status(&self, mirror: &Mirror) -> PurgeStatus {
        mirror.purge_status(&self.purge_keys, self.stamp, &self.memo)
    }

    /// Its status for a request that arrived at `horizon`: purges since then are not that request's concern.
    pub(crate) fn purge_status_at(&self, horizon: Stamp, mirror: &Mirror) -> PurgeStatus {
        if self.stamp.covers(horizon) { PurgeStatus::Live } else { self.purge_status(mirror) }
    }
}

impl Record {
    pub(crate) fn metadata(&self) -> &Metadata {
        match self {
            Self::Entry(entry) => &entry.metadata,
            Self::Note(note) => &note.metadata,
        }
    }

    /// As it was stored.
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
                size_of::<Entry>() + entry.body.len() + entry.headers.weight() + forms.sum::<usize>()
            }
            Self::Note(_) => size_of::<Note>(),
        };
        own + purge_keys.path.len() + size_of_val(&*purge_keys.hashes)
    }
}

/// An answer that is whole and storable, and needs only a metadata to be an entry.
pub(crate) struct Draft {
    pub(crate) terms: Terms,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) cost: Duration,
}

impl Draft {
    /// The tags that the origin gave it.
    pub(crate) fn tags(&self) -> impl Iterator<Item = KeyHash> {
        let lines = ["surrogate-key", "cache-tag"].into_iter().flat_map(|name| self.headers.get_all(name));
        let tags = lines.flat_map(|line| line.as_bytes().split(|byte| matches!(byte, b' ' | b'\t' | b',')));
        tags.filter(|tag| !tag.is_empty()).map(KeyHash::tag)
    }

    /// Returns the entry, and the fields that were kept out of it for the client that fetched.
    pub(crate) fn into_entry(mut self, metadata: Metadata, wall: SystemTime) -> (Entry, HeaderMap) {
        let headers = &mut self.headers;
        let mut withheld = HeaderMap::new();
        for name in &self.terms.withheld {
            if let header::Entry::Occupied(lines) = headers.entry(name) {
                withheld.extend(lines.remove_entry_mult().1.map(|line| (name.clone(), line)));
            }
        }
        for name in [header::CONTENT_LENGTH, header::AGE, header::TRAILER, X_CACHE_TTL] {
            headers.remove(name);
        }
        // RFC 9110 §6.6.1
        if headers.get(header::DATE).and_then(date).is_none()
            && let Ok(now) = httpdate::fmt_http_date(wall).try_into()
        {
            headers.insert(header::DATE, now);
        }
        expose_to_scripts(headers);
        let compressible = self.terms.transformable && is_compressible(headers, self.body.len());
        if compressible {
            vary_by_encoding(headers);
        }
        let entry = Entry {
            metadata,
            lifetimes: self.terms.lifetimes,
            status: self.status,
            headers: headers.iter().map(|(name, value)| (name.clone(), value.as_bytes())).collect(),
            body: self.body,
            cost: self.cost,
            compressed: compressible.then(OnceLock::new),
        };
        (entry, withheld)
    }
}

pub(crate) fn vary_by_encoding(headers: &mut HeaderMap) {
    if !lists(headers, header::VARY, "accept-encoding") {
        extend_list(headers, header::VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

impl Entry {
    pub(crate) fn age(&self, now: Moment) -> Duration {
        self.lifetimes.initial_age.saturating_add(now.since(self.metadata.stored))
    }

    /// By the shorter of the stored and the present `ttl`. [`NEVER`] does not count down.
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

    pub(crate) fn fresh_until(&self, rules: &Rules) -> Moment {
        let allowed =
            if rules.follows_origin() { NEVER } else { rules.refresh.min(rules.ttl_for(self.status)) };
        self.metadata.stored + self.lifetimes.refresh.min(allowed)
    }

    pub(crate) fn is_fresh(&self, rules: &Rules, now: Moment) -> bool {
        now < self.fresh_until(rules)
    }

    /// Whether every request must ask the origin about it for itself, as `no-cache` demands.
    pub(crate) fn is_never_shared(&self, rules: &Rules) -> bool {
        rules.follows_origin()
            && self.lifetimes.refresh.is_zero()
            && self.lifetimes.while_refreshing.is_zero()
    }

    /// Whether it may be served stale: while it is refreshed, or else because the refresh has `failed`.
    pub(crate) fn may_serve_stale(&self, rules: &Rules, failed: Option<Reason>, now: Moment) -> bool {
        let window = match failed {
            None => Duration::ZERO,
            Some(Reason::OriginError | Reason::ErrorIf) => self.lifetimes.if_error,
            Some(_) => self.lifetimes.if_unreachable,
        };
        rules.mode != Mode::Wait
            && now.since(self.fresh_until(rules)) < window.max(self.lifetimes.while_refreshing)
            && !self.time_left(rules, now).is_zero()
    }

    /// `None` if the entry is not one to compress.
    fn compressed(&self) -> Option<&Compressed> {
        let fresh = || Compressed {
            etag: self.headers.get(&header::ETAG).as_ref().and_then(weakened),
            ..Compressed::default()
        };
        Some(self.compressed.as_ref()?.get_or_init(|| Box::new(fresh())))
    }

    /// Compresses the body, unless that has been done.
    pub(crate) fn compress(&self, coding: Coding) {
        if let Some(compressed) = self.compressed() {
            compressed.forms[coding as usize]
                .body
                .get_or_init(|| coding.compress(&self.body).map(Bytes::from));
        }
    }

    /// The body in `coding` and the ETag to go with it, if it has been made and is smaller.
    pub(crate) fn form(&self, coding: Coding) -> Option<(&Bytes, Option<&HeaderValue>)> {
        let compressed = self.compressed.as_ref()?.get()?;
        Some((compressed.forms[coding as usize].body.get()?.as_ref()?, compressed.etag.as_ref()))
    }

    /// If the form in `coding` has yet to be made, whether somebody has started on it.
    pub(crate) fn awaits(&self, coding: Coding) -> Option<&AtomicBool> {
        let form = &self.compressed()?.forms[coding as usize];
        form.body.get().is_none().then_some(&form.started)
    }

    /// Each compressed form that exists so far.
    pub(crate) fn forms(&self) -> [Option<&Bytes>; 3] {
        let compressed = self.compressed.as_ref().and_then(OnceLock::get);
        Coding::ALL.map(|coding| compressed?.forms[coding as usize].body.get()?.as_ref())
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
