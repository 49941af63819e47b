//! Entity tags (RFC 9110 §8.8.3).

use http::HeaderValue;

/// Whether two tags stand for the same content, by weak comparison.
pub(super) fn matches(a: &[u8], b: &[u8]) -> bool {
    opaque(a) == opaque(b)
}

/// The tag for the same content in another content coding.
pub(crate) fn recoded(tag: &HeaderValue) -> Option<HeaderValue> {
    HeaderValue::from_bytes(&[b"W/", opaque(tag.as_bytes())].concat()).ok()
}

fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}
