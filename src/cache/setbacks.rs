//! The keys whose last load on this instance gave no value, and that are left alone for a while.
//!
//! They have room of their own, so that invented keys cannot push real values out of the tiers.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::loader::NoValue;
use crate::clock::Moment;
use crate::policy::record::entry::Metadata;
use crate::purge::mirror::{Mirror, PurgeStatus};

const MOST_BYTES: u64 = 4 << 20;
/// The pause after a failed load, unless the source has asked for another.
const BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);

/// Held by the hash of each key, since keys can be long.
pub(super) struct Setbacks(Cache<blake3::Hash, Setback, ByWeight>);

#[derive(Clone)]
struct Setback {
    why: NoValue,
    until: Moment,
    /// A purge of the key ends its setback.
    metadata: Arc<Metadata>,
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<blake3::Hash, Setback> for ByWeight {
    fn weight(&self, _: &blake3::Hash, setback: &Setback) -> u64 {
        let keys = &setback.metadata.purge_keys;
        (256 + keys.path.len() + size_of_val(&*keys.hashes)) as u64
    }
}

impl Setbacks {
    pub(super) fn new() -> Self {
        Self(Cache::with_weighter(1024, MOST_BYTES, ByWeight))
    }

    pub(super) fn get(&self, key: &[u8], purges: &Mirror, now: Moment) -> Option<NoValue> {
        let Setback { why, until, metadata } = self.0.get(&blake3::hash(key))?;
        (now < until && metadata.purge_status(purges) == PurgeStatus::Live).then_some(why)
    }

    /// `metadata` is from before the load.
    pub(super) fn insert(&self, key: &[u8], why: &NoValue, metadata: &Arc<Metadata>, now: Moment) {
        let until = match why {
            NoValue::Refused { lasts, .. } => metadata.stored + *lasts,
            // The source was never asked, so nothing is known of the key.
            NoValue::Failed(failure) if failure.reason.is_local() => return,
            NoValue::Failed(failure) => {
                now + failure.retry_after.unwrap_or_default().clamp(BACKOFF, LONGEST_BACKOFF)
            }
        };
        self.0.insert(blake3::hash(key), Setback { why: why.clone(), until, metadata: metadata.clone() });
    }
}
