//! Keeps a [`Mirror`] and its log in Redis in step, in both directions.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Mutex, Notify};

use super::lease::Lease;
use super::notice::Leaseholder;
use super::peers::Peers;
use super::remote::{Exchange, Exchanged, PAGE, Remote};
use crate::clock::Moment;
use crate::fleet::redis::{Connection, RedisError};
use crate::purge::marker::Marker;
use crate::purge::mirror::{Mirror, Page};

pub(super) struct Synchronizer {
    pub(super) mirror: Mirror,
    pub(super) remote: Remote,
    pub(super) lease: Lease,
    pub(super) peers: Peers,
    pub(super) holder: Leaseholder,
    pub(super) trimming_due: Notify,
    /// Where the log ended after this instance last appended to it. A sync holds this lock, so one
    /// runs at a time, and it carries the markers of all the purges that are waiting for the lock.
    last_append: Mutex<u64>,
    /// How often Redis may have lost markers: at each new connection, and at each reply that shows a loss.
    repairs_requested: AtomicU64,
    /// How many of those requests [`Self::repair`] has dealt with.
    repairs_done: AtomicU64,
}

pub(super) enum Renewal {
    Current,
    /// It brought markers whose notice had not arrived.
    CaughtUp,
    /// There is more to read, to send or to repair.
    NeedsSync,
}

impl Synchronizer {
    pub(super) fn new(mirror: Mirror, remote: Remote, lease: Lease) -> Self {
        Self {
            holder: Leaseholder { id: rand::random(), lease: lease.duration },
            mirror,
            remote,
            lease,
            peers: Peers::default(),
            trimming_due: Notify::new(),
            last_append: Mutex::new(0),
            repairs_requested: 1.into(),
            repairs_done: 0.into(),
        }
    }

    /// Makes the next sync check that the log still holds what the mirror does.
    pub(super) fn request_repair(&self) {
        self.repairs_requested.fetch_add(1, Relaxed);
    }

    /// `None` while a repair is due, and otherwise the count of repairs. If it is the same before a
    /// read and after it, the reply is from the log that the mirror follows.
    fn repair_count(&self) -> Option<u64> {
        Some(self.repairs_requested.load(Relaxed))
            .filter(|&repairs_requested| repairs_requested == self.repairs_done.load(Relaxed))
    }

    pub(super) fn on_growth(&self) {
        if self.mirror.needs_trimming() {
            self.trimming_due.notify_one();
        }
    }

    /// Applies a page that was appended when the log ended at `after`. Returns false if the mirror
    /// has missed something before it, and so has to read the log.
    pub(super) fn on_appended(&self, after: u64, page: &Page) -> bool {
        let position = self.mirror.stamp().position;
        let is_same_log = self.repair_count().is_some() && page.log_start == self.mirror.log_start();
        if is_same_log && after == position {
            self.mirror.apply(page, &[], Moment::now());
            self.on_growth();
        }
        let is_applied = is_same_log && (after == position || page.end <= position);
        if is_applied {
            self.mirror.announce(after, page);
        }
        is_applied
    }

    /// Renews the lease and reads what is new. It does not wait for a running sync, so that renewals can
    /// overlap when Redis is far away.
    pub(super) async fn renew(&self, connection: &Connection) -> Result<Renewal, RedisError> {
        let repair_count = self.repair_count();
        let reply = self.exchange(connection, self.mirror.stamp().position, Vec::new()).await?;
        let has_news = reply.page.end > self.mirror.stamp().position;
        let is_current =
            repair_count.is_some() && repair_count == self.repair_count() && self.apply(&reply, &[]);
        Ok(match (is_current && !self.mirror.has_deferred(), has_news) {
            (true, false) => Renewal::Current,
            (true, true) => Renewal::CaughtUp,
            (false, _) => Renewal::NeedsSync,
        })
    }

    /// Sends what is queued and reads what is new. Returns the position after this instance's last append.
    pub(super) async fn sync(&self, connection: &Connection) -> Result<u64, RedisError> {
        let mut last_append = self.last_append.lock().await;
        self.sync_up_to(connection, self.mirror.stamp().local_sequence, &mut last_append).await
    }

    /// Returns, once the markers with this local sequence number are in the log, a position that includes them.
    pub(super) async fn deliver(
        &self,
        connection: &Connection,
        local_sequence: u64,
    ) -> Result<u64, RedisError> {
        let mut last_append = self.last_append.lock().await;
        if !self.mirror.has_queued_up_to(local_sequence) {
            return Ok(*last_append);
        }
        self.sync_up_to(connection, local_sequence, &mut last_append).await
    }

    /// Sends and reads pages until the mirror is at the end of the log and has nothing queued up to `local_sequence`.
    async fn sync_up_to(
        &self,
        connection: &Connection,
        local_sequence: u64,
        last_append: &mut u64,
    ) -> Result<u64, RedisError> {
        // These have been sent, but the mirror has not yet read as far as their positions.
        let mut sent = Vec::new();
        loop {
            if self.repair_count().is_none() {
                *last_append = self.repair(connection).await?.max(*last_append);
                sent.clear();
            }
            let mut members = Vec::new();
            if sent.is_empty() {
                sent = self.mirror.queued(PAGE);
                members.extend(sent.iter().map(|(marker, _)| marker.to_string()));
                if !sent.is_empty() && self.mirror.has_several_queued() {
                    members.push(Marker::SEVERAL.to_string());
                }
                // The queue's order differs from run to run, and a simulated run has to replay exactly.
                members.sort_unstable();
            }
            let is_append = !members.is_empty();
            let reply = self.exchange(connection, self.mirror.stamp().position, members).await?;
            if is_append {
                *last_append = reply.head;
            }
            if self.apply(&reply, &sent) {
                sent.clear();
                if !self.mirror.has_queued_up_to(local_sequence) {
                    return Ok(*last_append);
                }
            }
        }
    }

    /// Returns whether the reply has brought the mirror to the end of the log.
    fn apply(&self, reply: &Exchanged, sent: &[(Marker, u64)]) -> bool {
        if reply.was_rolled_back || reply.page.log_start != self.mirror.log_start() {
            self.request_repair();
            return false;
        }
        self.mirror.apply(&reply.page, if reply.is_last() { sent } else { &[] }, Moment::now());
        self.on_growth();
        if reply.is_last() {
            self.lease.renew(reply.sent);
        }
        reply.is_last()
    }

    /// Reads the log from the last marker that it has in common with the mirror, and appends again
    /// whatever it has lost. Returns the position after that append, or 0 if nothing was lost.
    async fn repair(&self, connection: &Connection) -> Result<u64, RedisError> {
        let repairs_requested = self.repairs_requested.load(Relaxed);
        let in_common = self.remote.last_in_common(connection, &self.mirror.sample_markers()).await?;
        self.lease.on_answer();
        let mut lost = self.mirror.markers_after(in_common);
        let mut rest = Page { end: in_common, ..Page::default() };
        loop {
            let mut reply = self.exchange(connection, rest.end, Vec::new()).await?;
            let is_last = reply.is_last();
            rest.markers.append(&mut reply.page.markers);
            rest = Page { markers: rest.markers, ..reply.page };
            if is_last {
                break;
            }
        }
        for (marker, position) in &rest.markers {
            if lost.get(marker).is_some_and(|known| known <= position) {
                lost.remove(marker);
            }
        }
        let mut lost: Vec<_> =
            lost.into_iter().filter(|(_, position)| *position > rest.trimmed_up_to).collect();
        lost.sort_unstable_by_key(|(_, position)| *position);
        let mut appended = 0;
        for batch in lost.chunks(PAGE) {
            let members = batch.iter().map(|(marker, position)| format!("{marker}@{position}")).collect();
            appended = self.exchange(connection, u64::MAX, members).await?.head;
        }
        self.mirror.apply(&rest, &[], Moment::now());
        if !lost.is_empty() {
            self.mirror.mark_all_stale();
        }
        self.repairs_done.store(repairs_requested, Relaxed);
        Ok(appended)
    }

    async fn exchange(
        &self,
        connection: &Connection,
        from: u64,
        members: Vec<String>,
    ) -> Result<Exchanged, RedisError> {
        let exchange =
            Exchange { caller: self.holder, position: self.mirror.stamp().position, from, members };
        let reply = self.remote.exchange(connection, exchange).await?;
        self.lease.on_answer();
        self.peers
            .on_listed(reply.holders.iter().copied().filter(|holder| *holder != self.holder), Moment::now());
        Ok(reply)
    }
}
