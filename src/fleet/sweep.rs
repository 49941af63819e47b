//! Checks the records in Redis against the purge log, before the log is trimmed.
//!
//! A record that is older than the log's oldest marker cannot be trusted. So a pass gives each
//! old record that is still live the log's present position, as Varnish's ban lurker does. It also
//! deletes purged records, to give their memory back. A pass that is late or lost costs entries,
//! but never brings a purged one back.
//!
//! A pass reads every record, so it is made only when the log needs it or Redis is full. It sets each
//! record's idle time back, or Redis would evict logins before entries that nobody has asked for.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::clock::Clock;
use super::log::Log;
use super::namespace::Namespace;
use super::store::LONGEST_QUEUE;
use crate::clock::Moment;
use crate::fleet::redis::{Connection, Link, RedisError, Script, Value, args};
use crate::policy::record::entry::Metadata;
use crate::policy::record::format::{ID_END, decode_metadata, position_patch};
use crate::purge::mirror::{Mirror, PurgeStatus};

/// Keys in one step of a pass.
const BATCH: usize = 200;
/// The least time between two looks at the log.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// The least time between passes over a full Redis, and how long a sweeper that has died keeps the others out.
const REST: Duration = Duration::from_secs(2);
/// Setting a record's idle time back holds Redis up for about 4 ms a MiB, so a larger record counts as used.
const LARGEST_RESTORED: usize = 1 << 20;
/// Enough of a value for the metadata of a record with about a hundred tags, and of any record.
const METADATA: [usize; 2] = [1 << 10, 1 << 18];

static CLAIM: Script = Script::new(include_str!("sweep/claim.lua"));
static DELETE: Script = Script::new(include_str!("sweep/delete.lua"));
static KEEP: Script = Script::new(include_str!("sweep/keep.lua"));
static PEEK: Script = Script::new(include_str!("sweep/peek.lua"));

pub(super) struct Sweep {
    link: Arc<Link>,
    clock: Arc<Clock>,
    names: Namespace,
    purges: Arc<Log>,
    id: String,
    has_run: AtomicBool,
}

/// Knows when the log has grown enough to need a pass.
struct Pace<'a> {
    mirror: &'a Mirror,
    /// [`Mirror::restamp_before`], as it was at `asked_at`, when the log stood at `asked_position`.
    restamp_before: u64,
    asked_at: Moment,
    asked_position: u64,
}

impl Pace<'_> {
    /// Asking the mirror takes time in proportion to its capacity, so a larger one is asked less often.
    fn interval(&self) -> Duration {
        Duration::from_micros(self.mirror.capacity() as u64 * 10).max(SHORTEST_INTERVAL)
    }

    /// Records that are stamped before this position need a new stamp.
    fn restamp_before(&mut self) -> u64 {
        let position = self.mirror.stamp().position;
        if self.asked_at.elapsed() >= self.interval() && position != self.asked_position {
            self.restamp_before = self.mirror.restamp_before();
            (self.asked_at, self.asked_position) = (Moment::now(), position);
        }
        self.restamp_before
    }
}

impl Sweep {
    pub(super) fn new(link: &Arc<Link>, clock: &Arc<Clock>, names: &Namespace, purges: &Arc<Log>) -> Self {
        Self {
            link: link.clone(),
            clock: clock.clone(),
            names: names.clone(),
            purges: purges.clone(),
            id: format!("{:016x}", rand::random::<u64>()),
            has_run: false.into(),
        }
    }

    /// Makes a pass whenever one is needed, on one instance at a time.
    pub(super) async fn run(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        // After a failover, other instances may be about to restore markers that this one never saw.
        // A record that was given a new position before that would escape them.
        if self.has_run.swap(true, Ordering::Relaxed) {
            sleep(REST).await;
        }
        let mirror = self.purges.mirror();
        let mut pace = Pace { mirror, restamp_before: 0, asked_at: Moment::now(), asked_position: 0 };
        // The log's position when the last pass began.
        let mut swept = mirror.log_start();
        let mut rested = Moment::now();
        loop {
            sleep(pace.interval().min(REST)).await;
            let began = Moment::now();
            // A Redis that refuses writes evicts nothing, so only a pass frees the room of purged records.
            let needs_room = began > rested && self.link.is_full();
            let needed = if needs_room { mirror.stamp().position } else { pace.restamp_before() };
            if needed > swept {
                match self.pass(connection, &mut pace, needed).await {
                    Ok(reached) => swept = reached,
                    Err(error) => error.unless_transient()?,
                }
                // Under constant writes, passes over a full Redis take a fifth of the time at most.
                rested = Moment::now() + REST + began.elapsed() * 4;
            }
        }
    }

    /// Returns the position that this pass, or another instance's, sweeps up to.
    async fn pass(
        &self,
        connection: &Connection,
        pace: &mut Pace<'_>,
        needed: u64,
    ) -> Result<u64, RedisError> {
        let (turn, pattern) = (self.names.key("sweeper"), self.names.key("{*"));
        let (control, position) = (connection.control(), pace.mirror.stamp().position);
        let terms = |lease: Duration| args![&self.id, position, needed, lease.as_millis()];
        for node in control.nodes() {
            let mut cursor = 0;
            loop {
                let theirs = control.eval(&CLAIM, &[&turn], terms(REST)).await?;
                if !theirs.is_nil() {
                    return Ok(theirs.number());
                }
                let (next, keys) = control.scan(&node, cursor, &pattern, BATCH).await?;
                cursor = next;
                let records = keys.iter().map(Value::text).filter(|key| !key.ends_with(":lock"));
                let restamp_before = pace.restamp_before();
                for result in join_all(records.map(|key| self.check(connection, key, restamp_before))).await {
                    result.or_else(RedisError::unless_transient)?;
                }
                if cursor == 0 {
                    break;
                }
            }
        }
        control.eval(&CLAIM, &[&turn], terms(Duration::ZERO)).await?;
        Ok(position)
    }

    async fn check(&self, connection: &Connection, key: &str, restamp_before: u64) -> Result<(), RedisError> {
        let Some(Peeked { start, metadata, length, idle }) = self.peek(connection, key).await? else {
            return Ok(());
        };
        // The position is read first, so the status covers every marker up to it.
        let mirror = self.purges.mirror();
        let (position, stamped) = (mirror.stamp().position, metadata.stamp.position);
        let status =
            if stamped < mirror.log_start() { PurgeStatus::Purged } else { metadata.purge_status(mirror) };
        let id = start.slice(..ID_END);
        if status == PurgeStatus::Purged {
            return connection
                .reserve(ID_END, LONGEST_QUEUE)
                .await?
                .eval(&DELETE, &[key], args![id])
                .await
                .map(drop);
        }
        // A softly purged record keeps its position, or it would turn fresh again.
        let is_due = status == PurgeStatus::Live && stamped < restamp_before;
        let (offset, patch) = position_patch(&start, position).filter(|_| is_due).unwrap_or_default();
        let idle = if length <= LARGEST_RESTORED { idle } else { 0 };
        if patch.is_empty() && idle == 0 {
            return Ok(());
        }
        // Reserving the bytes that Redis will copy bounds how long one step holds it up.
        let commands = connection.reserve(if idle == 0 { ID_END } else { length }, LONGEST_QUEUE).await?;
        commands.eval(&KEEP, &[key], args![id, offset, Bytes::from(patch), idle]).await.map(drop)
    }

    /// `None` if the key holds no record.
    async fn peek(&self, connection: &Connection, key: &str) -> Result<Option<Peeked>, RedisError> {
        let mut idle = 0;
        for most in METADATA {
            let commands = connection.reserve(most, LONGEST_QUEUE).await?;
            let [start, length, seconds] = commands.eval(&PEEK, &[key], args![most]).await?.into_tuple();
            let length = usize::try_from(length.number()).unwrap_or(usize::MAX);
            idle = idle.max(seconds.number());
            if let Some((metadata, _)) = decode_metadata(start.bytes(), self.clock.offset(), Moment::now()) {
                let start = Bytes::copy_from_slice(&start.bytes()[..length.min(METADATA[0])]);
                return Ok(Some(Peeked { start, metadata, length, idle }));
            }
            if length <= most {
                break;
            }
        }
        Ok(None)
    }
}

/// What a pass reads of a record.
struct Peeked {
    /// Enough of the value to hold its id and its position.
    start: Bytes,
    metadata: Metadata,
    length: usize,
    /// For how many seconds nobody had used it.
    idle: u64,
}
