//! Which requests say who is asking, and the cookies that do not count.

use http::{HeaderMap, HeaderValue, header};
use serde_json::Value;

use super::claims::jwt_parts;
use super::headers::implicit_lines;
use crate::http::fields::cut;
use crate::policy::rules::{Credentials, Rules};

/// Each cookie as it was sent: `name=value`.
pub(crate) fn cookie_pairs(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(header::COOKIE).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
        .map(<[u8]>::trim_ascii)
        .filter(|p| !p.is_empty())
}

/// Each cookie's name and value.
pub(crate) fn cookies(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> {
    cookie_pairs(headers).map(|pair| cut(pair, b'=')).map(|(name, value)| (name, value.unwrap_or_default()))
}

/// Leaves one `Cookie` line, with only the cookies whose name `keeps` accepts.
pub(crate) fn retain_cookies(headers: &mut HeaderMap, keeps: impl Fn(&[u8]) -> bool) {
    let kept: Vec<_> = cookie_pairs(headers).filter(|pair| keeps(cut(pair, b'=').0)).collect();
    match HeaderValue::from_bytes(&kept.join(&b"; "[..])) {
        Ok(line) if !line.is_empty() => headers.insert(header::COOKIE, line),
        _ => headers.remove(header::COOKIE),
    };
}

/// The payload of each JWT in `values`.
fn payloads<'a>(values: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = Value> {
    // A token may follow a scheme or a cookie's name, or stand in quotes.
    let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'_' | b'.');
    values.flat_map(move |value| value.split(is_separator)).filter_map(|word| Some(jwt_parts(word)?.1))
}

impl Rules {
    pub(crate) fn drop_ignored_cookies(&self, headers: &mut HeaderMap) {
        let keeps = |name: &[u8]| {
            !self.ignore_cookies.matches(name) || self.keys_cookie(name) || self.is_session_cookie(name)
        };
        if !cookies(headers).all(|(name, _)| keeps(name)) {
            retain_cookies(headers, keeps);
        }
    }

    /// Every credential in the request, as a name and a value.
    pub(crate) fn credentials_in<'a>(
        &'a self,
        headers: &'a HeaderMap,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let names = self.credential_headers.iter().filter(|&name| name != header::COOKIE);
        let lines = names.flat_map(|name| {
            headers.get_all(name).into_iter().map(|value| (name.as_str().as_bytes(), value.as_bytes()))
        });
        // With no `credentials` setting RFC 9111 applies, and there a cookie is not a credential.
        let counts = move |name: &[u8]| {
            self.credentials.is_some()
                && self.credential_headers.contains(&header::COOKIE)
                && !self.keys_cookie(name)
        };
        let cookies = cookie_pairs(headers).filter(move |pair| {
            let name = cut(pair, b'=').0;
            if self.is_session_cookie(name) { self.key.claims.is_empty() } else { counts(name) }
        });
        lines.chain(cookies.map(|pair| (&b"cookie"[..], pair)))
    }

    /// The payload of each JWT among the request's credentials, and then of each other one in its key.
    /// Signatures are not checked.
    pub(crate) fn unverified_claims<'a>(&'a self, headers: &'a HeaderMap) -> impl Iterator<Item = Value> {
        payloads(self.credentials_in(headers).map(|(_, value)| value).chain(self.keyed_values(headers)))
    }

    /// The payload of each JWT that is part of the request's key. Signatures are not checked.
    pub(crate) fn keyed_jwts<'a>(&'a self, headers: &'a HeaderMap) -> impl Iterator<Item = Value> {
        let partitions = self.credentials == Some(Credentials::Partition);
        let credentials = self.credentials_in(headers).filter(move |_| partitions);
        payloads(credentials.map(|(_, value)| value).chain(self.keyed_values(headers)))
    }

    /// The values of the cookies and headers in the request's key, other than its credentials.
    fn keyed_values<'a>(&'a self, headers: &'a HeaderMap) -> impl Iterator<Item = &'a [u8]> {
        let listed = self.key.headers.iter().flat_map(|name| headers.get_all(name));
        let lines = listed.chain(implicit_lines(headers, self)).map(HeaderValue::as_bytes);
        self.keyed_cookies(headers).map(|(_, value)| value).chain(lines)
    }

    /// Whether the request has a cookie or one of `credential_headers`. Every hit asks, and most have
    /// neither, so a name is compared only if one of those is as long.
    #[inline]
    pub(crate) fn may_have_credentials(&self, headers: &HeaderMap) -> bool {
        let bit = |name: &str| 1_u64 << (name.len() % 64);
        let lengths =
            self.credential_headers.iter().fold(bit("cookie"), |lengths, name| lengths | bit(name.as_str()));
        let is_listed = |name| name == header::COOKIE || self.credential_headers.contains(name);
        headers.keys().any(|name| lengths & bit(name.as_str()) != 0 && is_listed(name))
    }

    pub(crate) fn has_credentials(&self, headers: &HeaderMap) -> bool {
        self.credentials_in(headers).next().is_some()
    }

    /// Whether the request has credentials, and the route does not cache such requests.
    pub(crate) fn bypasses_credentials(&self, headers: &HeaderMap) -> bool {
        self.credentials == Some(Credentials::Bypass) && self.has_credentials(headers)
    }

    /// The name and value of each cookie that `key.cookies` lists.
    pub(crate) fn keyed_cookies<'a>(
        &self,
        headers: &'a HeaderMap,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        cookies(headers).filter(|(name, _)| self.keys_cookie(name))
    }

    pub(crate) fn keys_cookie(&self, name: &[u8]) -> bool {
        self.key.cookies.iter().any(|keyed| keyed.as_bytes() == name)
    }

    pub(crate) fn is_session_cookie(&self, name: &[u8]) -> bool {
        self.session_cookie.as_ref().is_some_and(|session| session.as_bytes() == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::headers;

    #[test]
    fn ignored_and_keyed_cookies_are_not_credentials() {
        let mut rules = Rules::default();
        rules.key.cookies.push("lang".into());
        let mut fields = headers(&[("cookie", "_ga_1=x; lang=fr"), ("cookie", "_gid=2")]);
        rules.drop_ignored_cookies(&mut fields);
        assert_eq!(fields, headers(&[("cookie", "lang=fr")]));
        assert!(!rules.has_credentials(&fields));
        assert!(rules.has_credentials(&headers(&[("cookie", "lang=fr; sid")])));
    }

    #[test]
    fn the_session_cookie_is_a_credential_whatever_else_is_set() {
        let rules =
            Rules { session_cookie: Some("_gat".into()), credential_headers: vec![], ..Rules::default() };
        let mut fields = headers(&[("cookie", "_gat=1")]);
        rules.drop_ignored_cookies(&mut fields);
        assert!(rules.has_credentials(&fields));
    }
}
