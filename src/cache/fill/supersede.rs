//! A forced fill replaces its entry on every instance. Redis gets the new copy, and a purge removes
//! the old one from each instance's memory.

use super::decide::Fill;
use crate::cache::engine::Engine;
use crate::cache::request::{Intent, Variant};
use crate::clock::Moment;
use crate::policy::record::entry::Metadata;
use crate::purge::marker::{KeyHash, Marker, PurgeKeys};
use crate::purge::mirror::{PurgeStatus, Stamp};

/// Setting a key that the fleet is known to have nothing for needs no purge, so that warming many
/// keys does not fill the purge log.
pub(super) fn needs_purge(engine: &Engine, fill: &Fill, has_lock: bool) -> bool {
    let is_known_to_be_new = fill.previous.stale().is_none() && (has_lock || engine.fleet.link.is_off());
    match fill.request.intent {
        Intent::Read | Intent::Warm => false,
        Intent::Refresh => true,
        Intent::Set => !is_known_to_be_new,
    }
}

/// Purges the entries of `variants`. Returns the stamp for the new copy, which has to outlive this
/// purge but no other. `purge_keys` and `stamp` are that copy's.
pub(super) async fn purge_older_copies(
    engine: &Engine,
    variants: [&Variant; 2],
    purge_keys: PurgeKeys,
    stamp: Stamp,
) -> Stamp {
    let purges = engine.purges();
    let is_live = |keys| Metadata::new(Moment::now(), stamp, keys).purge_status(purges) == PurgeStatus::Live;
    let copies = variants.map(|variant| KeyHash::entry(&variant.key));
    // Without the lock, another forced fill may have begun later and ended sooner. Its copy is the newer one.
    let is_latest = is_live(purge_keys.with(copies));
    engine.purge(&copies.map(Marker::from)).await;
    let after_purge = purges.stamp();
    if is_latest && is_live(purge_keys) { after_purge } else { stamp }
}
