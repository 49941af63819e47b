//! Keeps a [`Mirror`] and its log in Redis in step, in both directions.

use std::sync::atomic::{AtomicBool, Ordering};

use fred::prelude::*;
use tokio::sync::Mutex;

use super::connection::{Connection, RedisError, Script, number, script};
use crate::clock::Moment;
use crate::policy::marker::Marker;
use crate::policy::mirror::{Mirror, Page};

/// Markers in one call, either way: few enough not to hold Redis up.
const PAGE: usize = 1000;

static LOG: Script = script!("log.lua");

/// How far an append had got when it returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Every instance that is in touch with Redis has it, or will within about 100 ms.
    Fleet,
    /// Redis is away. It holds on this instance, and the others get it when Redis returns.
    Queued,
}

pub(super) struct Log {
    pub(super) mirror: Mirror,
    key: String,
    channel: String,
    capacity: usize,
    /// One exchange at a time, which carries the markers of everyone who is waiting for a turn.
    turn: Mutex<()>,
    suspect: AtomicBool,
}

struct Reply {
    page: Page,
    is_last: bool,
    /// The log ended before our position, so it has been rolled back.
    was_behind: bool,
}

impl Log {
    pub(super) fn new(key: String, channel: String, capacity: usize) -> Self {
        Self {
            mirror: Mirror::new(capacity),
            key,
            channel,
            capacity,
            turn: Mutex::new(()),
            suspect: true.into(),
        }
    }

    /// Makes the next exchange check the whole log against the mirror.
    pub(super) fn suspect(&self) {
        self.suspect.store(true, Ordering::Relaxed);
    }

    /// Sends what is queued and reads what is new.
    pub(super) async fn sync(&self, connection: &Connection) -> Result<(), RedisError> {
        let _turn = self.turn.lock().await;
        self.catch_up(connection, self.mirror.stamp().ticket).await
    }

    /// Returns once the markers with this ticket have their numbers.
    pub(super) async fn deliver(&self, connection: &Connection, ticket: u64) -> Result<(), RedisError> {
        let _turn = self.turn.lock().await;
        if self.mirror.owes(ticket) { self.catch_up(connection, ticket).await } else { Ok(()) }
    }

    async fn catch_up(&self, connection: &Connection, ticket: u64) -> Result<(), RedisError> {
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
        let mut args =
            vec![number(self.mirror.stamp().position), number(from), number(PAGE), number(self.capacity)];
        args.push(self.channel.as_str().into());
        args.extend(members.into_iter().map(Value::from));
        let sent = Moment::now();
        let (time, head, floor, birth, ahead, lines): (i64, u64, u64, u64, u8, Vec<Value>) =
            connection.eval(&LOG, &[&self.key], args).await?;
        connection.set_clock(time, sent);

        let is_last = lines.len() < PAGE * 2;
        let end = lines.last().and_then(Value::as_u64).filter(|_| !is_last).unwrap_or(head);
        let markers = lines.chunks_exact(2).filter_map(|line| marker(&line[0].as_str()?, line[1].as_u64()?));
        Ok(Reply {
            page: Page { markers: markers.collect(), end, floor, birth },
            is_last,
            was_behind: ahead == 1,
        })
    }
}

fn marker(member: &str, score: u64) -> Option<(Marker, u64)> {
    match member.split_once('@') {
        Some((marker, first)) => Some((Marker::parse(marker)?, first.parse().ok()?)),
        None => Some((Marker::parse(member)?, score)),
    }
}
