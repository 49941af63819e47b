//! Validators and ranges: a client's, answered from the entry, and our own, sent to the origin.

use std::ops::RangeInclusive;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};

use super::coding::Coding;
use super::entry::Entry;
use super::fields::{date, list};

/// More than this many ranges get the whole body, which is cheaper for everyone.
const MOST_RANGES: usize = 16;
/// So do several ranges that come to more than this, since those are copied for each request.
const LARGEST_MULTIPART: usize = 64 << 10;

/// What a client may send to get less than the whole answer, or to steer a cache. No fill carries them.
pub(crate) const CLIENT_ONLY: [HeaderName; 8] = [
    header::IF_NONE_MATCH,
    header::IF_MODIFIED_SINCE,
    header::RANGE,
    header::IF_RANGE,
    header::IF_MATCH,
    header::IF_UNMODIFIED_SINCE,
    header::CACHE_CONTROL,
    header::PRAGMA,
];

/// How much of an entry a request is asking for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Portion {
    Whole,
    NotModified,
    Ranges(Vec<RangeInclusive<usize>>),
    Unsatisfiable,
}

/// Whether the request might be for less than the whole.
pub(crate) fn is_partial(request: &HeaderMap) -> bool {
    request
        .keys()
        .any(|name| matches!(*name, header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE | header::RANGE))
}

/// RFC 9111 §4.3.2, which leaves `If-Match` and `If-Unmodified-Since` to origins.
pub(crate) fn portion(request: &HeaderMap, entry: &Entry) -> Portion {
    if !entry.status.is_success() || !is_partial(request) {
        Portion::Whole
    } else if is_unchanged(request, entry) {
        Portion::NotModified
    } else {
        ranges(request, entry).unwrap_or(Portion::Whole)
    }
}

fn is_unchanged(request: &HeaderMap, entry: &Entry) -> bool {
    if request.contains_key(header::IF_NONE_MATCH) {
        let tag = entry.headers.get(&header::ETAG);
        let ours = tag.as_ref().map(|tag| opaque(tag.as_bytes()));
        return list(request, header::IF_NONE_MATCH).any(|tag| tag == b"*" || Some(opaque(tag)) == ours);
    }
    let since = request.get(header::IF_MODIFIED_SINCE).and_then(date);
    let modified =
        || date(&entry.headers.get(&header::LAST_MODIFIED).or_else(|| entry.headers.get(&header::DATE))?);
    since.is_some_and(|since| modified().is_some_and(|modified| modified <= since))
}

fn ranges(request: &HeaderMap, entry: &Entry) -> Option<Portion> {
    let asked = request.get(header::RANGE).filter(|_| entry.status == StatusCode::OK)?;
    // RFC 9110 §13.1.5: only a strong validator can vouch for the bytes that the client already has.
    // A date does not say whether those were compressed.
    let may_be_compressed = entry.compressed.is_some() && Coding::wanted(request).is_some();
    let vouches = |theirs: &HeaderValue| {
        !theirs.as_bytes().starts_with(b"W/")
            && (entry.headers.get(&header::ETAG).as_ref() == Some(theirs)
                || (!may_be_compressed && entry.headers.get(&header::LAST_MODIFIED).as_ref() == Some(theirs)))
    };
    if !request.get(header::IF_RANGE).is_none_or(vouches) {
        return None;
    }
    let parsed =
        parse_range_header(asked.to_str().ok()?).ok().filter(|parsed| parsed.len() <= MOST_RANGES)?;
    match parsed.validate(entry.body.len() as u64) {
        Ok(ranges) => {
            let index = |offset: &u64| usize::try_from(*offset).ok();
            let ranges = ranges.iter().map(|range| Some(index(range.start())?..=index(range.end())?));
            let ranges: Vec<_> = ranges.collect::<Option<_>>()?;
            let length: usize = ranges.iter().map(|range| range.end() + 1 - range.start()).sum();
            (ranges.len() == 1 || (1..=LARGEST_MULTIPART).contains(&length))
                .then_some(Portion::Ranges(ranges))
        }
        Err(RangeUnsatisfiableError::Invalid(_) | RangeUnsatisfiableError::Rejected(_)) => None,
        Err(_) => Some(Portion::Unsatisfiable),
    }
}

/// An entity tag as weak comparison sees it.
fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

/// The tag of the same content in other bytes.
pub(crate) fn weakened(tag: &HeaderValue) -> Option<HeaderValue> {
    HeaderValue::from_bytes(&[b"W/", opaque(tag.as_bytes())].concat()).ok()
}

/// Asks the origin to say 304 if `stale` is still good.
pub(crate) fn add_validators(request: &mut HeaderMap, stale: &Entry) {
    for (validator, condition) in
        [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)]
    {
        if let Some(value) = stale.headers.get(&validator).filter(|_| stale.status.is_success()) {
            request.insert(condition, value);
        }
    }
}

/// RFC 9111 §3.2 and §4.3.4: the entry's fields, updated by a 304. `None` if that is about other content.
pub(crate) fn revalidated(stale: &Entry, mut update: HeaderMap) -> Option<HeaderMap> {
    if let (Some(ours), Some(theirs)) = (stale.headers.get(&header::ETAG), update.get(header::ETAG))
        && opaque(ours.as_bytes()) != opaque(theirs.as_bytes())
    {
        return None;
    }
    // These describe the stored bytes, which have not changed.
    for name in
        ["content-length", "content-encoding", "content-range", "content-md5", "content-digest", "etag"]
    {
        update.remove(name);
    }
    let kept =
        stale.headers.to_send().filter(|&(name, _)| name != header::DATE && !update.contains_key(name));
    let mut merged: HeaderMap = kept.map(|(name, value)| (name.clone(), value)).collect();
    merged.extend(update);
    Some(merged)
}
