//! What a purge is aimed at, and what an entry answers to, as hashes of a fixed size.
//!
//! The hash is FNV-1a. It can be read off at every length of a path in one pass, and a collision
//! only purges one entry too many.

use std::borrow::Cow;
use std::fmt;
use std::hash::Hasher;

use fnv::FnvHasher;

/// The hash of one name for a set of entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyHash(pub(crate) u64);

impl KeyHash {
    /// Stands in for the families of a record that does not list them. A purge of any family includes it.
    pub(crate) const EVERY_FAMILY: Self = Self(1);

    fn of<'a>(kind: u8, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = FnvHasher::default();
        hasher.write(&[kind]);
        for part in parts {
            hasher.write(&(part.len() as u64).to_le_bytes());
            hasher.write(part);
        }
        Self(hasher.finish())
    }

    /// A canonical path, with any query.
    pub(crate) fn path(path: &str) -> Self {
        Self::of(b'p', [path.as_bytes()])
    }

    /// A canonical path with one query, however that is ordered or escaped.
    pub(crate) fn query(path: &str, query: &str) -> Self {
        let mut pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        pairs.sort();
        let pairs = pairs.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        Self::of(b'q', [path.as_bytes()].into_iter().chain(pairs))
    }

    pub(crate) fn tag(tag: &[u8]) -> Self {
        Self::of(b't', [tag])
    }

    /// The tags that start with `stem`.
    pub(super) fn family(stem: &[u8]) -> Self {
        Self::of(b'f', [stem])
    }

    /// One entry alone, by its key, which may hold a credential and so is hashed properly first.
    pub(crate) fn entry(key: &[u8]) -> Self {
        Self::of(b'e', [&blake3::hash(key).as_bytes()[..]])
    }

    /// An id that a route's Bloom filter has learned.
    pub(crate) fn id(route: &str, id: &str) -> Self {
        Self::of(b'i', [route.as_bytes(), id.as_bytes()])
    }
}

/// Everything that a purge can know an entry by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PurgeKeys {
    /// Canonical.
    pub(crate) path: Box<str>,
    /// Besides the path's own.
    pub(crate) hashes: Box<[KeyHash]>,
}

impl PurgeKeys {
    pub(crate) fn with(&self, more: impl IntoIterator<Item = KeyHash>) -> Self {
        Self { path: self.path.clone(), hashes: self.hashes.iter().copied().chain(more).collect() }
    }

    /// The hard markers that match. `prefix_lengths` are those of the prefixes worth trying, ascending.
    pub(crate) fn markers(&self, prefix_lengths: impl Iterator<Item = u16>) -> impl Iterator<Item = Marker> {
        let (mut hasher, mut hashed) = (FnvHasher::default(), 0);
        let prefixes = prefix_lengths.map_while(move |length| {
            hasher.write(self.path.as_bytes().get(hashed..length.into())?);
            hashed = length.into();
            Some(Marker { effect: Effect::Purge, length, hash: hasher.finish() })
        });
        let paths =
            [Some(KeyHash::path(&self.path)), other_spelling(&self.path).map(|path| KeyHash::path(&path))];
        self.hashes.iter().copied().chain(paths.into_iter().flatten()).map(Marker::from).chain(prefixes)
    }
}

/// The same path with a trailing slash if it has none, and without if it has. Most applications take
/// the two for one resource, so a purge of either covers both.
pub(crate) fn other_spelling(path: &str) -> Option<Cow<'_, str>> {
    (path.starts_with('/') && path != "/")
        .then(|| path.strip_suffix('/').map_or_else(|| [path, "/"].concat().into(), Cow::Borrowed))
}

/// What a marker does to the records that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Effect {
    /// Older records are never served again.
    Purge,
    /// Older records turn stale.
    Stale,
    /// Records that are fetched soon after it are trusted only briefly, since a write may yet commit.
    Doubt,
}

impl Effect {
    pub(crate) const ALL: [Self; 3] = [Self::Purge, Self::Stale, Self::Doubt];

    /// As the log in Redis has it.
    fn letter(self) -> &'static str {
        match self {
            Self::Purge => "h",
            Self::Stale => "s",
            Self::Doubt => "d",
        }
    }
}

/// One line of the purge log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Marker {
    effect: Effect,
    /// The length of a path prefix, or [`Marker::WHOLE`] for a [`KeyHash`].
    length: u16,
    hash: u64,
}

impl Marker {
    const WHOLE: u16 = u16::MAX;
    /// Matches nothing. It says that the markers appended with it are from more than one purge.
    pub(crate) const SEVERAL: Self = Self { effect: Effect::Stale, length: Self::WHOLE, hash: u64::MAX };

    pub(crate) fn prefix(prefix: &str) -> Self {
        // No URL that we accept is as long as the cut.
        let length = u16::try_from(prefix.len()).unwrap_or(u16::MAX).min(Self::WHOLE - 1);
        let mut hasher = FnvHasher::default();
        hasher.write(&prefix.as_bytes()[..length.into()]);
        Self { effect: Effect::Purge, length, hash: hasher.finish() }
    }

    pub(crate) fn all() -> Self {
        Self::prefix("")
    }

    pub(crate) fn soft(self, soft: bool) -> Self {
        self.with(if soft { Effect::Stale } else { Effect::Purge })
    }

    pub(crate) fn with(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    pub(crate) fn effect(self) -> Effect {
        self.effect
    }

    pub(crate) fn prefix_length(self) -> Option<u16> {
        (self.length != Self::WHOLE).then_some(self.length)
    }

    /// The inverse of `Display`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (letter, digits) = text.split_at_checked(1).filter(|_| text.len() == 21)?;
        let (length, hash) = digits.split_at_checked(4)?;
        Some(Self {
            effect: Effect::ALL.into_iter().find(|effect| effect.letter() == letter)?,
            length: u16::from_str_radix(length, 16).ok()?,
            hash: u64::from_str_radix(hash, 16).ok()?,
        })
    }
}

impl From<KeyHash> for Marker {
    fn from(key: KeyHash) -> Self {
        Self { effect: Effect::Purge, length: Self::WHOLE, hash: key.0 }
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:04x}{:016x}", self.effect.letter(), self.length, self.hash)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_path_is_purged_with_or_without_its_trailing_slash() {
        for (stored, purged, matches) in [
            ("/a/", "/a", true),
            ("/a", "/a/", true),
            ("/a/b", "/a/", false),
            ("", "/", false),
            ("/", "", false),
        ] {
            let purge_keys = PurgeKeys { path: stored.into(), hashes: [].into() };
            let marker = Marker::from(KeyHash::path(purged));
            assert_eq!(purge_keys.markers(0..0).any(|own| own == marker), matches, "{stored} by {purged}");
        }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_marker_survives_being_text(effect in 0..Effect::ALL.len(), length: u16, hash: u64) {
            let marker = Marker { effect: Effect::ALL[effect], length, hash };
            prop_assert_eq!(Marker::parse(&marker.to_string()), Some(marker));
        }

        #[test]
        fn a_prefix_matches_exactly_the_paths_that_start_with_it(path in "[/aé]{0,5}", prefix in "[/aé]{0,3}") {
            let purge_keys = PurgeKeys { path: path.as_str().into(), hashes: [].into() };
            let matched = purge_keys.markers(0..20).any(|marker| marker == Marker::prefix(&prefix));
            prop_assert_eq!(matched, path.starts_with(&prefix));
        }
    }
}
