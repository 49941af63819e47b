//! `Vary`: which request headers pick among a key's variants.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, header};
use smallvec::SmallVec;

use super::parts::KeyParts;
use crate::http::fields::{X_FORWARDED_PROTO, cut, list, members, weight};
use crate::policy::outcome::Reason;
use crate::policy::rules::Rules;

/// Header names, sorted and without repeats. Empty when the response is the same for everyone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vary(pub(crate) Arc<[HeaderName]>);

impl Vary {
    /// With `compress` the cache chooses each client's content coding, so `Accept-Encoding` makes no variant.
    pub(crate) fn of(response: &HeaderMap, rules: &Rules) -> Result<Self, Reason> {
        let name = |member| HeaderName::from_bytes(member).ok().filter(|name| name != "*");
        let names: Option<Vec<_>> = list(response, header::VARY).map(name).collect();
        let mut names = names.ok_or(Reason::VaryStar)?;
        names.retain(|name| !rules.key.ignore_vary.contains(name));
        if rules.compress {
            names.retain(|name| name != header::ACCEPT_ENCODING);
        } else if response.contains_key(header::CONTENT_ENCODING) {
            // Origins often compress and forget to say that it depends on who asked.
            names.push(header::ACCEPT_ENCODING);
        }
        // An absolute redirect may be from http to https, and would loop for clients who came by https.
        if response.get(header::LOCATION).is_some_and(|location| location.as_bytes().starts_with(b"http")) {
            names.push(X_FORWARDED_PROTO);
        }
        Ok(Self::sorted(names))
    }

    fn sorted(mut names: Vec<HeaderName>) -> Self {
        names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        Self(names.into())
    }

    pub(crate) fn with(&self, name: HeaderName) -> Self {
        Self::sorted(self.0.iter().cloned().chain([name]).collect())
    }

    pub(crate) fn contains(&self, name: &HeaderName) -> bool {
        self.0.contains(name)
    }

    pub(crate) fn contains_any(&self, names: &[HeaderName]) -> bool {
        names.iter().any(|name| self.contains(name))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Narrows `key` to the request's variant, normalising as RFC 9111 §4.1 allows.
    pub(crate) fn select(&self, key: &mut KeyParts, request: &HeaderMap) {
        for name in self.0.iter() {
            let lines = request.get_all(name).into_iter().map(http::HeaderValue::as_bytes);
            key.push(name);
            key.push([u8::from(request.contains_key(name))]);
            match *name {
                header::ACCEPT_LANGUAGE => key.push_list(by_preference(lines.flat_map(members))),
                header::ACCEPT_ENCODING | header::ACCEPT_CHARSET => {
                    key.push_list(lines.flat_map(members).map(folded));
                }
                // These are not lists, so a comma or a space in them is data.
                header::AUTHORIZATION | header::COOKIE => key.push_list(lines),
                _ => key.push_list(lines.flat_map(members)),
            }
        }
    }
}

type Member = SmallVec<[u8; 24]>;

/// Sorts languages by weight and then by name, since only weights say what a client prefers (RFC 9110
/// §12.5.4). Browsers send them in this order already, so their variants' keys are as they sent them.
fn by_preference<'a>(members: impl Iterator<Item = &'a [u8]>) -> SmallVec<[Member; 6]> {
    let mut members: SmallVec<[Member; 6]> = members.map(folded).collect();
    let weight_of = |member: &Member| cut(member, b';').1.and_then(weight).unwrap_or(1.0);
    members.sort_by(|a, b| weight_of(b).total_cmp(&weight_of(a)).then_with(|| a.cmp(b)));
    members
}

/// A list member in lower case and without spaces.
fn folded(member: &[u8]) -> Member {
    member.iter().filter(|byte| !byte.is_ascii_whitespace()).map(u8::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::headers;

    fn variant(request: &[(&'static str, &str)]) -> crate::policy::key::Key {
        let mut key = KeyParts::default();
        Vary::of(&headers(&[("vary", "Foo, Accept-Language")]), &Rules::default())
            .unwrap()
            .select(&mut key, &headers(request));
        key.finish()
    }

    #[test]
    fn only_differences_with_meaning_make_a_variant() {
        assert_eq!(variant(&[("foo", "1, 2")]), variant(&[("foo", "1"), ("foo", "2")]));
        assert_eq!(
            variant(&[("accept-language", "EN, de; q=0.5")]),
            variant(&[("accept-language", "en,de;q=0.5")])
        );
        let languages = |list| variant(&[("accept-language", list)]);
        assert_eq!(languages("en, de, fr;q=0.5"), languages("fr;q=0.5, de, en"));
        assert_ne!(languages("en, de;q=0.5"), languages("de, en;q=0.5"));
        assert_ne!(variant(&[("foo", "a")]), variant(&[("foo", "A")]));
        assert_ne!(variant(&[("foo", "")]), variant(&[]));
    }

    #[test]
    fn a_star_or_a_name_we_cannot_read_forbids_storing() {
        for value in ["*", "foo, *", "not a name"] {
            assert_eq!(Vary::of(&headers(&[("vary", value)]), &Rules::default()), Err(Reason::VaryStar));
        }
    }
}
