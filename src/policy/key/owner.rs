//! The tag of everything that is stored for one credential, so that one purge can end it all.

use http::{HeaderMap, HeaderName, header};

use super::KeyParts;
use super::credential_names::names_a_secret;
use super::credentials::cookies;
use super::harmless::is_harmless;
use crate::http::fields::cut;
use crate::policy::rules::{Credentials, Rules};
use crate::purge::marker::KeyHash;

/// The tag of a token, which is the same whatever scheme it came with.
pub(crate) fn token_tag(sent: &[u8]) -> KeyHash {
    tag(sent.rsplit(|&byte| byte == b' ').next().unwrap_or_default())
}

/// Tags are stored in Redis and hashed weakly, so a secret is hashed properly first.
fn tag(secret: &[u8]) -> KeyHash {
    KeyHash::tag(format!("session:{}", blake3::hash(secret)).as_bytes())
}

impl Rules {
    /// The tag of a request's credential. That is its `[session]` token, or else all that
    /// `credential_headers` name taken together, or else the headers whose names say that they are secrets.
    pub(crate) fn credential_tag(&self, request: &HeaderMap) -> Option<KeyHash> {
        let in_header = self.session_header.as_ref().and_then(|name| Some(request.get(name)?.as_bytes()));
        let in_cookie = self.session_cookie.as_ref().and_then(|wanted| {
            cookies(request).find_map(|(name, value)| (name == wanted.as_bytes()).then_some(value))
        });
        if let Some(token) = in_header.or(in_cookie) {
            return Some(token_tag(token));
        }
        let is_ignored =
            |name: &[u8], value| name == b"cookie" && self.ignore_cookies.matches(cut(value, b'=').0);
        let mut lines: Vec<_> =
            self.credentials_in(request).filter(|&(name, value)| !is_ignored(name, value)).collect();
        if lines.is_empty() {
            let secrets =
                request.iter().filter(|(name, _)| !is_harmless(name) && names_a_secret(name.as_str()));
            lines.extend(secrets.map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes())));
        }
        if lines.is_empty() {
            return None;
        }
        lines.sort_unstable();
        let mut parts = KeyParts::default();
        parts.push_list(lines.iter().flat_map(|&(name, value)| [name, value]));
        Some(tag(parts.as_bytes()))
    }

    /// Whether a request's entry is its credential's own. `variant` are the headers that pick its variant.
    pub(crate) fn keys_credential<'a>(
        &'a self,
        request: &HeaderMap,
        variant: impl Iterator<Item = &'a HeaderName>,
    ) -> bool {
        let is_credential = |name: &HeaderName| {
            (name == header::COOKIE
                || names_a_secret(name.as_str())
                || self.credential_headers.contains(name))
                && request.contains_key(name)
        };
        (self.credentials == Some(Credentials::Partition) && self.has_credentials(request))
            || variant.chain(&self.key.headers).any(is_credential)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::headers;

    fn tag_of(request: &[(&'static str, &str)]) -> Option<KeyHash> {
        Rules::default().credential_tag(&headers(request))
    }

    #[test]
    fn a_credential_that_many_share_does_not_stand_for_each_of_them() {
        let key = ("x-api-key", "public");
        assert_ne!(tag_of(&[key, ("authorization", "ann")]), tag_of(&[key, ("authorization", "bob")]));
        assert_eq!(tag_of(&[("x-tenant-id", "7"), ("x-csrf-token", "1"), ("cookie", "_ga=1")]), None);
    }

    #[test]
    fn order_and_ignored_cookies_make_no_difference() {
        assert_eq!(tag_of(&[("cookie", "a=1; _ga=7; b=2")]), tag_of(&[("cookie", "b=2; a=1")]));
        assert!(tag_of(&[("x-auth-token", "ann")]).is_some());
    }
}
