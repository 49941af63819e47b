//! The one comparison of two answers: by status and decoded body, less the route's `volatile` fields.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use smallvec::SmallVec;

use super::record::entry::Entry;
use super::rules::Rules;
use crate::http::coding::Coding;
use crate::http::json::{FieldPointer, Json, Step};

/// How an answer compares with an earlier one to the same request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Unchanged,
    Changed,
}

/// What `verify` found of a hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verified {
    Same,
    Different,
    /// The origin would have refused the request, so the hit may have been a leak.
    Denied,
}

impl Verified {
    pub(crate) fn of(change: Change, cached: StatusCode, origin: StatusCode) -> Self {
        let is_refusal = |status| matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        match change {
            Change::Unchanged => Self::Same,
            Change::Changed if is_refusal(origin) && !is_refusal(cached) => Self::Denied,
            Change::Changed => Self::Different,
        }
    }
}

/// What is compared of an answer. Other headers are left out, since most answers have a `Date` or an id.
#[derive(Clone, PartialEq)]
pub(crate) struct Content {
    pub(crate) status: StatusCode,
    pub(crate) coding: Option<Coding>,
    pub(crate) body: Bytes,
}

impl Content {
    pub(crate) fn new(status: StatusCode, headers: &HeaderMap, body: Bytes) -> Self {
        Self { status, coding: Coding::of(headers), body }
    }

    pub(crate) fn of(entry: &Entry) -> Self {
        let coding =
            entry.headers.get(&header::CONTENT_ENCODING).map(|line| (header::CONTENT_ENCODING, line));
        Self::new(entry.status, &coding.into_iter().collect(), entry.body.clone())
    }

    /// The most bytes that [`Self::is_same`] may have to work through for this side.
    pub(crate) fn work(&self, rules: &Rules) -> usize {
        if self.coding.is_some() { rules.max_body } else { self.body.len() }
    }

    pub(crate) fn is_same(&self, other: &Self, rules: &Rules) -> bool {
        if self == other || self.status != other.status {
            return self == other;
        }
        let (ours, theirs) = (self.decoded(rules.max_body), other.decoded(rules.max_body));
        ours == theirs
            || (!rules.volatile.is_empty()
                && digest(&ours, &rules.volatile) == digest(&theirs, &rules.volatile))
    }

    /// The body without its content coding, or as it is if it is damaged or would be over `limit`.
    pub(crate) fn decoded(&self, limit: usize) -> Cow<'_, [u8]> {
        let plain = self.coding.and_then(|coding| coding.decompress(&self.body, limit).ok());
        plain.filter(|plain| plain.len() <= limit).map_or(Cow::Borrowed(&self.body), Cow::Owned)
    }
}

/// A hash of a decoded body, less its `volatile` fields.
pub(crate) fn digest(body: &[u8], volatile: &[FieldPointer]) -> blake3::Hash {
    let Some(json) = (!volatile.is_empty()).then(|| Json::parse(body).ok()).flatten() else {
        return blake3::hash(body);
    };
    let mut hasher = blake3::Hasher::new();
    hash_without(json, &volatile.iter().map(|pointer| &pointer.steps[..]).collect::<Vec<_>>(), &mut hasher);
    hasher.finalize()
}

/// Each of `skipped` is the rest of a pointer, from `json` down.
fn hash_without(json: Json, skipped: &[&[String]], hasher: &mut blake3::Hasher) {
    if skipped.is_empty() || !json.is_container() {
        hasher.update(json.as_bytes()).update(b"\0");
        return;
    }
    hasher.update(&json.as_bytes()[..1]);
    // The hashes of an object's fields are added up, so that their order does not count.
    let mut fields = 0_u128;
    for (step, member) in json.members() {
        let steps = skipped.iter().filter_map(|steps| steps.split_first());
        let below: SmallVec<[_; 4]> =
            steps.filter(|(first, _)| *first == "*" || step.is(first)).map(|(_, rest)| rest).collect();
        match step {
            _ if below.iter().any(|rest| rest.is_empty()) => {}
            Step::Index(index) => hash_without(member, &below, hasher.update(&index.to_le_bytes())),
            Step::Name(name) => {
                let (name, mut field, mut hash) = (name.decode(), blake3::Hasher::new(), [0; 16]);
                hash_without(member, &below, field.update(&name.len().to_le_bytes()).update(name.as_bytes()));
                hash.copy_from_slice(&field.finalize().as_bytes()[..16]);
                fields = fields.wrapping_add(u128::from_le_bytes(hash));
            }
        }
    }
    hasher.update(&fields.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(body: &str) -> Content {
        Content { status: StatusCode::OK, coding: None, body: body.to_owned().into() }
    }

    fn is_same(volatile: &[&str], a: &str, b: &str) -> bool {
        let volatile = volatile.iter().map(|text| FieldPointer::parse(text).unwrap()).collect();
        plain(a).is_same(&plain(b), &Rules { volatile, ..Rules::default() })
    }

    #[test]
    fn only_the_volatile_fields_are_left_out() {
        assert!(is_same(&["/at", "/a~1b/c"], r#"{"at":1,"n":1,"a/b":{"c":1}}"#, r#"{"n":1,"a/b":{"c":2}}"#));
        assert!(is_same(&["/rows/*/at"], r#"{"rows":[{"at":1},{"at":2}]}"#, r#"{"rows":[{"at":3},{}]}"#));
        assert!(!is_same(&["/rows/*/at"], r#"{"rows":[{"at":1},{"at":2}]}"#, r#"{"rows":[{"at":1}]}"#));
        assert!(!is_same(&["/at"], r#"{"at":1,"n":{"at":1}}"#, r#"{"at":1,"n":{"at":2}}"#));
        assert!(!is_same(&["/at"], "<p>1</p>", "<p>2</p>"));
    }

    #[test]
    fn the_order_of_fields_does_not_count_and_that_of_a_list_does() {
        assert!(is_same(&["/at"], r#"{"a":"\ud83d","b":NaN,"at":1}"#, r#"{"at":2,"b":NaN,"a":"\ud83d"}"#));
        assert!(!is_same(&["/at"], r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#));
        assert!(!is_same(&["/*/at"], "[1,2]", "[2,1]"));
    }

    #[test]
    fn numbers_too_long_for_a_float_still_differ() {
        assert!(!is_same(&["/at"], r#"{"n":100000000000000000000001}"#, r#"{"n":100000000000000000000002}"#));
    }

    #[test]
    fn the_status_counts_and_the_content_coding_does_not() {
        let (soup, rules) = (plain(&"soup ".repeat(100)), Rules::default());
        let body = Coding::Gzip.compress(&soup.body).unwrap().into();
        assert!(soup.is_same(&Content { coding: Some(Coding::Gzip), body, ..soup.clone() }, &rules));
        assert!(!soup.is_same(&Content { status: StatusCode::NOT_FOUND, ..soup.clone() }, &rules));
    }
}
