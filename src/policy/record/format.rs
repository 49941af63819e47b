//! A record as Redis stores it.
//!
//! Version 1 is the byte `1`, a random id of 16 bytes, the key's digest of 32, and then a
//! [`StoredMetadata`] and a [`Content`] in postcard. The shapes here are frozen: change one, and it
//! is a new version with a fixture of its own. A new kind of content may be added at the end, since an
//! instance that does not know it takes the record as missing.
//!
//! Release 0.1 stored no hashes for families of tags. Later records end their hashes with
//! [`HAS_FAMILIES`], which that release reads as one more tag.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, StatusCode};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Raw;

use super::entry::{Entry, Metadata, Note, NoteKind, Record};
use crate::clock::Moment;
use crate::policy::freshness::doubt::{Doubt, TrustLimit};
use crate::policy::freshness::learning::ChangeHistory;
use crate::policy::freshness::lifetimes::Lifetimes;
use crate::policy::key::vary::Vary;
use crate::policy::outcome::Reason;
use crate::purge::marker::{KeyHash, PurgeKeys};
use crate::purge::mirror::Stamp;

const VERSION: u8 = 1;
/// How far two instances may differ in their readings of Redis's clock.
const CLOCK_ERROR: Duration = Duration::from_secs(1);
const HAS_FAMILIES: u64 = 0;
/// An entry with no tags has a hash for its query, and one for its key.
const HASHES_BESIDES_TAGS: usize = 2;

pub(crate) const ID_START: usize = 1;
/// How many leading bytes tell one stored copy from another.
pub(crate) const ID_END: usize = 17;
const DIGEST_END: usize = ID_END + blake3::OUT_LEN;

#[derive(Serialize, Deserialize)]
struct StoredMetadata<'a> {
    /// Microseconds, on Redis's clock.
    stored: i64,
    position: u64,
    path: &'a str,
    hashes: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
enum Content<'a> {
    Entry {
        /// The fields of [`Lifetimes`] in order, then the cost.
        times: [Duration; 7],
        status: u16,
        #[serde(borrow)]
        headers: Vec<(&'a str, &'a Raw)>,
        body: &'a Raw,
        /// gzip, br and zstd, if the entry is one to compress.
        forms: Option<[Option<&'a Raw>; 3]>,
    },
    Varies(Duration, Vec<&'a str>),
    Pass(Duration, &'a str),
    Strike(Duration),
    /// The fields of a [`ChangeHistory`] in order. Its `Entry` follows.
    History(Duration, Option<Duration>),
    /// The fields of a [`TrustLimit`] in order, the first counted from when the entry was stored. Its `History` or `Entry` follows.
    TrustLimit(Duration, Doubt, bool),
}

/// `offset` is Redis's clock less ours, in microseconds.
pub(crate) fn encode(record: &Record, digest: &blake3::Hash, id: [u8; 16], offset: i64) -> Vec<u8> {
    write(record, digest, id, offset, true)
}

/// What [`encode`] writes before an entry's body. The rest depends only on the body and its compressed forms.
pub(crate) fn encode_head(record: &Record, digest: &blake3::Hash, id: [u8; 16], offset: i64) -> Vec<u8> {
    let mut value = write(record, digest, id, offset, false);
    if let Record::Entry(_) = record {
        // An empty body and absent forms take a byte each.
        value.truncate(value.len().saturating_sub(2));
    }
    value
}

fn write(record: &Record, digest: &blake3::Hash, id: [u8; 16], offset: i64, with_body: bool) -> Vec<u8> {
    let Metadata { stored, stamp, purge_keys, .. } = record.metadata();
    let metadata = StoredMetadata {
        stored: stored.0.saturating_add(offset),
        position: stamp.position,
        path: &purge_keys.path,
        hashes: purge_keys.hashes.iter().map(|hash| hash.0).chain([HAS_FAMILIES]).collect(),
    };
    let content = match record {
        Record::Entry(entry) => {
            let Lifetimes { ttl, refresh, initial_age, while_refreshing, if_error, if_unreachable } =
                entry.lifetimes;
            Content::Entry {
                times: [ttl, refresh, initial_age, while_refreshing, if_error, if_unreachable, entry.cost],
                status: entry.status.as_u16(),
                headers: entry.headers.iter().map(|(name, value)| (name.as_str(), Raw::new(value))).collect(),
                body: Raw::new(if with_body { &entry.body } else { &[] }),
                forms: (with_body && entry.compressed.is_some())
                    .then(|| entry.forms().map(|form| form.map(|body| Raw::new(body)))),
            }
        }
        Record::Note(note) => match &note.kind {
            NoteKind::Varies(vary) => {
                Content::Varies(note.ttl, vary.0.iter().map(HeaderName::as_str).collect())
            }
            NoteKind::HitForPass(reason) => Content::Pass(note.ttl, reason.name()),
            NoteKind::ProvisionalHitForPass => Content::Strike(note.ttl),
        },
    };
    let entry = if let Record::Entry(entry) = record { Some(entry) } else { None };
    let limit = entry
        .and_then(|entry| entry.limit)
        .map(|limit| Content::TrustLimit(limit.until.since(*stored), limit.doubt, limit.has_changed));
    let history = entry.and_then(|entry| entry.history.as_deref());
    let history = history.map(|history| Content::History(history.unchanged_for, history.mean_interval));
    let mut value = Vec::with_capacity(if with_body { record.weight() } else { 0 });
    value.push(VERSION);
    value.extend(id);
    value.extend(digest.as_bytes());
    // Writing to a vector cannot fail, and an empty value would only be a miss.
    let mut contents = limit.into_iter().chain(history).chain([content]);
    postcard::to_io(&metadata, value)
        .and_then(|value| contents.try_fold(value, |value, content| postcard::to_io(&content, value)))
        .unwrap_or_default()
}

/// Needs only the start of the value. Returns what follows the metadata too.
pub(crate) fn decode_metadata(value: &[u8], offset: i64, now: Moment) -> Option<(Metadata, &[u8])> {
    let rest = value.get(DIGEST_END..).filter(|_| value[0] == VERSION)?;
    let (metadata, rest): (StoredMetadata, _) = postcard::take_from_bytes(rest).ok()?;
    let stored = Moment(metadata.stored.saturating_sub(offset));
    // Redis's clock has been set back, so the record's age is unknown. Taken as new, it would stay
    // fresh until the clock had made up the step.
    if stored.since(now) > CLOCK_ERROR {
        return None;
    }
    let stored = stored.min(now);
    let purge_keys = PurgeKeys { path: metadata.path.into(), hashes: with_families(metadata.hashes) };
    Some((Metadata::new(stored, Stamp { position: metadata.position, local_sequence: 0 }, purge_keys), rest))
}

/// The names of a record's tags cannot be had from their hashes. So if it has tags but was stored without
/// their families, it has to count as a member of all of them.
fn with_families(mut hashes: Vec<u64>) -> Box<[KeyHash]> {
    if hashes.pop_if(|last| *last == HAS_FAMILIES).is_none() && hashes.len() > HASHES_BESIDES_TAGS {
        hashes.push(KeyHash::EVERY_FAMILY.0);
    }
    hashes.into_iter().map(KeyHash).collect()
}

/// The offset and the bytes to overwrite so that a stored value has this position in the purge log.
/// `None` if the new position takes more bytes than the old, which no two clock readings do.
pub(crate) fn position_patch(value: &[u8], position: u64) -> Option<(usize, Vec<u8>)> {
    let (_stored, from_position) = postcard::take_from_bytes::<i64>(value.get(DIGEST_END..)?).ok()?;
    let (_, rest) = postcard::take_from_bytes::<u64>(from_position).ok()?;
    let patch = postcard::to_stdvec(&position).ok()?;
    (patch.len() == from_position.len() - rest.len()).then(|| (value.len() - from_position.len(), patch))
}

/// `None` for anything but a whole record that was stored under this `digest`. The record shares `value`.
pub(crate) fn decode(value: &Bytes, digest: &blake3::Hash, offset: i64, now: Moment) -> Option<Record> {
    if value.get(ID_END..DIGEST_END)? != digest.as_bytes() {
        return None;
    }
    let (metadata, mut rest) = decode_metadata(value, offset, now)?;
    let (mut limit, mut history) = (None, None);
    let content = loop {
        let content: Content;
        (content, rest) = postcard::take_from_bytes(rest).ok()?;
        match content {
            Content::TrustLimit(span, doubt, has_changed) => {
                limit = Some(TrustLimit { until: metadata.stored + span, doubt, has_changed });
            }
            Content::History(unchanged_for, mean_interval) => {
                history = Some(Box::new(ChangeHistory { unchanged_for, mean_interval }));
            }
            _ => break rest.is_empty().then_some(content)?,
        }
    };
    let (ttl, kind) = match content {
        Content::Entry { times, status, headers, body, forms } => {
            let [ttl, refresh, initial_age, while_refreshing, if_error, if_unreachable, cost] = times;
            let entry = Entry {
                metadata,
                lifetimes: Lifetimes {
                    ttl,
                    refresh,
                    initial_age,
                    while_refreshing,
                    if_error,
                    if_unreachable,
                },
                limit,
                history,
                status: StatusCode::from_u16(status).ok()?,
                headers: headers
                    .iter()
                    .map(|&(name, line)| Some((name.parse().ok()?, &**line)))
                    .collect::<Option<_>>()?,
                body: value.slice_ref(body),
                cost,
                compressed: forms.map(|_| OnceLock::new()),
            };
            entry.adopt_forms(forms.unwrap_or_default().map(|form| form.map(|body| value.slice_ref(body))));
            return Some(Record::Entry(Arc::new(entry)));
        }
        Content::Varies(ttl, names) => {
            (ttl, NoteKind::Varies(Vary(names.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?)))
        }
        Content::Pass(ttl, reason) => (ttl, NoteKind::HitForPass(Reason::named(reason)?)),
        Content::Strike(ttl) => (ttl, NoteKind::ProvisionalHitForPass),
        Content::History(..) | Content::TrustLimit(..) => return None,
    };
    Some(Record::Note(Arc::new(Note { metadata, ttl, kind })))
}

#[cfg(test)]
mod tests;
