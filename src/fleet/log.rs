//! Keeps a [`Mirror`] and its log in Redis in step, in both directions.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use super::clock::Clock;
use super::namespace::Namespace;
use crate::clock::Moment;
use crate::policy::marker::Marker;
use crate::policy::mirror::{Mirror, Page};
use crate::redis::{Connection, Link, RedisError, Script, Value, args};

/// Markers in one call, either way: few enough not to hold Redis up.
const PAGE: usize = 1000;
/// How often the log is read unprompted, since pub/sub may lose a notification.
const POLL: Duration = Duration::from_secs(1);

static LOG: Script = Script::new(include_str!("log.lua"));

/// How far an append had got when it returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Every instance that is in touch with Redis has it, or will within about 100 ms.
    Fleet,
    /// Redis is away. It holds on this instance, and the others get it when Redis returns.
    Queued,
}

pub(crate) struct Log {
    link: Arc<Link>,
    clock: Arc<Clock>,
    mirror: Mirror,
    key: String,
    channel: String,
    capacity: usize,
    /// One exchange runs at a time, and carries the markers of everyone who is waiting for a turn.
    turn: Mutex<()>,
    /// Redis may have lost markers, so the next exchange compares the whole log with the mirror.
    suspect: AtomicBool,
    /// Whether this instance keeps its mirror up to date.
    followed: AtomicBool,
    /// Wakes [`Self::keep_in_step`] before its next poll.
    changed: Notify,
}

struct Reply {
    page: Page,
    is_last: bool,
    /// The log ended before our position, so it has been rolled back.
    was_behind: bool,
}

impl Log {
    pub(super) fn new(
        link: &Arc<Link>,
        clock: &Arc<Clock>,
        names: &Namespace,
        name: &str,
        capacity: usize,
        followed: bool,
    ) -> Self {
        Self {
            link: link.clone(),
            clock: clock.clone(),
            mirror: Mirror::new(capacity),
            key: names.key(name),
            channel: names.events(),
            capacity,
            turn: Mutex::new(()),
            suspect: true.into(),
            followed: followed.into(),
            changed: Notify::new(),
        }
    }

    pub(crate) fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    /// Applies markers on this instance at once, and sends them to Redis now or when it returns.
    pub(crate) async fn append(&self, markers: &[Marker]) -> Reach {
        if markers.is_empty() {
            return Reach::Fleet;
        }
        if self.link.is_off() {
            self.mirror.append(markers);
            return Reach::Fleet;
        }
        let ticket = self.mirror.enqueue(markers);
        if let Ok(connection) = self.link.connection()
            && self.deliver(&connection, ticket).await.is_ok()
        {
            return Reach::Fleet;
        }
        self.mirror.promise(ticket);
        self.notify();
        Reach::Queued
    }

    /// Reads the markers that this instance has not heard of yet, unless Redis is away.
    pub(crate) async fn catch_up(&self) {
        if let Ok(connection) = self.link.connection() {
            let _ = self.sync(&connection).await;
        }
    }

    /// Starts to keep the mirror up to date, and returns once it is, unless Redis is away.
    pub(crate) async fn follow(&self) {
        self.followed.store(true, Ordering::Relaxed);
        self.link.tried().await;
        self.catch_up().await;
    }

    /// How far this instance's own markers have got.
    pub(crate) fn reach(&self) -> Reach {
        if self.link.connection().is_err() && self.mirror.owes(u64::MAX) {
            Reach::Queued
        } else {
            Reach::Fleet
        }
    }

    /// Says that the log may have changed.
    pub(super) fn notify(&self) {
        self.changed.notify_one();
    }

    /// Syncs whenever the log may have changed, until the connection fails.
    pub(super) async fn keep_in_step(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        loop {
            if self.followed.load(Ordering::Relaxed) {
                self.sync(connection).await.or_else(RedisError::unless_transient)?;
            }
            let _ = tokio::time::timeout(POLL, self.changed.notified()).await;
        }
    }

    /// Makes the next exchange check the whole log against the mirror.
    pub(super) fn suspect(&self) {
        self.suspect.store(true, Ordering::Relaxed);
    }

    /// Sends what is queued and reads what is new.
    pub(super) async fn sync(&self, connection: &Connection) -> Result<(), RedisError> {
        let _turn = self.turn.lock().await;
        self.exchange_until(connection, self.mirror.stamp().ticket).await
    }

    /// Returns once the markers with this ticket have their numbers.
    async fn deliver(&self, connection: &Connection, ticket: u64) -> Result<(), RedisError> {
        let _turn = self.turn.lock().await;
        if self.mirror.owes(ticket) { self.exchange_until(connection, ticket).await } else { Ok(()) }
    }

    /// Sends and reads pages until the mirror is at the end of the log and owes nothing up to `ticket`.
    async fn exchange_until(&self, connection: &Connection, ticket: u64) -> Result<(), RedisError> {
        // Sent, but numbered beyond what we have read so far.
        let mut sent = Vec::new();
        loop {
            if self.suspect.load(Ordering::Relaxed) {
                self.repair(connection).await?;
                sent.clear();
            }
            let mut members = Vec::new();
            if sent.is_empty() {
                sent = self.mirror.queued(PAGE);
                members.extend(sent.iter().map(|(marker, _)| marker.to_string()));
            }
            let reply = self.exchange(connection, self.mirror.stamp().position, members).await?;
            if reply.was_behind || reply.page.birth != self.mirror.birth() {
                self.suspect();
            } else if reply.is_last {
                self.mirror.absorb(&reply.page, &std::mem::take(&mut sent));
                if !self.mirror.owes(ticket) {
                    return Ok(());
                }
            } else {
                self.mirror.absorb(&reply.page, &[]);
            }
        }
    }

    /// Reads the whole log, and appends again whatever it has lost.
    async fn repair(&self, connection: &Connection) -> Result<(), RedisError> {
        let mut lost = self.mirror.known();
        let mut whole = Page::default();
        loop {
            let Reply { mut page, is_last, .. } = self.exchange(connection, whole.end, Vec::new()).await?;
            whole.markers.append(&mut page.markers);
            whole = Page { markers: whole.markers, ..page };
            if is_last {
                break;
            }
        }
        for (marker, number) in &whole.markers {
            if lost.get(marker).is_some_and(|known| known <= number) {
                lost.remove(marker);
            }
        }
        let mut lost: Vec<_> = lost.into_iter().filter(|(_, number)| *number > whole.floor).collect();
        lost.sort_unstable_by_key(|(_, number)| *number);
        for batch in lost.chunks(PAGE) {
            let members = batch.iter().map(|(marker, number)| format!("{marker}@{number}")).collect();
            self.exchange(connection, i64::MAX.unsigned_abs(), members).await?;
        }
        self.mirror.absorb(&whole, &[]);
        if !lost.is_empty() {
            self.mirror.doubt();
        }
        self.suspect.store(false, Ordering::Relaxed);
        Ok(())
    }

    async fn exchange(
        &self,
        connection: &Connection,
        from: u64,
        members: Vec<String>,
    ) -> Result<Reply, RedisError> {
        let mut args = args![self.mirror.stamp().position, from, PAGE, self.capacity, &self.channel];
        args.extend(members.into_iter().map(Value::from));
        let sent = Moment::now();
        let [time, head, floor, birth, ahead, lines] =
            connection.eval(&LOG, &[&self.key], args).await?.into_tuple();
        self.clock.observe(time.number(), sent);

        let lines = lines.into_list();
        let is_last = lines.len() < PAGE * 2;
        let end = lines.last().filter(|_| !is_last).unwrap_or(&head).number();
        let markers = lines.chunks_exact(2).filter_map(|line| marker(line[0].text(), line[1].number()));
        Ok(Reply {
            page: Page { markers: markers.collect(), end, floor: floor.number(), birth: birth.number() },
            is_last,
            was_behind: ahead.number() == 1,
        })
    }
}

fn marker(member: &str, score: u64) -> Option<(Marker, u64)> {
    match member.split_once('@') {
        Some((marker, first)) => Some((Marker::parse(marker)?, first.parse().ok()?)),
        None => Some((Marker::parse(member)?, score)),
    }
}
