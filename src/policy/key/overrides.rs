//! Request headers that make an origin answer for another URL, host, method or page than the request
//! line names. Whichever of them a request has are part of its key, so they shape only its own answer.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::http::fields::{cut, is_byte_range, is_same_name, members};
use crate::policy::rules::Rules;

const NAMES: [&str; 6] =
    ["forwarded", "range", "range-unit", "script-name", "front-end-https", "cloudfront-forwarded-proto"];
/// The names that start with `X-`, without that, and apart from `X-Forwarded-*`.
const NAMES_AFTER_X: [&str; 20] = [
    // The method.
    "http-method-override",
    "http-method",
    "method-override",
    "original-method",
    // The path.
    "original-url",
    "original-uri",
    "rewrite-url",
    "replaced-path",
    "envoy-original-path",
    "original-prefix",
    "script-name",
    "ingress-path",
    // The host.
    "host",
    "original-host",
    "real-host",
    "envoy-original-host",
    "http-host-override",
    // The scheme.
    "scheme",
    "url-scheme",
    "original-proto",
];

/// The overriding headers of one request, sorted by name. Most requests have none.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct Overrides(Vec<(HeaderName, Vec<u8>)>);

impl Overrides {
    /// Leaves out headers that `rules` key on already, and those that `is_masked` from the origin.
    pub(crate) fn of(
        request: &HeaderMap,
        rules: &Rules,
        is_masked: impl Fn(&HeaderName, &HeaderValue) -> bool,
    ) -> Self {
        let mut found = Vec::new();
        for name in
            request.keys().filter(|name| is_override(name.as_str()) && !rules.key.headers.contains(name))
        {
            let values = request.get_all(name).into_iter().filter(|value| !is_masked(name, value));
            found.extend(values.filter_map(|value| Some((name.clone(), keyed_part(name, value)?))));
        }
        found.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        Self(found)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Names and values by turns.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value])
    }
}

/// The part of an overriding header that can change what the origin answers for, if any can.
fn keyed_part(name: &HeaderName, value: &HeaderValue) -> Option<Vec<u8>> {
    match *name {
        header::FORWARDED => Some(without_addresses(value.as_bytes())).filter(|rest| !rest.is_empty()),
        // The cache cuts byte ranges from the whole entry. Any other unit is the origin's pagination.
        header::RANGE if is_byte_range(value) => None,
        _ => Some(value.as_bytes().into()),
    }
}

fn is_override(name: &str) -> bool {
    match name.as_bytes() {
        [b'x', b'-' | b'_', rest @ ..] => match rest.split_at_checked("forwarded-".len()) {
            Some((b"forwarded-" | b"forwarded_", what)) => !matches!(what, b"for" | b"by"),
            _ => NAMES_AFTER_X.iter().any(|known| is_same_name(rest, known)),
        },
        name => NAMES.iter().any(|known| is_same_name(name, known)),
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::headers;

    fn of(lines: &[(&'static str, &str)]) -> Overrides {
        Overrides::of(&headers(lines), &Rules::default(), |_, _| false)
    }

    #[test]
    fn addresses_and_byte_ranges_are_not_keyed() {
        assert!(
            of(&[
                ("x-forwarded-for", "192.0.2.1"),
                ("forwarded", "For=192.0.2.1;by=x"),
                ("range", "bytes=0-1")
            ])
            .is_empty()
        );
        assert_eq!(
            of(&[("forwarded", "for=192.0.2.1;host=a")]),
            of(&[("forwarded", "for=192.0.2.2;host=a")])
        );
    }

    #[test]
    fn the_order_of_headers_does_not_matter_but_that_of_hops_does() {
        let (port, prefix) = (("x-forwarded-port", "1"), ("x_forwarded_prefix", "/a"));
        assert_eq!(of(&[port, prefix]), of(&[prefix, port]));
        assert_ne!(of(&[port, prefix]), of(&[port]));
        assert_ne!(of(&[("forwarded", "host=a, for=b")]), of(&[("forwarded", "for=b, host=a")]));
    }
}
