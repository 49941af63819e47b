//! The request headers that are keyed without being asked for.
//!
//! An origin that never expected a cache sends no `Vary`, and no list can name every header that says
//! who is asking. So each header picks a variant, as if the origin had listed it in `Vary`, unless it is
//! known to be harmless or the route ignores it.

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use smallvec::SmallVec;

use super::credential_names::suggests_credential;
use super::harmless::is_harmless;
use super::overrides;
use super::parts::KeyParts;
use super::vary::Vary;
use crate::policy::rules::{Credentials, Rules};

/// Those of one request. Both lists are sorted.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyedHeaders {
    /// Each line of a header that can override the URL, host or method. These go in the key before any `Vary`.
    overrides: Vec<(HeaderName, Vec<u8>)>,
    /// The implicit `Vary`. A browser's has two names.
    implicit: SmallVec<[HeaderName; 2]>,
}

impl KeyedHeaders {
    /// Leaves out headers that `rules` key on already, and those that `is_masked` from the origin.
    pub(crate) fn of(
        request: &Parts,
        rules: &Rules,
        is_masked: impl Fn(&HeaderName, &HeaderValue) -> bool,
    ) -> Self {
        let mut keyed = Self::default();
        for (name, value) in &request.headers {
            if is_harmless(name) || rules.key.headers.contains(name) || is_masked(name, value) {
                continue;
            }
            if overrides::is_override(name) {
                // A pattern such as `x-*` is not meant to let one client choose another's page.
                if !rules.key.ignore_headers.0.iter().any(|ignored| ignored == name.as_str()) {
                    keyed
                        .overrides
                        .extend(overrides::keyed_part(name, value).map(|part| (name.clone(), part)));
                }
            } else if is_implicit(name, value, &request.method, rules) && keyed.implicit.last() != Some(name)
            {
                keyed.implicit.push(name.clone());
            }
        }
        keyed.overrides.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        // By length first, which is quicker.
        keyed
            .implicit
            .sort_unstable_by(|a, b| (a.as_str().len(), a.as_str()).cmp(&(b.as_str().len(), b.as_str())));
        keyed
    }

    /// The names of them all.
    pub(crate) fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.overrides.chunk_by(|a, b| a.0 == b.0).map(|lines| &lines[0].0).chain(&self.implicit)
    }

    pub(super) fn push_overrides(&self, key: &mut KeyParts) {
        if !self.overrides.is_empty() {
            // A variant's key goes on with a header's name, which is never empty, so the two cannot collide.
            key.push("");
            key.push_list(self.overrides.iter().flat_map(|(name, part)| [name.as_str().as_bytes(), part]));
        }
    }

    /// The implicit `Vary`, less the names in the origin's own.
    pub(crate) fn beyond<'a>(&'a self, vary: &'a [HeaderName]) -> impl Iterator<Item = &'a HeaderName> {
        self.implicit.iter().filter(|name| !vary.contains(name))
    }

    /// Whether the header is keyed, and is not one that only makes the origin answer for another URL.
    pub(crate) fn may_name_the_user(&self, name: &HeaderName) -> bool {
        self.implicit.contains(name)
            || (self.overrides.iter().any(|(keyed, _)| keyed == name) && suggests_credential(name.as_str()))
    }

    /// Whether the origin's `Vary` has a name that is in the implicit one too.
    pub(crate) fn overlaps(&self, vary: &Vary) -> bool {
        vary.contains_any(&self.implicit)
    }

    /// Narrows `key` to the request's variant. `vary` is the origin's, and has narrowed it already.
    pub(crate) fn select(&self, key: &mut KeyParts, vary: &[HeaderName], request: &HeaderMap) {
        for name in self.beyond(vary) {
            // No part of `vary` starts with an empty list, so what follows cannot be taken for one.
            key.end_list();
            key.push(name);
            key.push_field(request, name);
        }
    }

    /// The keyed part of each line of the headers that can override the URL, host or method.
    pub(crate) fn overrides(&self) -> &[(HeaderName, Vec<u8>)] {
        &self.overrides
    }
}

/// The lines of a request's headers that are in its implicit `Vary`.
pub(super) fn implicit_lines<'a>(
    request: &'a HeaderMap,
    rules: &'a Rules,
) -> impl Iterator<Item = &'a HeaderValue> {
    let is_keyed = |(name, value): &(&HeaderName, &HeaderValue)| {
        !is_harmless(name) && is_implicit(name, value, &Method::GET, rules)
    };
    request.iter().filter(is_keyed).map(|(_, value)| value)
}

/// Whether a line of a header that is not harmless puts the header in the implicit `Vary`.
#[inline]
fn is_implicit(name: &HeaderName, value: &HeaderValue, method: &Method, rules: &Rules) -> bool {
    let is_handled = match *name {
        header::ACCEPT => value == "*/*",
        header::ACCEPT_LANGUAGE => value == "*",
        // These are keyed along with a body.
        header::CONTENT_TYPE | header::CONTENT_ENCODING => !matches!(*method, Method::GET | Method::HEAD),
        _ => {
            rules.credential_headers.contains(name)
                || rules.session_header.as_ref() == Some(name)
                || (rules.credentials == Some(Credentials::Ignore) && name == header::AUTHORIZATION)
        }
    };
    let is_ignored =
        rules.key.ignore_headers.matches(name.as_str().as_bytes()) || rules.key.ignore_vary.contains(name);
    // An origin that states its own lifetimes knows about caches, so its `Vary` is believed.
    !is_handled && !is_ignored && (!rules.follows_origin() || suggests_credential(name.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::{Freshness, Globs};
    use crate::policy::testing::headers;

    fn key_under(rules: &Rules, lines: &[(&'static str, &str)]) -> Vec<u8> {
        let mut head = http::Request::new(()).into_parts().0;
        head.headers = headers(lines);
        let (keyed, mut key) = (KeyedHeaders::of(&head, rules, |_, _| false), KeyParts::default());
        keyed.push_overrides(&mut key);
        keyed.select(&mut key, &[], &head.headers);
        key.as_bytes().into()
    }

    fn key(lines: &[(&'static str, &str)]) -> Vec<u8> {
        key_under(&Rules::default(), lines)
    }

    #[test]
    fn addresses_byte_ranges_and_accepting_anything_are_not_keyed() {
        let lines = [
            ("x-forwarded-for", "192.0.2.1"),
            ("forwarded", "For=192.0.2.1;by=x"),
            ("range", "bytes=0-1"),
            ("accept", "*/*"),
            ("accept-language", "*"),
        ];
        assert!(key(&lines).is_empty());
        assert_eq!(
            key(&[("forwarded", "for=192.0.2.1;host=a")]),
            key(&[("forwarded", "for=192.0.2.2;host=a")])
        );
    }

    #[test]
    fn the_order_of_headers_does_not_matter_but_that_of_lines_and_hops_does() {
        let (port, prefix) = (("x-forwarded-port", "1"), ("x_forwarded_prefix", "/a"));
        let (sudo, role) = (("sudo", "a"), ("role", "b"));
        assert_eq!(key(&[port, sudo, prefix, role]), key(&[role, prefix, port, sudo]));
        assert_ne!(key(&[port, prefix]), key(&[port]));
        assert_ne!(key(&[sudo, ("sudo", "b")]), key(&[("sudo", "b"), sudo]));
        assert_ne!(key(&[("sudo", "")]), key(&[]));
        assert_ne!(key(&[("forwarded", "host=a, for=b")]), key(&[("forwarded", "for=b, host=a")]));
    }

    #[test]
    fn only_its_own_name_ignores_a_header_that_overrides_the_url() {
        let is_keyed = |ignored: &str, name| {
            let mut rules = Rules::default();
            rules.key.ignore_headers = Globs(vec![ignored.into()]);
            !key_under(&rules, &[(name, "1")]).is_empty()
        };
        assert!(!is_keyed("*", "sudo") && !is_keyed("x-original-url", "x-original-url"));
        assert!(is_keyed("*", "x-original-url") && is_keyed("x-*", "x-original-url"));
    }

    #[test]
    fn an_origin_that_states_its_lifetimes_is_believed_except_about_credentials() {
        let rules = Rules { freshness: Freshness::Origin, ..Rules::default() };
        assert!(key_under(&rules, &[("accept", "text/csv"), ("x-theme", "dark")]).is_empty());
        for name in ["x-auth-token", "sudo", "x-hasura-role", "x-organization-id", "x-ssl-client-s-dn"] {
            assert!(!key_under(&rules, &[(name, "1")]).is_empty(), "{name}");
        }
    }
}
