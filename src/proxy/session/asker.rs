//! The headers of a request that a lookup or a permission check is made with, and remembered under.

use std::borrow::Cow;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::cache::Context;
use crate::http::fields::{X_FORWARDED_HOST, X_FORWARDED_PROTO, cut};
use crate::policy::key::KeyParts;
use crate::policy::key::credentials::{cookie_pairs, retain_cookies};
use crate::policy::key::headers::KeyedHeaders;
use crate::policy::rules::Rules;

/// A request, as one on whose behalf the origin is asked.
#[derive(Clone, Copy)]
pub(crate) struct Asker<'a> {
    pub(crate) head: &'a Parts,
    pub(crate) rules: &'a Rules,
    pub(crate) context: &'a Context,
}

impl Asker<'_> {
    /// The request's head as an anonymous client would send it. `None` if it has no credentials.
    pub(super) fn without_credentials(self) -> Option<Parts> {
        self.rules.credential_tag(&self.head.headers)?;
        let mut head = self.head.clone();
        for (name, value) in &self.head.headers {
            let alone = HeaderMap::from_iter([(name.clone(), value.clone())]);
            if self.rules.credential_tag(&alone).is_some() {
                head.headers.remove(name);
            }
        }
        Some(head)
    }
}

/// Which of a request's credentials and keyed headers the origin is sent.
pub(super) struct Selection {
    /// Whether cookies other than the session's and the keyed ones count. Many change with every response.
    pub(super) other_cookies: bool,
    /// Whether the upstream has `preserve_host`.
    pub(super) host: bool,
    /// The headers of `session.forward`, and whether they are sent. A lookup is what gives them their values.
    pub(super) forwarded: (Vec<HeaderName>, bool),
}

impl Selection {
    pub(super) fn push_to(&self, key: &mut KeyParts, asker: Asker) {
        for (name, value) in self.lines(asker) {
            key.push(name);
            key.push(value);
        }
        let cookies = cookie_pairs(&asker.head.headers);
        key.push_list(cookies.filter(|pair| self.takes_cookie(cut(pair, b'=').0, asker.rules)));
    }

    pub(super) fn headers(&self, asker: Asker) -> HeaderMap {
        let cookies = asker.head.headers.get_all(header::COOKIE).into_iter().map(|line| (&COOKIE, line));
        let mut headers: HeaderMap =
            self.lines(asker).chain(cookies).map(|(name, value)| (name.clone(), value.clone())).collect();
        retain_cookies(&mut headers, |name| self.takes_cookie(name, asker.rules));
        headers
    }

    /// All but the cookies.
    fn lines<'a>(&'a self, asker: Asker<'a>) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let Asker { head, rules, context } = asker;
        // The context has the keyed headers only of a request that may be cached.
        let may_be_cached = rules.cache && rules.caches(&head.method);
        let keyed = if may_be_cached {
            Cow::Borrowed(&context.key.headers)
        } else {
            Cow::Owned(KeyedHeaders::of(head, rules, |_, _| false))
        };
        head.headers.iter().filter(move |&(name, _)| match *name {
            header::HOST => self.host,
            header::AUTHORIZATION => true,
            // These are about the request's own body and response.
            header::COOKIE
            | header::ACCEPT
            | header::ACCEPT_ENCODING
            | header::ACCEPT_LANGUAGE
            | header::CONTENT_TYPE
            | header::CONTENT_ENCODING => false,
            _ if name == X_FORWARDED_HOST || name == X_FORWARDED_PROTO => self.host,
            _ if self.forwarded.0.contains(name) => self.forwarded.1,
            _ => {
                rules.session_header.as_ref() == Some(name)
                    || rules.credential_headers.contains(name)
                    || rules.key.headers.contains(name)
                    || (keyed.may_name_the_user(name) && (may_be_cached || !is_about_one_request(name)))
            }
        })
    }

    fn takes_cookie(&self, name: &[u8], rules: &Rules) -> bool {
        rules.is_session_cookie(name)
            || rules.keys_cookie(name)
            || (self.other_cookies
                && rules.credential_headers.contains(&COOKIE)
                && !rules.ignore_cookies.matches(name))
    }
}

/// Whether a header's name says that each write has a value of its own, which would cost a lookup every time.
fn is_about_one_request(name: &HeaderName) -> bool {
    let parts = [
        "idempoten",
        "srf",
        "nonce",
        "signature",
        "timestamp",
        "date",
        "digest",
        "md5",
        "checksum",
        "request",
    ];
    parts.iter().any(|part| name.as_str().contains(part))
}

static COOKIE: HeaderName = header::COOKIE;
