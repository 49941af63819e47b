//! A bounded set of tags, and the response headers in which origins name them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use http::{HeaderMap, HeaderName};
use serde_json::Value;
use sfv::{BareItem, ListEntry};

use super::family::{self, Family};
use super::marker::{KeyHash, Marker};

/// For one entry or one write. After each purge in the fleet, an entry's next hit looks up all of its tags.
pub(crate) const MOST_TAGS: usize = 10_000;
/// For all of their names together.
const MOST_BYTES: usize = 1 << 20;

/// Those of Fastly, Cloudflare, Drupal and API Platform, Drupal's Purge module, `FOSHttpCache`, Varnish's xkey, and Magento.
static PLAIN_LISTS: [HeaderName; 7] = [
    HeaderName::from_static("surrogate-key"),
    HeaderName::from_static("cache-tag"),
    HeaderName::from_static("cache-tags"),
    HeaderName::from_static("purge-cache-tags"),
    HeaderName::from_static("x-cache-tags"),
    HeaderName::from_static("xkey"),
    HeaderName::from_static("x-magento-tags"),
];
static CACHE_GROUPS: HeaderName = HeaderName::from_static("cache-groups");
static CACHE_GROUP_INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooManyTags;

#[derive(Debug, Default)]
pub(crate) struct Tags {
    names: BTreeSet<Vec<u8>>,
    bytes: usize,
}

impl Tags {
    pub(crate) fn one(name: String) -> Self {
        Self { bytes: name.len(), names: [name.into()].into() }
    }

    pub(crate) fn add(&mut self, name: impl Into<Vec<u8>>) -> Result<(), TooManyTags> {
        let name = name.into();
        let length = name.len();
        if self.names.insert(name) {
            self.bytes += length;
        }
        if self.names.len() > MOST_TAGS || self.bytes > MOST_BYTES { Err(TooManyTags) } else { Ok(()) }
    }

    /// Adds the tags that the origin gave a response.
    pub(crate) fn add_from(&mut self, response: &HeaderMap) -> Result<(), TooManyTags> {
        for line in PLAIN_LISTS.iter().flat_map(|name| response.get_all(name)) {
            self.add_words(line.as_bytes())?;
        }
        self.add_groups(response, &CACHE_GROUPS)
    }

    /// Adds the tags that the response to a write says are out of date (RFC 9875 §3).
    pub(crate) fn add_invalidated_by(&mut self, response: &HeaderMap) -> Result<(), TooManyTags> {
        self.add_groups(response, &CACHE_GROUP_INVALIDATION)
    }

    pub(crate) fn hashes(&self) -> impl Iterator<Item = KeyHash> {
        self.names.iter().map(|name| KeyHash::tag(name))
    }

    /// What purges know an entry with these tags by: the tags, and their families.
    pub(crate) fn hashes_with_families(&self) -> impl Iterator<Item = KeyHash> {
        self.hashes().chain(family::hashes_of(self.names.iter().map(Vec::as_slice)))
    }

    /// The markers that purge every tag which starts with one of these.
    pub(crate) fn family_markers(&self) -> impl Iterator<Item = Marker> {
        self.names.iter().flat_map(|start| Family::covering(start).markers())
    }

    pub(crate) fn count(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.names.iter().map(|name| String::from_utf8_lossy(name).into()).collect()
    }

    fn add_words(&mut self, list: &[u8]) -> Result<(), TooManyTags> {
        let words = list.split(|byte| matches!(byte, b' ' | b'\t' | b','));
        words.filter(|word| !word.is_empty()).try_for_each(|word| self.add(word))
    }

    /// RFC 9875 wants a list of quoted strings. Any other line is read as plain words, since ignoring
    /// it would keep an entry that the origin meant to be purged.
    fn add_groups(&mut self, response: &HeaderMap, name: &HeaderName) -> Result<(), TooManyTags> {
        for line in response.get_all(name) {
            if let Some(groups) = quoted_strings(line.as_bytes()) {
                groups.into_iter().try_for_each(|group| self.add(group))?;
            } else {
                let unquoted: Vec<_> = line.as_bytes().iter().copied().filter(|&byte| byte != b'"').collect();
                self.add_words(&unquoted)?;
            }
        }
        Ok(())
    }
}

/// A JSON value as part of a tag. `7` and `"7"` are the same, as a path cannot tell them apart.
pub(crate) fn tag_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

fn quoted_strings(line: &[u8]) -> Option<Vec<String>> {
    let string = |member| match member {
        ListEntry::Item(sfv::Item { bare_item: BareItem::String(text), .. }) => Some(text.into()),
        _ => None,
    };
    sfv::Parser::new(line).parse::<sfv::List>().ok()?.into_iter().map(string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags_of(name: &'static str, value: &str) -> Result<Vec<String>, TooManyTags> {
        let mut tags = Tags::default();
        tags.add_from(&HeaderMap::from_iter([(HeaderName::from_static(name), value.parse().unwrap())]))?;
        Ok(tags.names())
    }

    #[test]
    fn a_group_is_a_quoted_string_or_failing_that_a_word() {
        assert_eq!(tags_of("cache-groups", r#""a, b";x=1, "c\"""#).unwrap(), ["a, b", "c\""]);
        assert_eq!(tags_of("cache-groups", r#"product:1, "b", 7"#).unwrap(), ["7", "b", "product:1"]);
    }

    #[test]
    fn the_limits_count_each_tag_once() {
        let numbers = |count: usize| (0..count).map(|n| n.to_string()).collect::<Vec<_>>().join(" ");
        assert_eq!(tags_of("xkey", &[numbers(MOST_TAGS), numbers(9)].join(",")).unwrap().len(), MOST_TAGS);
        assert_eq!(tags_of("xkey", &numbers(MOST_TAGS + 1)), Err(TooManyTags));
        assert_eq!(tags_of("xkey", &"a".repeat(MOST_BYTES + 1)), Err(TooManyTags));
    }
}
