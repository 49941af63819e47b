//! A record as Redis stores it.
//!
//! Version 1 is the byte `1`, a random id of 16 bytes, the key's digest of 32, and then a
//! [`StoredLabel`] and a [`Content`] in postcard. The shapes here are frozen: change one, and it
//! is a new version with a fixture of its own.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, StatusCode};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Raw;

use super::entry::{Entry, Label, Note, Record, Says};
use super::freshness::Life;
use super::marker::{Mark, Subject};
use super::mirror::Stamp;
use super::outcome::Reason;
use super::vary::Vary;
use crate::clock::Moment;

const VERSION: u8 = 1;

/// How many leading bytes tell one stored copy from another.
pub(crate) const ID_END: usize = 17;
const DIGEST_END: usize = ID_END + blake3::OUT_LEN;

#[derive(Serialize, Deserialize)]
struct StoredLabel<'a> {
    /// Microseconds, on Redis's clock.
    stored: i64,
    position: u64,
    path: &'a str,
    marks: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
enum Content<'a> {
    Entry {
        /// The fields of [`Life`] in order, then the cost.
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
}

/// `offset` is Redis's clock less ours, in microseconds.
pub(crate) fn encode(record: &Record, digest: &blake3::Hash, id: [u8; 16], offset: i64) -> Vec<u8> {
    let Label { stored, stamp, subject, .. } = record.label();
    let label = StoredLabel {
        stored: stored.0.saturating_add(offset),
        position: stamp.position,
        path: &subject.path,
        marks: subject.marks.iter().map(|mark| mark.0).collect(),
    };
    let content = match record {
        Record::Entry(entry) => {
            let Life { ttl, refresh, initial_age, while_refreshing, if_error, if_unreachable } = entry.life;
            Content::Entry {
                times: [ttl, refresh, initial_age, while_refreshing, if_error, if_unreachable, entry.cost],
                status: entry.status.as_u16(),
                headers: entry.headers.iter().map(|(name, value)| (name.as_str(), Raw::new(value))).collect(),
                body: Raw::new(&entry.body),
                forms: entry
                    .packed
                    .is_some()
                    .then(|| entry.forms().map(|form| form.map(|body| Raw::new(body)))),
            }
        }
        Record::Note(note) => match &note.says {
            Says::Varies(vary) => Content::Varies(note.ttl, vary.0.iter().map(HeaderName::as_str).collect()),
            Says::Pass(reason) => Content::Pass(note.ttl, reason.name()),
            Says::Strike => Content::Strike(note.ttl),
        },
    };
    let mut value = Vec::with_capacity(record.weight());
    value.push(VERSION);
    value.extend(id);
    value.extend(digest.as_bytes());
    // Writing to a vector cannot fail, and an empty value would only be a miss.
    postcard::to_io(&(label, content), &mut value).map(std::mem::take).unwrap_or_default()
}

/// Needs only the start of the value. Returns what follows the label too.
pub(crate) fn decode_label(value: &[u8], offset: i64, now: Moment) -> Option<(Label, &[u8])> {
    let rest = value.get(DIGEST_END..).filter(|_| value[0] == VERSION)?;
    let (label, rest): (StoredLabel, _) = postcard::take_from_bytes(rest).ok()?;
    let stored = Moment(label.stored.saturating_sub(offset)).min(now);
    let subject = Subject { path: label.path.into(), marks: label.marks.into_iter().map(Mark).collect() };
    Some((Label::new(stored, Stamp { position: label.position, ticket: 0 }, subject), rest))
}

/// `None` for anything but a whole record that was stored under this `digest`. The record shares `value`.
pub(crate) fn decode(value: &Bytes, digest: &blake3::Hash, offset: i64, now: Moment) -> Option<Record> {
    if value.get(ID_END..DIGEST_END)? != digest.as_bytes() {
        return None;
    }
    let (label, rest) = decode_label(value, offset, now)?;
    let (content, []) = postcard::take_from_bytes(rest).ok()? else { return None };
    let (ttl, says) = match content {
        Content::Entry { times, status, headers, body, forms } => {
            let [ttl, refresh, initial_age, while_refreshing, if_error, if_unreachable, cost] = times;
            let entry = Entry {
                label,
                life: Life { ttl, refresh, initial_age, while_refreshing, if_error, if_unreachable },
                status: StatusCode::from_u16(status).ok()?,
                headers: headers
                    .iter()
                    .map(|&(name, line)| Some((name.parse().ok()?, &**line)))
                    .collect::<Option<_>>()?,
                body: value.slice_ref(body),
                cost,
                packed: forms.map(|_| OnceLock::new()),
            };
            entry.adopt_forms(forms.unwrap_or_default().map(|form| form.map(|body| value.slice_ref(body))));
            return Some(Record::Entry(Arc::new(entry)));
        }
        Content::Varies(ttl, names) => {
            (ttl, Says::Varies(Vary(names.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?)))
        }
        Content::Pass(ttl, reason) => (ttl, Says::Pass(Reason::named(reason)?)),
        Content::Strike(ttl) => (ttl, Says::Strike),
    };
    Some(Record::Note(Arc::new(Note { label, ttl, says })))
}

#[cfg(test)]
mod tests;
