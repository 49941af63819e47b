//! Where a request carries its token.

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::http::fields::{cut, is_same_name};
use crate::policy::key::credentials::cookie_pairs;

/// The longest token that is verified or looked up.
pub(super) const LONGEST_TOKEN: usize = 16 << 10;

#[derive(Clone, PartialEq)]
pub(crate) enum TokenPlace {
    Header(HeaderName),
    Cookie(String),
}

/// What a request has in the token's place, which need not be a token at all.
#[derive(Clone, Copy)]
pub(crate) struct Token<'a> {
    /// The value of the header or cookie.
    pub(super) sent: &'a [u8],
    /// The request has a second, different token, or one under a name that only some origins take
    /// for this one. So the origin may answer for another user than `sent` stands for.
    pub(crate) is_ambiguous: bool,
}

impl TokenPlace {
    pub(super) fn find<'a>(&self, request: &'a HeaderMap) -> Option<Token<'a>> {
        match self {
            Self::Cookie(wanted) => {
                // Django trims a cookie's name, and ASP.NET ignores its case.
                let is_like = |pair: &&[u8]| cut(pair, b'=').0.eq_ignore_ascii_case(wanted.as_bytes());
                let is_exact = |pair: &[u8]| {
                    pair.strip_prefix(wanted.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'=', ..]))
                };
                let alike = cookie_pairs(request).filter(is_like);
                first_of(alike.map(|pair| (is_exact(pair), cut(pair, b'=').1.unwrap_or_default())))
            }
            Self::Header(wanted) if wanted == header::AUTHORIZATION => {
                first_of(request.get_all(wanted).into_iter().map(|value| (true, value.as_bytes())))
            }
            Self::Header(wanted) => {
                let alike = request.iter().filter(|(name, _)| is_same_name(name.as_ref(), wanted.as_str()));
                first_of(alike.map(|(name, value)| (name == wanted, value.as_bytes())))
            }
        }
    }

    /// The name of the header that has the token in it.
    pub(crate) fn carrier(&self) -> HeaderName {
        match self {
            Self::Header(name) => name.clone(),
            Self::Cookie(_) => header::COOKIE,
        }
    }

    /// A copy of `request` with another token, in the same scheme.
    pub(super) fn replace_token(&self, request: &HeaderMap, token: &str) -> HeaderMap {
        let (mut replaced, sent) = (request.clone(), self.find(request).map_or(&[][..], |token| token.sent));
        let line = match self {
            Self::Header(_) => {
                let scheme = sent.iter().rposition(|&byte| byte == b' ').map_or(0, |space| space + 1);
                [&sent[..scheme], token.as_bytes()].concat()
            }
            Self::Cookie(name) => {
                let ours = format!("{name}={token}");
                let others = cookie_pairs(request).filter(|pair| cut(pair, b'=').0 != name.as_bytes());
                let pairs: Vec<_> = [ours.as_bytes()].into_iter().chain(others).collect();
                pairs.join(&b"; "[..])
            }
        };
        replaced.remove(self.carrier());
        replaced.extend(HeaderValue::from_bytes(&line).ok().map(|line| (self.carrier(), line)));
        replaced
    }
}

/// Each candidate is a value, and whether it came under exactly the token's name.
fn first_of<'a>(candidates: impl Iterator<Item = (bool, &'a [u8])>) -> Option<Token<'a>> {
    let (mut first, mut has_rival) = (None, false);
    for (is_exact, value) in candidates {
        has_rival |= !is_exact || *first.get_or_insert(value) != value;
    }
    (first.is_some() || has_rival).then(|| Token { sent: first.unwrap_or_default(), is_ambiguous: has_rival })
}

impl<'a> Token<'a> {
    /// The scheme with its spaces, if it is one of `schemes`, and then the token itself.
    pub(super) fn split(self, schemes: &[&str], longest: usize) -> Option<(&'a str, &'a str)> {
        let sent = str::from_utf8(self.sent).ok()?;
        let is_known = |scheme: &str| schemes.iter().any(|known| scheme.eq_ignore_ascii_case(known));
        let rest =
            sent.split_once(' ').filter(|(scheme, _)| is_known(scheme)).map(|(_, rest)| rest.trim_start());
        let (scheme, token) = sent.split_at(sent.len() - rest.unwrap_or(sent).len());
        (1..=longest).contains(&token.len()).then_some((scheme, token))
    }
}

impl fmt::Display for TokenPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header {name}"),
            Self::Cookie(name) => write!(f, "cookie {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::headers;

    #[test]
    fn a_second_token_or_a_name_that_only_resembles_ours_is_ambiguous() {
        let (cookie, header) =
            (TokenPlace::Cookie("sid".into()), TokenPlace::Header("x-login".parse().unwrap()));
        for (place, request, expected) in [
            (&cookie, &[("cookie", "a=1; sid=x")][..], Some(false)),
            (&cookie, &[("cookie", "sid=x; sid=x")], Some(false)),
            (&cookie, &[("cookie", "sid=x"), ("cookie", "sid=y")], Some(true)),
            (&cookie, &[("cookie", "sid =x")], Some(true)),
            (&cookie, &[("cookie", "sid=x; SID=y")], Some(true)),
            (&cookie, &[("cookie", "xsid=x")], None),
            (&header, &[("x-login", "x")], Some(false)),
            (&header, &[("x-login", "x"), ("x-login", "y")], Some(true)),
            (&header, &[("x_login", "y")], Some(true)),
        ] {
            assert_eq!(
                place.find(&headers(request)).map(|token| token.is_ambiguous),
                expected,
                "{request:?}"
            );
        }
    }
}
