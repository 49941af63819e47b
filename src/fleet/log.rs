//! A log of markers that every instance mirrors, and that an append has reached before it returns.
//!
//! An append publishes its markers. Each instance applies them and acknowledges that to the writer,
//! which waits for all the instances that hold a lease. [`lease`] says why it need not wait long.

mod lease;
mod notice;
mod peers;
mod remote;
mod sync;
mod watch;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;

use self::lease::{LONGEST_CATCH_UP, Lease};
use self::notice::{Leaseholder, Notice};
use self::remote::Remote;
use self::sync::{Renewal, Synchronizer};
pub(super) use self::watch::Watch;
use super::clock::Clock;
use super::namespace::Namespace;
use crate::clock::Moment;
use crate::fleet::redis::{Connection, Link, RedisError};
use crate::purge::marker::Marker;
use crate::purge::mirror::{Mirror, Source};

/// How far a purge had got when it returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// It is in Redis's log, and no instance that is in touch with Redis serves what it purged.
    /// With `purge_wait` off, they may for about another 100 ms.
    Fleet,
    /// Redis is away. It holds on this instance, and the others get it when Redis returns.
    Queued,
}

pub(crate) struct Log {
    link: Arc<Link>,
    synchronizer: Synchronizer,
    /// Cancelled once this instance keeps its mirror up to date.
    followed: CancellationToken,
    /// Cancelled once this instance has stopped serving.
    left: CancellationToken,
    needs_sync: Notify,
    /// The channels that are due an acknowledgement.
    acknowledgements_due: Mutex<Vec<String>>,
    needs_acknowledging: Notify,
    unacknowledged_appends: AtomicU64,
}

/// Leaves an append's markers to the background sync when it is dropped.
struct UnfinishedAppend<'a> {
    log: &'a Log,
    local_sequence: u64,
}

impl Drop for UnfinishedAppend<'_> {
    fn drop(&mut self) {
        self.log.mirror().defer(self.local_sequence);
        self.log.notify();
    }
}

impl Log {
    /// `lease` is the length of this instance's lease. If that is zero, its appends wait for nobody.
    pub(super) fn new(
        link: &Arc<Link>,
        clock: &Arc<Clock>,
        names: &Namespace,
        name: &str,
        capacity: usize,
        lease: Duration,
    ) -> Self {
        Self {
            link: link.clone(),
            synchronizer: Synchronizer::new(
                Mirror::new(capacity),
                Remote::new(clock, names, name, capacity),
                Lease::new(lease),
            ),
            followed: CancellationToken::new(),
            left: CancellationToken::new(),
            needs_sync: Notify::new(),
            acknowledgements_due: Mutex::default(),
            needs_acknowledging: Notify::new(),
            unacknowledged_appends: AtomicU64::new(0),
        }
    }

    pub(crate) fn mirror(&self) -> &Mirror {
        &self.synchronizer.mirror
    }

    /// Applies markers on this instance at once, and waits until the rest of the fleet has.
    /// If Redis is away, they are sent when it returns. They are sent even if the caller stops waiting.
    pub(crate) async fn append(&self, markers: &[Marker]) -> Reach {
        if markers.is_empty() {
            return Reach::Fleet;
        }
        if self.link.is_off() {
            self.mirror().append(markers, Moment::now());
            self.synchronizer.on_growth();
            return Reach::Fleet;
        }
        let local_sequence = self.mirror().enqueue(markers, Moment::now());
        let unfinished = UnfinishedAppend { log: self, local_sequence };
        // The second try is for a connection that is replaced during the first.
        if Box::pin(self.propagate(local_sequence)).await.is_ok()
            || Box::pin(self.propagate(local_sequence)).await.is_ok()
        {
            std::mem::forget(unfinished);
            return Reach::Fleet;
        }
        Reach::Queued
    }

    /// Purges everything softly: on this instance at once, and on the others by the background sync.
    fn make_all_stale(&self, cause: &str) {
        tracing::warn!("{cause}, so every entry is now stale");
        let local_sequence = self.mirror().enqueue(&[Marker::all().soft(true)], Moment::now());
        drop(UnfinishedAppend { log: self, local_sequence });
    }

    async fn propagate(&self, local_sequence: u64) -> Result<(), RedisError> {
        let synchronizer = &self.synchronizer;
        let connection = self.link.connection_within(synchronizer.lease.duration).await?;
        let position = synchronizer.deliver(&connection, local_sequence).await?;
        if synchronizer.lease.duration.is_zero() || synchronizer.peers.until_applied(position).await {
            return Ok(());
        }
        self.unacknowledged_appends.fetch_add(1, Ordering::Relaxed);
        // If Redis failed over meanwhile, the markers may have gone to the old primary while the
        // others were following the new one. A sync appends them there too.
        let present = self.link.connection_within(synchronizer.lease.duration).await?;
        if !Arc::ptr_eq(&connection, &present) {
            let position = synchronizer.sync(&present).await?;
            synchronizer.peers.until_applied(position).await;
        }
        Ok(())
    }

    /// Whether the mirror has every append that had returned by `moment`. It is also taken to
    /// while Redis is silent, since there is then nothing better to go by.
    pub(crate) fn is_current(&self, moment: Moment) -> bool {
        self.synchronizer.lease.covers(moment)
    }

    /// Returns at once, unless this instance has been paused or starved and has to catch up.
    pub(crate) async fn until_current(&self) {
        let now = Moment::now();
        if !self.is_current(now) {
            self.notify();
            let _ = Box::pin(timeout(LONGEST_CATCH_UP, self.synchronizer.lease.until_covers(now))).await;
        }
    }

    /// Reads the markers that this instance has not heard of yet, unless Redis is away.
    pub(crate) async fn catch_up(&self) {
        if let Ok(connection) = self.link.connection() {
            let _ = self.sync(&connection).await;
        }
    }

    /// Starts to keep the mirror up to date, and returns once it is, unless Redis is away.
    pub(crate) async fn follow(&self) {
        self.start_following();
        self.link.tried().await;
        self.catch_up().await;
    }

    /// Returns when the mirror has grown to where it should be trimmed.
    pub(crate) async fn until_trimming_is_due(&self) {
        while !self.mirror().needs_trimming() {
            self.synchronizer.trimming_due.notified().await;
        }
    }

    /// How far this instance's own markers have got.
    pub(crate) fn reach(&self) -> Reach {
        if self.link.connection().is_err() && self.mirror().has_queued() {
            Reach::Queued
        } else {
            Reach::Fleet
        }
    }

    /// How many appends have stopped waiting for an instance that did not acknowledge them.
    pub(crate) fn unacknowledged_appends(&self) -> u64 {
        self.unacknowledged_appends.load(Ordering::Relaxed)
    }

    pub(super) fn start_following(&self) {
        self.followed.cancel();
    }

    /// The channels whose messages are for [`Self::on_message`].
    pub(super) fn channels(&self) -> [String; 2] {
        let Synchronizer { remote, holder, .. } = &self.synchronizer;
        [remote.channel.clone(), remote.inbox(holder.id)]
    }

    /// Says that the log may hold something that the mirror lacks.
    pub(super) fn notify(&self) {
        self.needs_sync.notify_one();
    }

    pub(super) fn on_message(&self, message: &str) {
        let Synchronizer { remote, peers, holder: ourselves, .. } = &self.synchronizer;
        match Notice::parse(message) {
            Some(Notice::Appended { writer, after, page }) => {
                if !self.synchronizer.on_appended(after, &page) {
                    self.notify();
                } else if writer != *ourselves && !writer.lease.is_zero() {
                    self.acknowledge_on(remote.inbox(writer.id));
                }
            }
            Some(Notice::Applied { holder, position }) if holder != *ourselves => {
                peers.on_applied(holder, position);
            }
            Some(Notice::Left(holder)) => peers.on_left(holder),
            _ => {}
        }
    }

    fn acknowledge_on(&self, channel: String) {
        if !self.synchronizer.lease.duration.is_zero() {
            let mut due = self.acknowledgements_due.lock();
            if !due.contains(&channel) {
                due.push(channel);
            }
            self.needs_acknowledging.notify_one();
        }
    }

    /// Turns every entry stale if Redis has restarted or failed over with no instance there to give it
    /// back the purges that it may have lost, and learns of instances that went missing with none watching.
    /// Call it for each new connection, before [`Self::on_connected`].
    pub(super) async fn check_for_losses(&self, connection: &Connection) -> Result<(), RedisError> {
        let Synchronizer { remote, peers, holder, .. } = &self.synchronizer;
        let is_witness = self.mirror().log_start() != 0;
        peers.on_found_missing(remote.join(connection, *holder, !is_witness).await?, Moment::now());
        if remote.has_restarted(connection).await? && !is_witness {
            self.make_all_stale("Redis has restarted, and may have lost purges");
        }
        Ok(())
    }

    /// Checks the log against the mirror, since a new connection may be to a Redis that has lost some of it.
    pub(super) async fn on_connected(&self, connection: &Connection) -> Result<(), RedisError> {
        self.synchronizer.request_repair();
        if self.followed.is_cancelled() { self.sync(connection).await } else { Ok(()) }
    }

    /// A read does not say who wrote the markers, so the acknowledgement goes to everyone.
    async fn sync(&self, connection: &Connection) -> Result<(), RedisError> {
        self.synchronizer.sync(connection).await?;
        self.acknowledge_on(self.synchronizer.remote.channel.clone());
        Ok(())
    }

    /// Syncs and acknowledges on demand, until Redis denies that.
    pub(super) async fn attend(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        self.followed.cancelled().await;
        tokio::select! {
            biased;
            error = self.keep_syncing(connection) => error,
            error = self.keep_acknowledging(connection) => error,
        }
    }

    async fn keep_syncing(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        loop {
            self.needs_sync.notified().await;
            self.sync(connection).await.or_else(RedisError::unless_transient)?;
        }
    }

    /// One acknowledgement covers all the appends that a writer has made since the last.
    async fn keep_acknowledging(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        loop {
            self.needs_acknowledging.notified().await;
            let channels = std::mem::take(&mut *self.acknowledgements_due.lock());
            let (commands, notice) = (
                connection.control(),
                Notice::applied(self.synchronizer.holder, self.mirror().stamp().position),
            );
            for result in join_all(channels.iter().map(|channel| commands.publish(channel, &notice))).await {
                result.or_else(RedisError::unless_transient)?;
            }
        }
    }

    /// Renews the lease until this instance leaves. It runs with or without a connection, because
    /// the lease has to learn of renewals that could not be sent too. A log of purges has a `watch`.
    pub(super) async fn keep_lease(&self, mut watch: Option<Watch>) {
        let _ending = self.synchronizer.lease.end_on_drop();
        self.followed.cancelled().await;
        let (mut due, mut renewals) = (interval(self.synchronizer.lease.period()), FuturesUnordered::new());
        due.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.left.is_cancelled() {
            tokio::select! {
                biased;
                Some(()) = renewals.next() => {}
                _ = due.tick() => {
                    let connection = self.link.connection();
                    self.synchronizer.lease.on_renewal_due(Moment::now(), connection.is_ok());
                    let lost = self.synchronizer.peers.take_lost();
                    if let Some(watch) = &mut watch {
                        if !lost.is_empty() {
                            self.make_all_stale("an instance has gone without shutting down, and its last purges may be lost");
                        }
                        watch.update(&self.synchronizer, &self.link);
                    }
                    renewals.extend(connection.map(|connection| self.renew(connection, lost)));
                }
            }
        }
    }

    async fn renew(&self, connection: Arc<Connection>, lost: Vec<Leaseholder>) {
        match self.synchronizer.renew(&connection).await {
            Ok(Renewal::Current) | Err(_) => {}
            Ok(Renewal::CaughtUp) => self.acknowledge_on(self.synchronizer.remote.channel.clone()),
            Ok(Renewal::NeedsSync) => self.notify(),
        }
        // If this fails, the next instance to start misses them too, and only makes the entries stale once more.
        if !lost.is_empty() && self.synchronizer.deliver(&connection, u64::MAX).await.is_ok() {
            let _ = self.synchronizer.remote.forget(&connection, lost).await;
        }
    }

    /// Gives the missing instances up for lost now, since this one may be the last that knows of them.
    pub(super) fn stop_waiting_for_missing(&self) {
        if self.synchronizer.peers.unheard_since().is_some() {
            self.make_all_stale("an instance is still missing as this one stops");
        }
    }

    /// Sends what is still queued and gives up the lease. Call it only once nothing more will be served.
    pub(super) async fn leave(&self) {
        self.left.cancel();
        // A library's cache can still be used after its shutdown.
        if !self.link.is_off() {
            self.mirror().hearing.lose_for_good(Source::Redis, Moment::now());
        }
        if self.followed.is_cancelled()
            && let Ok(connection) = self.link.connection()
        {
            // With purges undelivered, this instance has to seem missing, so that they count as lost.
            if self.synchronizer.deliver(&connection, u64::MAX).await.is_ok() {
                let _ = self.synchronizer.remote.leave(&connection, self.synchronizer.holder).await;
            }
        }
    }
}
