//! `authorize`: the path at which the origin is asked whether a request may share its route's entries.

use std::borrow::Cow;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::pattern::Pattern;
use super::tag::{TagSources, TagTemplate};
use super::template::{Piece, Template};
use crate::http::path::canonical;
use crate::policy::key::claims::ClaimName;
use crate::purge::tags::{Tags, TooManyTags};

/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug)]
pub(crate) struct Authorize {
    /// A path and perhaps a query. Each hole is a parameter of the route's path.
    pub(crate) path: Template<String>,
    /// Pointers into the check's response.
    pub(crate) key: Vec<ClaimName>,
    /// Their holes are parameters and claims.
    pub(crate) tags: Vec<TagTemplate>,
    pub(crate) refresh: Duration,
    pub(crate) grace: Duration,
}

impl Authorize {
    /// What gives permissions their meaning, for the fingerprint of a route whose key has them.
    pub(crate) fn scope(&self) -> String {
        let key: Vec<_> = self.key.iter().map(ClaimName::as_str).collect();
        format!("authorize {} by {}", self.path, key.join(" "))
    }

    /// The values that a check takes from a request's canonical `path`.
    pub(crate) fn params<'a>(
        &'a self,
        pattern: Option<&'a Pattern>,
        path: &'a str,
    ) -> impl Iterator<Item = Cow<'a, str>> {
        let names =
            self.path.holes().map(String::as_str).chain(self.tags.iter().flat_map(TagTemplate::params));
        names.filter_map(move |name| Some(pattern?.value(path, name)))
    }

    /// The check's URL. `None` if a value cannot be the text of a segment: if it is `..`, or was not UTF-8.
    pub(crate) fn url(&self, pattern: Option<&Pattern>, path: &str) -> Option<http::Uri> {
        let escaped = |name: &String| {
            let value = pattern.map(|pattern| pattern.value(path, name)).unwrap_or_default();
            utf8_percent_encode(&value, ESCAPED).to_string().into()
        };
        let url: http::Uri = self.path.fill(escaped).parse().ok()?;
        let is_whole = self.params(pattern, path).all(|value| !value.contains(char::REPLACEMENT_CHARACTER));
        (is_whole && canonical(url.path()).is_some()).then_some(url)
    }

    pub(crate) fn tags(&self, pattern: Option<&Pattern>, sources: TagSources) -> Result<Tags, TooManyTags> {
        let mut tags = Tags::default();
        self.tags.iter().try_for_each(|tag| tag.fill(pattern, sources, &mut tags))?;
        Ok(tags)
    }

    /// What the canonical path of each check starts with.
    pub(super) fn fixed_start(&self) -> String {
        let Some(Piece::Text(start)) = self.path.pieces().first() else { return String::new() };
        start.split('?').next().and_then(canonical).unwrap_or_default().trim_end_matches('/').into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(path: &str) -> Option<String> {
        let authorize = Authorize {
            path: Template::parse("/repos/{repo}?as={repo}", str::parse::<String>).unwrap(),
            key: Vec::new(),
            tags: Vec::new(),
            refresh: Duration::ZERO,
            grace: Duration::ZERO,
        };
        let pattern = Pattern::parse("/{repo}.json").unwrap();
        authorize.url(Some(&pattern), &canonical(path).unwrap()).map(|url| url.to_string())
    }

    #[test]
    fn a_parameter_is_the_text_of_one_segment() {
        assert_eq!(url("/a%3Fb%23%2541&.json").unwrap(), "/repos/a%3Fb%23%2541%26?as=a%3Fb%23%2541%26");
        assert_eq!([url("/...json"), url("/%FF.json")], [None, None]);
    }
}
