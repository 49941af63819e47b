//! The other instances that hold a lease, how much of the log each has acknowledged, and which have gone missing.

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
/// An instance that goes missing may have crashed in the middle of a write, or be cut off from Redis
/// with purges in its queue. If it is not back in this time, those count as lost.
const LOST_AFTER: Duration = Duration::from_mins(1);
/// One that is missing this long after the end of an outage of Redis is lost then, since it would have reconnected.
const LOST_AFTER_OUTAGE: Duration = Duration::from_secs(5);
/// How much of the log an instance has applied once it has left.
const LEFT: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Peers {
    known: Mutex<Known>,
    changed: Notify,
}

#[derive(Default)]
struct Known {
    /// The instances that appends wait for.
    peers: HashMap<Leaseholder, Peer>,
    /// Those that Redis has stopped listing, although they did not say that they were leaving.
    missing: HashMap<Leaseholder, Missing>,
    last_listing: Option<Moment>,
    /// When listings last resumed after a gap.
    end_of_outage: Option<Moment>,
    lost: Vec<Leaseholder>,
}

#[derive(Default)]
struct Peer {
    applied: u64,
    missing_since: Option<Moment>,
}

struct Missing {
    last_listed: Moment,
    lost_at: Moment,
}

impl Peers {
    /// Takes in the leaseholders that Redis lists, apart from this instance.
    pub(super) fn on_listed(&self, holders: impl Iterator<Item = Leaseholder>, now: Moment) {
        let Known { peers, missing, last_listing, end_of_outage, lost } = &mut *self.known.lock();
        let last_listed = last_listing.replace(now).unwrap_or(now);
        if now.since(last_listed) > REMEMBERED {
            *end_of_outage = Some(now);
        }
        // A Redis that was frozen runs a dead instance's last renewals when it wakes, and so lists it for a moment.
        let after_outage = end_of_outage.map(|end| end + LOST_AFTER_OUTAGE).filter(|&at| at > now);
        let lost_at = after_outage.unwrap_or(now + LOST_AFTER);
        for (&holder, peer) in &mut *peers {
            if peer.missing_since.is_none() && peer.applied != LEFT {
                missing.insert(holder, Missing { last_listed, lost_at });
            }
            peer.missing_since.get_or_insert(now);
        }
        for holder in holders {
            peers.entry(holder).or_default().missing_since = None;
            missing.remove(&holder);
        }
        peers.retain(|_, peer| peer.missing_since.is_none_or(|since| now.since(since) < REMEMBERED));
        lost.extend(missing.extract_if(|_, missing| now >= missing.lost_at).map(|(holder, _)| holder));
    }

    /// Takes in instances that lost their leases without leaving, perhaps before this one started.
    pub(super) fn on_found_missing(&self, holders: Vec<Leaseholder>, now: Moment) {
        let missing = &mut self.known.lock().missing;
        for holder in holders {
            missing.entry(holder).or_insert(Missing { last_listed: now, lost_at: now + LOST_AFTER });
        }
    }

    /// When Redis last listed the instance that has been missing for longest, if any is.
    pub(super) fn unheard_since(&self) -> Option<Moment> {
        self.known.lock().missing.values().map(|missing| missing.last_listed).min()
    }

    /// The instances that have been given up for lost since this was last asked.
    pub(super) fn take_lost(&self) -> Vec<Leaseholder> {
        std::mem::take(&mut self.known.lock().lost)
    }

    /// An acknowledgement can overtake the reply that first lists its sender, so it counts as a listing.
    pub(super) fn on_applied(&self, holder: Leaseholder, position: u64) {
        let mut known = self.known.lock();
        let peer = known.peers.entry(holder).or_default();
        peer.applied = peer.applied.max(position);
        self.changed.notify_waiters();
    }

    /// An instance that has left serves nothing, which is as good as having applied everything.
    pub(super) fn on_left(&self, holder: Leaseholder) {
        self.on_applied(holder, LEFT);
        self.known.lock().missing.remove(&holder);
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
        let behind =
            known.peers.iter().filter(|(holder, peer)| !holder.lease.is_zero() && peer.applied < position);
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

    #[test]
    fn a_peer_that_goes_missing_is_unheard_until_it_is_lost_which_is_sooner_after_an_outage() {
        for (gap, patience) in [(Duration::ZERO, LOST_AFTER), (REMEMBERED * 9, LOST_AFTER_OUTAGE)] {
            let (peers, noticed) = (Peers::default(), Moment(7) + gap);
            peers.on_listed([PEER].into_iter(), Moment(7));

            peers.on_listed([].into_iter(), noticed);
            peers.on_listed([].into_iter(), noticed + patience - REMEMBERED);
            assert_eq!((peers.unheard_since(), peers.take_lost()), (Some(Moment(7)), vec![]));

            peers.on_listed([].into_iter(), noticed + patience);
            assert_eq!(
                (peers.unheard_since(), peers.take_lost(), peers.take_lost()),
                (None, vec![PEER], vec![])
            );
        }
    }

    #[test]
    fn a_peer_that_leaves_or_comes_back_is_not_lost() {
        let (peers, leaver) = (Peers::default(), Leaseholder { id: 2, ..PEER });
        peers.on_listed([PEER, leaver].into_iter(), Moment(0));
        peers.on_left(leaver);

        peers.on_listed([].into_iter(), Moment(0));
        peers.on_listed([PEER].into_iter(), Moment(0) + LOST_AFTER);

        assert_eq!((peers.unheard_since(), peers.take_lost()), (None, vec![]));
    }
}
