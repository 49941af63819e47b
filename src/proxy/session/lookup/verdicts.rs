//! The lookups' answers in a form that a memory hit can use: decrypted and parsed.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::cache::Engine;
use crate::clock::Moment;
use crate::policy::key::Key;
use crate::policy::record::entry::Metadata;
use crate::proxy::session::identity::Identity;
use crate::purge::mirror::{Mirror, PurgeStatus};

const LIVE_BYTES: u64 = 32 << 20;
const MOST_REJECTED: usize = 4096;

pub(super) struct Verdict {
    pub(super) identity: Identity,
    /// A verdict is purged as an entry with this metadata would be.
    pub(super) metadata: Arc<Metadata>,
    pub(super) until: Moment,
}

/// Rejections have room of their own, so that invented tokens cannot push real ones out.
pub(super) struct Verdicts {
    engine: Arc<Engine>,
    live: Cache<Key, Arc<Verdict>, ByWeight>,
    rejected: Cache<Key, Arc<Verdict>>,
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Key, Arc<Verdict>> for ByWeight {
    fn weight(&self, key: &Key, verdict: &Arc<Verdict>) -> u64 {
        let session = verdict.identity.as_ref().map_or(0, |session| session.weight());
        (key.len() + size_of::<Verdict>() + session) as u64
    }
}

impl Verdicts {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            live: Cache::with_weighter(4096, LIVE_BYTES, ByWeight),
            rejected: Cache::new(MOST_REJECTED),
        }
    }

    pub(super) fn purges(&self) -> &Mirror {
        self.engine.fleet.purges.mirror()
    }

    pub(super) fn get(&self, key: &Key, now: Moment) -> Option<Identity> {
        let verdict = self.live.get(key).or_else(|| self.rejected.get(key))?;
        let holds = now < verdict.until
            && self.engine.fleet.purges.is_current(now)
            && verdict.metadata.purge_status(self.purges()) == PurgeStatus::Live;
        holds.then(|| verdict.identity.clone())
    }

    pub(super) fn insert(&self, key: Key, verdict: Verdict) {
        if verdict.identity.is_ok() {
            self.rejected.remove(&key);
            self.live.insert(key, Arc::new(verdict));
        } else {
            self.live.remove(&key);
            self.rejected.insert(key, Arc::new(verdict));
        }
    }
}
