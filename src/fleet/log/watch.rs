//! Tells the mirror when purges cannot be heard, and the link when that is because Redis has stalled.

use super::remote::LISTED;
use super::sync::Synchronizer;
use crate::fleet::redis::Link;
use crate::purge::mirror::{Deafness, Source};

/// What this instance cannot hear at present.
#[derive(Default)]
pub(in crate::fleet) struct Watch {
    redis: Option<Deafness>,
    peer: Option<Deafness>,
}

impl Watch {
    /// Call this whenever a renewal of the lease falls due.
    pub(super) fn update(&mut self, Synchronizer { mirror, lease, peers, .. }: &Synchronizer, link: &Link) {
        // The peers come before Redis, so that there is no gap if an outage ends with one of them missing.
        // One is missed only when Redis stops listing it, some time after it was last heard.
        let peer = self.peer.take();
        self.peer = peers
            .unheard_since()
            .map(|since| peer.unwrap_or_else(|| mirror.hearing.lose(Source::Peer, since - LISTED)));
        match (lease.deaf_since(), &self.redis) {
            (Some(since), None) => {
                self.redis = Some(mirror.hearing.lose(Source::Redis, since));
                link.note_stall();
            }
            (None, Some(_)) => {
                self.redis = None;
                link.note_end_of_stall();
            }
            _ => {}
        }
    }
}
