//! What a request with an implicit `Vary` may borrow from the plain variant of its key, which is the one
//! that it would have without those headers.
//!
//! There are two things. A note there names the origin's own `Vary`, under which the request may have
//! an entry already. And an entry that was warmed there serves a client that prefers its type.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, header};

use super::engine::Engine;
use super::request::{CacheRequest, Intent, Variant};
use crate::clock::Moment;
use crate::http::fields::{cut, list, weight};
use crate::policy::key::KeyParts;
use crate::policy::key::vary::Vary;
use crate::policy::outcome::Tier;
use crate::policy::record::entry::{Entry, NoteKind, Record};
use crate::purge::marker::KeyHash;

/// Marks an entry that an operator had fetched. No purge names it.
fn warmed() -> KeyHash {
    KeyHash::entry(b"warmed")
}

impl Engine {
    /// For a variant that has no record, what it can borrow. Memory keeps that as the variant's own.
    pub(super) async fn borrow(&self, request: &CacheRequest, variant: &Variant) -> Option<(Record, Tier)> {
        let (record, tier) = self.find_in_plain_variant(request, variant).await?;
        let record = if tier == Tier::Redis { self.track(record) } else { record };
        self.memory.insert(&variant.key, &record);
        Some((record, tier))
    }

    pub(super) async fn find_in_plain_variant(
        &self,
        request: &CacheRequest,
        variant: &Variant,
    ) -> Option<(Record, Tier)> {
        let (record, tier) = self.find(request, &request.plain_variant(&variant.vary)?).await?;
        let (rules, now) = (request.rules(), Moment::now());
        let borrowed = match &record {
            Record::Note(note) => {
                let helps = matches!(&note.kind, NoteKind::Varies(vary) if request.gains_by(vary));
                (helps && record.is_usable(rules, self.purges(), now)).then_some(record)
            }
            Record::Entry(entry) => {
                let serves =
                    request.takes_warmed(entry, &variant.vary) && entry.is_fresh(rules, self.purges(), now);
                serves.then(|| Record::Entry(Arc::new(entry.copy_known_by(KeyHash::entry(&variant.key)))))
            }
        };
        Some((borrowed?, tier))
    }
}

impl CacheRequest {
    /// Whether the plain variant may hold something of use to `variant`.
    pub(super) fn may_borrow(&self, variant: &Variant) -> bool {
        let may_find_note = variant.vary.is_empty() && variant.key.len() > self.key.len();
        may_find_note || self.may_take_warmed(&variant.vary)
    }

    /// What an entry of this variant is known by, besides its URL and tags. A forced refresh of the
    /// plain variant replaces the response for every client, so it purges the other variants too.
    pub(super) fn entry_hashes(&self, variant: &Variant) -> impl Iterator<Item = KeyHash> + use<> {
        let other = match self.plain_variant(&variant.vary) {
            Some(plain) => Some(KeyHash::entry(&plain.key)),
            None => matches!(self.intent, Intent::Warm | Intent::Refresh).then(warmed),
        };
        [KeyHash::entry(&variant.key)].into_iter().chain(other).chain(self.owner(&variant.vary))
    }

    /// Where the note of the origin's `vary` is stored. Requests that spell a header in it differently
    /// can share an entry, so it goes to the plain variant too, for them to borrow.
    pub(super) fn places_of_note(&self, vary: &Vary) -> impl Iterator<Item = Variant> + use<> {
        let plain = self.context.key.headers.overlaps(vary).then(|| self.plain_variant(&Vary::default()));
        [self.variant(Vary::default())].into_iter().chain(plain.flatten())
    }

    /// `None` if the request's own variant under `vary` is the plain one.
    fn plain_variant(&self, vary: &Vary) -> Option<Variant> {
        self.context.key.headers.beyond(&vary.0).next()?;
        let mut key = KeyParts::after(&self.key);
        vary.select(&mut key, &self.head.headers);
        Some(Variant { key: key.finish(), vary: vary.clone() })
    }

    /// Whether knowing the origin's `Vary` may lead the request to an entry that another has stored.
    fn gains_by(&self, vary: &Vary) -> bool {
        self.context.key.headers.overlaps(vary) || self.may_take_warmed(vary)
    }

    /// Whether this is a client's request that differs from the plain one by `Accept` alone.
    fn may_take_warmed(&self, vary: &Vary) -> bool {
        self.intent == Intent::Read && self.context.key.headers.beyond(&vary.0).eq([&header::ACCEPT])
    }

    fn takes_warmed(&self, entry: &Entry, vary: &Vary) -> bool {
        let stored = entry.headers.get(&header::CONTENT_TYPE);
        let stored = stored.as_ref().map(|value| cut(value.as_bytes(), b';').0);
        // An error or a redirect may be the origin's response to a request with no `Accept`.
        entry.status == StatusCode::OK
            && self.may_take_warmed(vary)
            && entry.metadata.purge_keys.hashes.contains(&warmed())
            && first_choice(&self.head.headers).zip(stored).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

/// The first type in `Accept`, if it has the full weight. One with another parameter, such as a
/// version, may ask for more than its name says, and so does not count.
fn first_choice(request: &HeaderMap) -> Option<&[u8]> {
    let (kind, parameter) = cut(list(request, header::ACCEPT).next()?, b';');
    let is_full_weight = |text: &[u8]| text.starts_with(b"q=") && weight(text).is_some_and(|q| q >= 1.0);
    parameter.is_none_or(is_full_weight).then_some(kind)
}
