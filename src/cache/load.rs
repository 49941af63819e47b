//! Get-or-load for small values that are not responses, such as what the origin says of a token.
//!
//! A value is an entry in both tiers, so purges and eviction treat it as any other, and memory holds
//! its parsed form beside it. The fleet loads it once for each `refresh`. A load that gives no value
//! leaves nothing in the tiers, because clients can invent keys without end.

mod task;

use std::sync::Arc;

use self::task::LoadTask;
use super::engine::Engine;
use super::flight::Joined;
use super::loader::{Landing, Loader, NoValue, Terms};
use crate::clock::Moment;
use crate::policy::outcome::Reason;
use crate::policy::record::entry::Metadata;
use crate::purge::mirror::PurgeStatus;

/// How many flights a caller follows, if purges outdate each of them.
const MOST_FLIGHTS: usize = 4;

impl Engine {
    /// What [`Self::get_or_load`] would return, if that takes no waiting.
    pub(crate) fn held_value<T: Send + Sync + 'static>(
        &self,
        key: &[u8],
        terms: &Terms,
        now: Moment,
    ) -> Option<Result<Arc<T>, NoValue>> {
        if !self.fleet.purges.is_current(now) {
            return None;
        }
        let (purges, held) = (self.purges(), self.memory.get_parsed(key));
        let value = match held {
            Some((entry, value)) if terms.is_fresh(&entry, purges, now) => value,
            _ => match self.setbacks.get(key, purges, now)? {
                refusal @ NoValue::Refused { .. } => return Some(Err(refusal)),
                NoValue::Failed(_) => held.filter(|(entry, _)| terms.is_in_grace(entry, purges, now))?.1,
            },
        };
        value.downcast().ok().map(Ok)
    }

    /// Whether the key's last load failed so lately that its source should be left alone.
    pub(crate) fn is_set_back(&self, key: &[u8], now: Moment) -> bool {
        self.setbacks.get(key, self.purges(), now).is_some()
    }

    /// Leaves the key's source alone for a while. `metadata` is from before it was asked.
    pub(crate) fn set_back(&self, key: &[u8], why: &NoValue, metadata: &Arc<Metadata>) {
        self.setbacks.insert(key, why, metadata, Moment::now());
    }

    /// The value under the loader's key. A load runs as a task, and goes on if its callers leave.
    pub(crate) async fn get_or_load<L: Loader>(
        self: &Arc<Self>,
        loader: &Arc<L>,
    ) -> Result<Arc<L::Value>, NoValue> {
        self.fleet.purges.until_current().await;
        let arrival = self.purges().completed_purges();
        for _ in 0..MOST_FLIGHTS {
            if let Some(held) = self.held_value(loader.key(), loader.terms(), Moment::now()) {
                return held;
            }
            let (mut follower, _waiting) = match self.loads.join(loader.key()) {
                Joined::Follower(follower) => (follower, Some(self.metrics.waiters.enter())),
                Joined::Leader(leader) => {
                    let follower = leader.follow();
                    self.tasks.spawn(LoadTask::new(self, loader).lead(leader));
                    (follower, None)
                }
            };
            if let Some(Landing { result, metadata }) = follower.next().await
                && metadata.purge_status_at(arrival, self.purges()) == PurgeStatus::Live
            {
                return result?.downcast().map_err(|_| NoValue::Failed(Reason::CutOff.into()));
            }
        }
        Err(NoValue::Failed(Reason::Overloaded.into()))
    }
}
