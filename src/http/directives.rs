//! What a response's `Cache-Control` (RFC 9111, RFC 5861) or `CDN-Cache-Control` (RFC 9213) says.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header};
use sfv::{BareItem, ListEntry};

use super::fields::{cut, delta_seconds, list, members, unquoted};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a directive of the same name")]
pub(crate) struct Directives {
    pub(crate) no_store: bool,
    pub(crate) no_cache: bool,
    pub(crate) private: bool,
    pub(crate) public: bool,
    pub(crate) must_revalidate: bool,
    pub(crate) proxy_revalidate: bool,
    pub(crate) must_understand: bool,
    pub(crate) no_transform: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) s_maxage: Option<Duration>,
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
    /// The fields named by `private="…"` and `no-cache="…"`, which forbid storing only those.
    pub(crate) withheld: Vec<HeaderName>,
    /// They came from `CDN-Cache-Control`.
    pub(crate) is_targeted: bool,
}

impl Directives {
    pub(crate) fn of(response: &HeaderMap) -> Self {
        let mut directives = Self::default();
        for member in list(response, header::CACHE_CONTROL) {
            let (name, argument) = cut(member, b'=');
            directives.note(&name.to_ascii_lowercase(), argument.map(unquoted));
        }
        directives
    }

    /// The directives that bind a shared cache: those of `CDN-Cache-Control`, or else of `Cache-Control`.
    pub(crate) fn for_shared_cache(response: &HeaderMap) -> Self {
        Self::targeted(response).unwrap_or_else(|| Self::of(response))
    }

    /// `CDN-Cache-Control`, unless it is absent, empty or not a structured field.
    pub(crate) fn targeted(response: &HeaderMap) -> Option<Self> {
        let lines: Vec<_> =
            response.get_all("cdn-cache-control").iter().map(http::HeaderValue::as_bytes).collect();
        let dictionary: sfv::Dictionary = sfv::Parser::new(&lines.join(&b',')).parse().ok()?;
        let mut directives = Self { is_targeted: true, ..Self::default() };
        for (name, entry) in &dictionary {
            let ListEntry::Item(item) = entry else { continue };
            let name = name.as_str().as_bytes();
            match (&item.bare_item, directives.lifetime(name).is_some()) {
                (BareItem::Integer(seconds), true) => {
                    directives.note(name, Some(seconds.to_string().as_bytes()));
                }
                // RFC 9213 §2.1: a value of the wrong type makes the whole field invalid.
                (_, true) => return None,
                (BareItem::Boolean(false), false) => {}
                (BareItem::String(fields), false) => directives.note(name, Some(fields.as_str().as_bytes())),
                (_, false) => directives.note(name, None),
            }
        }
        (!dictionary.is_empty()).then_some(directives)
    }

    fn lifetime(&mut self, name: &[u8]) -> Option<&mut Option<Duration>> {
        match name {
            b"max-age" => Some(&mut self.max_age),
            b"s-maxage" => Some(&mut self.s_maxage),
            b"stale-while-revalidate" => Some(&mut self.stale_while_revalidate),
            b"stale-if-error" => Some(&mut self.stale_if_error),
            _ => None,
        }
    }

    fn note(&mut self, name: &[u8], argument: Option<&[u8]>) {
        if let Some(lifetime) = self.lifetime(name) {
            // RFC 9111 §4.2.1: the first of a repeated directive counts, and an invalid one means stale.
            lifetime.get_or_insert(argument.and_then(delta_seconds).unwrap_or_default());
            return;
        }
        match (name, argument.and_then(field_names)) {
            (b"private" | b"no-cache", Some(fields)) => self.withheld.extend(fields),
            (b"private", None) => self.private = true,
            (b"no-cache", None) => self.no_cache = true,
            (b"no-store", _) => self.no_store = true,
            (b"public", _) => self.public = true,
            (b"must-revalidate", _) => self.must_revalidate = true,
            (b"proxy-revalidate", _) => self.proxy_revalidate = true,
            (b"must-understand", _) => self.must_understand = true,
            (b"no-transform", _) => self.no_transform = true,
            _ => {}
        }
    }

    /// Whether the response may never be served stale (RFC 9111 §4.2.4).
    pub(crate) fn forbid_stale(&self) -> bool {
        self.no_cache || self.must_revalidate || self.proxy_revalidate || self.s_maxage.is_some()
    }
}

fn field_names(argument: &[u8]) -> Option<Vec<HeaderName>> {
    let names: Option<Vec<_>> = members(argument).map(|name| HeaderName::from_bytes(name).ok()).collect();
    names.filter(|names| !names.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::headers;

    fn parse(value: &str) -> Directives {
        Directives::of(&headers(&[("cache-control", value)]))
    }

    #[test]
    fn a_directive_inside_quotes_is_only_text() {
        let directives = parse(r#"ext="no-store, max-age=9", MAX-AGE="1", max-age=5"#);
        assert_eq!(directives, Directives { max_age: Some(Duration::from_secs(1)), ..Directives::default() });
    }

    #[test]
    fn private_with_fields_withholds_only_those() {
        let directives = parse(r#"private="Set-Cookie, X-User""#);
        assert_eq!((directives.private, directives.withheld.len()), (false, 2));
        assert!(parse(r#"private="""#).private);
    }

    #[test]
    fn a_malformed_targeted_field_is_ignored() {
        let targeted = |value| Directives::targeted(&headers(&[("cdn-cache-control", value)]));
        assert_eq!(targeted("max-age=7").unwrap().max_age, Some(Duration::from_secs(7)));
        assert_eq!(["", "max-age=7, &", r#"max-age="7""#].map(targeted), [None, None, None]);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn no_value_panics_and_a_leading_no_store_is_never_lost(junk in r#"([ -~]|max-age=|"|\\|,|9{30}){0,40}"#) {
            let value = format!("no-store,{junk}");
            prop_assert!(parse(&value).no_store);
            let targeted = Directives::targeted(&headers(&[("cdn-cache-control", &value)]));
            prop_assert!(targeted.is_none_or(|directives| directives.no_store));
        }

        #[test]
        fn a_lifetime_survives_case_quotes_and_neighbours(
            seconds in 0..1_u64 << 31, name in "(?i-u)max-age", quote in "\"?", before in "([a-l]{1,5}(=\"[a-z, =]*\")? ?, ?){0,3}",
        ) {
            let value = format!("{before}{name}={quote}{seconds}{quote}");
            prop_assert_eq!(parse(&value).max_age, Some(Duration::from_secs(seconds)));
        }
    }
}
