//! Request headers that make an origin answer for another URL, host or method than the request line
//! names. Origins never list them in `Vary`, so they are keyed even where its `Vary` is believed.

use http::{HeaderName, HeaderValue, header};

use crate::http::fields::{cut, is_byte_range, is_same_name, members};

/// A header is one of them if its name has one of these words, as `X-Original-URL` does.
const WORDS: [&str; 4] = ["forwarded", "original", "override", "rewrite"];
const OTHER_NAMES: [&str; 12] = [
    "range",
    "range-unit",
    "script-name",
    "front-end-https",
    "x-http-method",
    "x-replaced-path",
    "x-ingress-path",
    "x-script-name",
    "x-host",
    "x-real-host",
    "x-scheme",
    "x-url-scheme",
];

/// The part of an overriding header that can change what the origin answers for, if any can.
pub(super) fn keyed_part(name: &HeaderName, value: &HeaderValue) -> Option<Vec<u8>> {
    match *name {
        header::FORWARDED => Some(without_addresses(value.as_bytes())).filter(|rest| !rest.is_empty()),
        // The cache cuts byte ranges from the whole entry. Any other unit is the origin's pagination.
        header::RANGE if is_byte_range(value) => None,
        _ => Some(value.as_bytes().into()),
    }
}

pub(super) fn is_override(name: &HeaderName) -> bool {
    // Nearly every request has these two.
    !matches!(*name, header::ACCEPT | header::ACCEPT_LANGUAGE)
        && (name.as_str().split(['-', '_']).any(|word| WORDS.contains(&word))
            || OTHER_NAMES.iter().any(|known| is_same_name(name.as_str().as_bytes(), known)))
}

/// A `Forwarded` value (RFC 7239) less its `for` and `by`, which would give every client its own entries.
fn without_addresses(forwarded: &[u8]) -> Vec<u8> {
    let is_address = |pair: &[u8]| {
        [b"for".as_slice(), b"by"].iter().any(|name| cut(pair, b'=').0.eq_ignore_ascii_case(name))
    };
    let hop = |hop: &[u8]| {
        hop.split(|&byte| byte == b';').filter(|pair| !is_address(pair)).collect::<Vec<_>>().join(&b';')
    };
    // Empty hops keep their places, because an origin may read only the first hop or only the last.
    let hops: Vec<_> = members(forwarded).map(hop).collect();
    if hops.iter().all(Vec::is_empty) { Vec::new() } else { hops.join(&b',') }
}
