//! Validators and ranges: a client's, answered from the entry, and our own, sent to the origin.

use std::ops::RangeInclusive;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};

use super::etag;
use super::record::entry::Entry;
use crate::http::coding::Coding;
use crate::http::fields::{date, is_byte_range, list};

/// More than this many ranges get the whole body, which is cheaper for everyone.
const MOST_RANGES: usize = 16;
/// Several ranges that add up to more than this get the whole body, since a multipart body is
/// copied for each request.
const LARGEST_MULTIPART: usize = 64 << 10;

/// How much of an entry a request is asking for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Portion {
    Whole,
    NotModified,
    Ranges(Vec<RangeInclusive<usize>>),
    Unsatisfiable,
}

pub(crate) fn asks_for_bytes(request: &HeaderMap) -> bool {
    request.get(header::RANGE).is_some_and(is_byte_range)
}

/// Whether a status answers one client's range or condition, and so does not show the whole resource.
pub(crate) fn answers_range_or_condition(status: StatusCode) -> bool {
    matches!(status.as_u16(), 206 | 304 | 412 | 416)
}

/// Turns a HEAD into a GET, and removes what a client sent to get less than the whole response or to
/// steer caches, so that the origin's response can serve everyone.
pub(crate) fn ask_for_whole(Parts { method, headers, .. }: &mut Parts) {
    if *method == Method::HEAD {
        *method = Method::GET;
    }
    // A range in another unit than bytes is part of the key, and stays.
    if asks_for_bytes(headers) {
        headers.remove(header::RANGE);
    }
    for name in [
        header::IF_NONE_MATCH,
        header::IF_MODIFIED_SINCE,
        header::IF_RANGE,
        header::IF_MATCH,
        header::IF_UNMODIFIED_SINCE,
        header::CACHE_CONTROL,
        header::PRAGMA,
    ] {
        headers.remove(name);
    }
}

/// Whether the request has a condition or a range, and so might be for less than the whole entry.
pub(crate) fn is_partial(request: &HeaderMap) -> bool {
    request
        .keys()
        .any(|name| matches!(*name, header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE | header::RANGE))
}

/// Evaluates a request's conditions and range by RFC 9111 §4.3.2, which leaves `If-Match` and `If-Unmodified-Since` to origins.
pub(crate) fn portion(request: &Parts, entry: &Entry) -> Portion {
    let Parts { method, headers, .. } = request;
    if !matches!(*method, Method::GET | Method::HEAD | Method::QUERY)
        || !entry.status.is_success()
        || !is_partial(headers)
    {
        Portion::Whole
    } else if is_unchanged(headers, entry) {
        Portion::NotModified
    } else if method == Method::HEAD {
        // RFC 9110 §14.2: ranges are for GET, and by RFC 10008 for QUERY.
        Portion::Whole
    } else {
        ranges(headers, entry).unwrap_or(Portion::Whole)
    }
}

fn is_unchanged(request: &HeaderMap, entry: &Entry) -> bool {
    if request.contains_key(header::IF_NONE_MATCH) {
        let stored = entry.headers.get(&header::ETAG);
        let is_stored = |tag| stored.as_ref().is_some_and(|stored| etag::matches(stored.as_bytes(), tag));
        return list(request, header::IF_NONE_MATCH).any(|tag| tag == b"*" || is_stored(tag));
    }
    let since = request.get(header::IF_MODIFIED_SINCE).and_then(date);
    let modified =
        || date(&entry.headers.get(&header::LAST_MODIFIED).or_else(|| entry.headers.get(&header::DATE))?);
    since.is_some_and(|since| modified().is_some_and(|modified| modified <= since))
}

fn ranges(request: &HeaderMap, entry: &Entry) -> Option<Portion> {
    let asked = request.get(header::RANGE).filter(|_| entry.status == StatusCode::OK)?;
    // RFC 9110 §13.1.5: only a strong validator can vouch for the bytes that the client already has.
    // A date is not enough for a client that may have been given a compressed form.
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

/// Asks the origin to say 304 if `stale` is still good.
pub(crate) fn add_validators(request: &mut HeaderMap, stale: &Entry) {
    for (validator, condition) in
        [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)]
    {
        if let Some(value) =
            stale.headers.get(&validator).filter(|value| stale.status.is_success() && !etag::is_made(value))
        {
            request.insert(condition, value);
        }
    }
}

/// The entry's headers, updated by those of a 304 (RFC 9111 §3.2 and §4.3.4). `None` if the 304 has
/// another `ETag`, and so is about other content.
pub(crate) fn revalidated(stale: &Entry, mut update: HeaderMap) -> Option<HeaderMap> {
    if let (Some(ours), Some(theirs)) = (stale.headers.get(&header::ETAG), update.get(header::ETAG))
        && !etag::matches(ours.as_bytes(), theirs.as_bytes())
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
