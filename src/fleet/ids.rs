//! The ids that Bloom filters have learned since their lists were read.
//!
//! They reach the fleet through a [`Log`] of their own. Any log is bounded and can be lost, so a filter
//! does not count on this one to remember. It keeps a [`Checkpoint`] from when its list was read, and
//! refuses an id only while the log is known to hold all that has been learned since.

use super::log::{Log, Reach};
use crate::clock::Moment;
use crate::purge::marker::{KeyHash, Marker, PurgeKeys};
use crate::purge::mirror::{LastCheck, PurgeStatus, Stamp};

/// How many ids the fleet's log holds.
pub(super) const CAPACITY: usize = 200_000;

pub(crate) struct LearnedIds {
    pub(super) log: Log,
}

/// How much had been learned at some instant.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint(Stamp);

impl LearnedIds {
    /// Starts to follow what the fleet learns, and returns once that is known, unless Redis is away.
    pub(crate) async fn follow(&self) {
        self.log.follow().await;
    }

    /// Returns once every instance has the ids, unless Redis is away.
    pub(crate) async fn learn(&self, ids: &[KeyHash]) -> Reach {
        self.log.append(&ids.iter().copied().map(Marker::from).collect::<Vec<_>>()).await
    }

    /// An instance that may be behind the fleet, after a pause, cannot rule any id out.
    pub(crate) fn may_have(&self, id: KeyHash) -> bool {
        self.log.mirror().contains(id.into()) || !self.log.is_current(Moment::now())
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.log.mirror().stamp())
    }

    /// Whether the log has dropped, for lack of room, an id that was learned after `checkpoint`.
    pub(crate) fn has_overflowed_since(&self, checkpoint: Checkpoint) -> bool {
        self.status(checkpoint, []) == PurgeStatus::Purged
    }

    /// Whether `id` has been learned after `checkpoint`, or may have been in a part of the log that is gone.
    pub(crate) fn may_have_learned_since(&self, checkpoint: Checkpoint, id: KeyHash) -> bool {
        self.status(checkpoint, [id]) != PurgeStatus::Live
    }

    /// The question is the same as for an entry: whether anything later than a stamp matches, or is missing.
    fn status<const N: usize>(&self, Checkpoint(stamp): Checkpoint, ids: [KeyHash; N]) -> PurgeStatus {
        let keys = PurgeKeys { path: "".into(), hashes: ids.into() };
        self.log.mirror().purge_status(&keys, stamp, &LastCheck::default())
    }
}
