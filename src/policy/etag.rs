//! Entity tags (RFC 9110 §8.8.3), and the ones that the cache makes or derives.
//!
//! A strong tag vouches for exact bytes, so a compressed form cannot have the origin's. It gets a
//! weak one with a suffix, from which the origin's can be restored when a client sends it back.

use std::borrow::Cow;

use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::rules::Rules;
use crate::http::fields::list;

const SUFFIX: &[u8] = b"+coded";
/// The start of a tag that the cache made.
const MADE: &str = "\"herdless-";

/// Whether the `etag` setting gives this response a tag.
pub(crate) fn is_wanted(rules: &Rules, status: StatusCode, response: &HeaderMap) -> bool {
    rules.etag
        && status == StatusCode::OK
        && !response.contains_key(header::ETAG)
        && !response.contains_key(header::LAST_MODIFIED)
}

/// Gives a response a strong tag. It depends on the content alone, so it is the same on every
/// instance and after every refresh that changes nothing.
pub(crate) fn add_made(response: &mut HeaderMap, body: &[u8]) {
    let media = response.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let hash = blake3::Hasher::new().update(media).update(b"\n").update(body).finalize();
    let tag = HeaderValue::try_from(format!("{MADE}{}\"", &hash.to_hex()[..32]));
    response.extend(tag.ok().map(|tag| (header::ETAG, tag)));
}

/// Whether the cache made this tag, in which case it means nothing to the origin.
pub(super) fn is_made(tag: &HeaderValue) -> bool {
    tag.as_bytes().starts_with(MADE.as_bytes())
}

/// Whether two tags stand for the same content, by weak comparison.
pub(super) fn matches(a: &[u8], b: &[u8]) -> bool {
    let (a, b) = (original(a), original(b));
    a.strip_prefix(b"W/").unwrap_or(&a) == b.strip_prefix(b"W/").unwrap_or(&b)
}

/// The tag for the same content in another content coding: `"7"` becomes `W/"7+coded"`.
pub(crate) fn recoded(tag: &HeaderValue) -> Option<HeaderValue> {
    if tag.as_bytes().starts_with(b"W/") {
        return Some(tag.clone());
    }
    let (start, quote) = split_closing_quote(tag.as_bytes());
    HeaderValue::from_bytes(&[b"W/", start, SUFFIX, quote].concat()).ok()
}

/// Puts the origin's own tags back into a request's conditions.
pub(crate) fn restore_in(request: &mut HeaderMap) {
    for name in [header::IF_MATCH, header::IF_NONE_MATCH] {
        let tags: Vec<_> = list(request, &name).map(original).collect();
        if tags.iter().any(|tag| matches!(tag, Cow::Owned(_)))
            && let Ok(restored) = HeaderValue::from_bytes(&tags.join(&b", "[..]))
        {
            request.insert(name, restored);
        }
    }
}

/// The inverse of [`recoded`]. Any other tag is its own original.
fn original(tag: &[u8]) -> Cow<'_, [u8]> {
    let (start, quote) = split_closing_quote(tag);
    let strong = start.strip_prefix(b"W/").and_then(|start| start.strip_suffix(SUFFIX));
    strong.map_or(tag.into(), |start| [start, quote].concat().into())
}

/// Some origins leave the quotes off their tags.
fn split_closing_quote(tag: &[u8]) -> (&[u8], &[u8]) {
    tag.split_at(tag.len() - usize::from(tag.ends_with(b"\"")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::headers;

    #[test]
    fn every_kind_of_tag_comes_back_as_the_origin_gave_it() {
        for tag in [r#""7""#, r#"W/"7""#, "7"] {
            let given = recoded(&tag.parse().unwrap()).unwrap();
            let mut request = headers(&[("if-match", &format!(r#""other", {}"#, given.to_str().unwrap()))]);

            restore_in(&mut request);

            assert!(given.as_bytes().starts_with(b"W/") && matches(given.as_bytes(), tag.as_bytes()));
            assert_eq!(request["if-match"], format!(r#""other", {tag}"#));
        }
    }
}
