//! The other instances that hold a lease, and how much of the log each has acknowledged.

use std::pin::pin;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::notice::Leaseholder;
use crate::clock::Moment;

/// How long an instance is still waited for after Redis has stopped listing it. A failover, an
/// eviction or a long pause of Redis drops the leases of instances that are alive and serving.
const REMEMBERED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Peers {
    known: Mutex<HashMap<Leaseholder, Peer>>,
    changed: Notify,
}

#[derive(Default)]
struct Peer {
    applied: u64,
    missing_since: Option<Moment>,
}

impl Peers {
    /// Takes in the leaseholders that Redis lists, apart from this instance.
    pub(super) fn on_listed(&self, holders: impl Iterator<Item = Leaseholder>, now: Moment) {
        let mut known = self.known.lock();
        for peer in known.values_mut() {
            peer.missing_since.get_or_insert(now);
        }
        for holder in holders {
            known.entry(holder).or_default().missing_since = None;
        }
        known.retain(|_, peer| peer.missing_since.is_none_or(|since| now.since(since) < REMEMBERED));
    }

    /// An acknowledgement can overtake the reply that first lists its sender, so it counts as a listing.
    pub(super) fn on_applied(&self, holder: Leaseholder, position: u64) {
        let mut known = self.known.lock();
        let peer = known.entry(holder).or_default();
        peer.applied = peer.applied.max(position);
        self.changed.notify_waiters();
    }

    /// An instance that has left serves nothing, which is as good as having applied everything.
    pub(super) fn on_left(&self, holder: Leaseholder) {
        self.on_applied(holder, u64::MAX);
    }

    /// Waits until each peer has applied the log up to `position`, or has been waited for as long as
    /// its lease lasts. Returns whether they all answered.
    pub(super) async fn until_applied(&self, position: u64) -> bool {
        let began = Moment::now();
        loop {
            let changed = pin!(self.changed.notified());
            let Some(lease) = self.longest_lease_behind(position) else { return true };
            if tokio::time::timeout(lease.saturating_sub(began.elapsed()), changed).await.is_err() {
                return false;
            }
        }
    }

    fn longest_lease_behind(&self, position: u64) -> Option<Duration> {
        let known = self.known.lock();
        let behind = known.iter().filter(|(holder, peer)| !holder.lease.is_zero() && peer.applied < position);
        behind.map(|(holder, _)| holder.lease).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: Leaseholder = Leaseholder { id: 1, lease: Duration::from_millis(250) };

    #[test]
    fn a_peer_is_waited_for_until_it_has_applied_the_position() {
        let peers = Peers::default();
        peers.on_listed([PEER, Leaseholder { id: 2, lease: Duration::ZERO }].into_iter(), Moment(0));
        peers.on_applied(PEER, 7);

        assert_eq!([7, 8].map(|position| peers.longest_lease_behind(position)), [None, Some(PEER.lease)]);
    }

    #[test]
    fn a_peer_that_redis_has_dropped_is_forgotten_a_while_after_that_is_first_seen() {
        let (peers, after_a_pause) = (Peers::default(), Moment(0) + REMEMBERED * 60);
        peers.on_listed([PEER].into_iter(), Moment(0));

        peers.on_listed([].into_iter(), after_a_pause);
        assert!(peers.longest_lease_behind(1).is_some());

        peers.on_listed([].into_iter(), after_a_pause + REMEMBERED);
        assert!(peers.longest_lease_behind(1).is_none());
    }
}
