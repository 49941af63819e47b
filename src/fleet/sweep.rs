//! Checks the records in Redis against the purge log, before the log is trimmed.
//!
//! A record that is older than the log's oldest marker cannot be trusted. So a pass gives each
//! old record that is still live the log's present position, as Varnish's ban lurker does. It also
//! deletes purged records, to give their memory back. A pass that is late or lost costs entries,
//! but never brings a purged one back.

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
use crate::clock::Moment;
use crate::fleet::redis::{Commands, Connection, RedisError, Script, Value, args};
use crate::policy::record::format::{ID_END, decode_metadata, position_patch};
use crate::purge::mirror::{Mirror, PurgeStatus};

/// Keys in one step of a pass, and the pause after each step unless the pass is urgent.
const BATCH: usize = 100;
const PAUSE: Duration = Duration::from_millis(50);
/// The least time between passes that are not urgent, and how long a sweeper that has died keeps the others out.
const REST: Duration = Duration::from_secs(2);
/// Enough of a value for the metadata of a record with about a hundred tags, and of any record.
const METADATA: [usize; 2] = [1 << 10, 1 << 18];

static CLAIM: Script = Script::new(include_str!("sweep/claim.lua"));
static DELETE: Script = Script::new(include_str!("sweep/delete.lua"));
static RESTAMP: Script = Script::new(include_str!("sweep/restamp.lua"));

pub(super) struct Sweep {
    clock: Arc<Clock>,
    names: Namespace,
    purges: Arc<Log>,
    id: String,
    has_run: AtomicBool,
}

/// Knows whether the log is turning over so fast that a pass cannot wait.
struct Pace<'a> {
    mirror: &'a Mirror,
    /// The log's position when the last pass began.
    swept: u64,
    /// [`Mirror::restamp_before`], as it was at `asked_at`, when the log stood at `asked_position`.
    restamp_before: u64,
    asked_at: Moment,
    asked_position: u64,
}

impl Pace<'_> {
    /// Asking the mirror takes time in proportion to its capacity, so a larger one is asked less often.
    fn interval(&self) -> Duration {
        Duration::from_micros(self.mirror.capacity() as u64 * 10).max(PAUSE)
    }

    fn is_urgent(&mut self) -> bool {
        let position = self.mirror.stamp().position;
        if self.asked_at.elapsed() >= self.interval() && position != self.asked_position {
            self.restamp_before = self.mirror.restamp_before();
            (self.asked_at, self.asked_position) = (Moment::now(), position);
        }
        self.restamp_before > self.swept
    }
}

impl Sweep {
    pub(super) fn new(clock: &Arc<Clock>, names: &Namespace, purges: &Arc<Log>) -> Self {
        Self {
            clock: clock.clone(),
            names: names.clone(),
            purges: purges.clone(),
            id: format!("{:016x}", rand::random::<u64>()),
            has_run: false.into(),
        }
    }

    /// Makes a pass whenever there have been purges since the last, on one instance at a time.
    pub(super) async fn run(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        // After a failover, other instances may be about to restore markers that this one never saw.
        // A record that was given a new position before that would escape them.
        if self.has_run.swap(true, Ordering::Relaxed) {
            sleep(REST).await;
        }
        let mirror = self.purges.mirror();
        let mut pace = Pace {
            mirror,
            swept: mirror.log_start(),
            restamp_before: 0,
            asked_at: Moment::now(),
            asked_position: 0,
        };
        let mut rested = Moment::now() + REST;
        loop {
            sleep(pace.interval().min(REST)).await;
            let began = Moment::now();
            if pace.is_urgent() || (began > rested && mirror.stamp().position > pace.swept) {
                match self.pass(connection, &mut pace).await {
                    Ok(reached) => pace.swept = reached,
                    Err(error) => error.unless_transient()?,
                }
                // Under constant writes, passes that are not urgent take a fifth of the time at most.
                rested = Moment::now() + REST + began.elapsed() * 4;
            }
        }
    }

    /// Returns the position that this pass, or another instance's, sweeps up to.
    async fn pass(&self, connection: &Connection, pace: &mut Pace<'_>) -> Result<u64, RedisError> {
        let (turn, pattern) = (self.names.key("sweeper"), self.names.key("{*"));
        let (control, position) = (connection.control(), pace.mirror.stamp().position);
        for node in control.nodes() {
            let mut cursor = 0;
            loop {
                let theirs =
                    control.eval(&CLAIM, &[&turn], args![&self.id, position, REST.as_millis()]).await?;
                if !theirs.is_nil() {
                    return Ok(theirs.number());
                }
                let is_urgent = pace.is_urgent();
                let batch = if is_urgent { BATCH * 5 } else { BATCH };
                let (next, keys) = control.scan(&node, cursor, &pattern, batch).await?;
                cursor = next;
                let records = keys.iter().map(Value::text).filter(|key| !key.ends_with(":lock"));
                for result in
                    join_all(records.map(|key| self.check(connection, key, pace.restamp_before))).await
                {
                    result.or_else(RedisError::unless_transient)?;
                }
                if cursor == 0 {
                    break;
                }
                if !is_urgent {
                    sleep(PAUSE).await;
                }
            }
        }
        Ok(position)
    }

    async fn check(&self, connection: &Connection, key: &str, restamp_before: u64) -> Result<(), RedisError> {
        for length in METADATA {
            let commands = connection.reserve(length, REST).await?;
            let start = commands.get_start(key, length).await?;
            let start = start.bytes();
            let Some((metadata, _)) = decode_metadata(start, self.clock.offset(), Moment::now()) else {
                if start.len() < length {
                    break;
                }
                // The metadata may be longer than what was read.
                continue;
            };
            // The position is read first, so the verdict covers every marker up to it.
            let mirror = self.purges.mirror();
            let (position, stamped) = (mirror.stamp().position, metadata.stamp.position);
            let status = if stamped < mirror.log_start() {
                PurgeStatus::Purged
            } else {
                metadata.purge_status(mirror)
            };
            match status {
                PurgeStatus::Purged => drop(commands.eval(&DELETE, &[key], args![id_of(start)]).await?),
                PurgeStatus::Live if stamped < restamp_before => {
                    restamp(&commands, key, start, position).await?;
                }
                // A softly purged record keeps its position, or it would turn fresh again.
                PurgeStatus::Live | PurgeStatus::Stale => {}
            }
            break;
        }
        Ok(())
    }
}

async fn restamp(commands: &Commands<'_>, key: &str, start: &[u8], position: u64) -> Result<(), RedisError> {
    let Some((offset, patch)) = position_patch(start, position) else { return Ok(()) };
    commands.eval(&RESTAMP, &[key], args![id_of(start), offset, Bytes::from(patch)]).await.map(drop)
}

fn id_of(value: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&value[..ID_END])
}
