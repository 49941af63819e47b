//! Families of tags, such as `category:*`, which a purge widens to when it cannot name single tags.
//!
//! A family is all the tags that start with one *stem*. An entry keeps only hashes, so it is stored with
//! a hash for each stem of its tags. To keep those few, only some starts of a tag count as stems:
//!
//! | tag | its stems, besides the empty one and its first byte |
//! |---|---|
//! | `post:hello-world` | `post:` |
//! | `blog_post:7` | `blog_`, `blog_post:` |
//! | `tenant:7:product:9` | `tenant:`, `tenant:7:`, `tenant:7:product:` |
//! | `order-3f2a-77b1` | `order-` |
//!
//! Stored entries depend on this rule, so changing it changes the stored format.

use std::collections::BTreeSet;

use super::marker::{KeyHash, Marker};

/// How many of a tag's separators can end a stem.
const MOST_SEPARATORS: usize = 4;
/// An entry with more families than this counts as a member of every family.
const MOST_FAMILIES: usize = 1000;

/// All the tags that have one stem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Family(KeyHash);

impl Family {
    /// The smallest family that holds every tag which begins with `start`.
    pub(crate) fn covering(start: &[u8]) -> Self {
        Self(KeyHash::family(stems(start).last().unwrap_or_default()))
    }

    /// What to append to the purge log, to purge every entry that has a tag of this family.
    pub(crate) fn markers(self) -> [Marker; 2] {
        [self.0.into(), KeyHash::EVERY_FAMILY.into()]
    }
}

/// The hashes by which purges of families find an entry with these tags.
pub(super) fn hashes_of<'a>(tags: impl Iterator<Item = &'a [u8]>) -> Vec<KeyHash> {
    let stems: BTreeSet<_> = tags.flat_map(stems).collect();
    if stems.len() > MOST_FAMILIES {
        return vec![KeyHash::EVERY_FAMILY];
    }
    stems.into_iter().map(KeyHash::family).collect()
}

/// Shortest first. Whether a stem ends at a byte never depends on what follows that byte, so a tag has
/// every stem that a start of it has.
fn stems(tag: &[u8]) -> impl Iterator<Item = &[u8]> {
    // From the first colon or digit on, other punctuation is probably part of a slug or an id.
    let name_length = tag.iter().position(|&byte| byte == b':' || byte.is_ascii_digit()).unwrap_or(tag.len());
    let is_separator = move |at: usize| {
        tag[at] == b':' || (at < name_length && (tag[at].is_ascii_punctuation() || tag[at] == b' '))
    };
    let separators = (1..tag.len()).filter(move |&at| is_separator(at)).take(MOST_SEPARATORS);
    (0..=tag.len().min(1)).chain(separators.map(|at| at + 1)).map(move |length| &tag[..length])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_purged<T: AsRef<[u8]>>(tags: &[T], start: &str) -> bool {
        let markers = Family::covering(start.as_bytes()).markers();
        hashes_of(tags.iter().map(AsRef::as_ref)).into_iter().any(|hash| markers.contains(&hash.into()))
    }

    #[test]
    fn a_family_leaves_out_the_tags_of_other_names() {
        for (start, other) in [
            ("category:", "category-list"),
            ("blog_post:", "blog_comment:7"),
            ("tenant:7:product:", "tenant:8:product:1"),
            ("tenant:7:product:", "tenant:7:order:1"),
            ("/api/books/", "/api/authors/1"),
            ("cat_p_", "cat_c_1"),
            ("node", "user1"),
        ] {
            assert!(!is_purged(&[other], start), "{start} purges {other}");
        }
        assert!(!is_purged::<&str>(&[], ""));
    }

    #[test]
    fn ids_and_slugs_add_no_families() {
        for tags in [["post:hello-world", "post:a-b-c"], ["order-3f2a-77b1", "order-a9c0-0d11"]] {
            assert_eq!(hashes_of(tags.iter().map(|tag| tag.as_bytes())).len(), 3);
        }
    }

    #[test]
    fn an_entry_with_too_many_families_is_a_member_of_all() {
        let tags: Vec<_> = (0..MOST_FAMILIES).map(|n| format!("shop:{n}:menu")).collect();
        assert_eq!(hashes_of(tags.iter().map(String::as_bytes)).len(), 1);
        assert!(is_purged(&tags, "shop:7:"));
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_family_holds_every_tag_with_its_start(start in "[a7é: _/]{0,9}", rest in "[a7é: _/]{0,5}") {
            let tag = format!("{start}{rest}");
            prop_assert!(is_purged(&[tag], &start));
        }
    }
}
