//! A log as Redis holds it: its keys and channels, and the scripts that read and change it.

use std::sync::Arc;
use std::time::Duration;

use super::notice::{Leaseholder, parse_member};
use crate::clock::Moment;
use crate::fleet::clock::Clock;
use crate::fleet::namespace::Namespace;
use crate::fleet::redis::{Connection, RedisError, Script, Value, args};
use crate::purge::marker::Marker;
use crate::purge::mirror::Page;

/// Markers in one call, either way: few enough not to hold Redis up.
pub(super) const PAGE: usize = 1000;
/// How long Redis lists an instance after its last exchange.
pub(super) const LISTED: Duration = Duration::from_millis(1500);
/// The log and its leases are two keys, which are on different nodes for a moment when their slot moves.
const RESHARDING_RETRIES: u32 = 25;
const RESHARDING_PAUSE: Duration = Duration::from_millis(10);

static EXCHANGE: Script = Script::new(include_str!("exchange.lua"));
static SCORES: Script = Script::new(include_str!("scores.lua"));
static RESTART: Script = Script::new(include_str!("restart.lua"));
static FORGET: Script = Script::new(include_str!("forget.lua"));
static JOIN: Script = Script::new(include_str!("join.lua"));
static LEAVE: Script = Script::new(include_str!("leave.lua"));

pub(super) struct Remote {
    clock: Arc<Clock>,
    capacity: usize,
    key: String,
    leases: String,
    /// Holds the id of the run of Redis that last had the log.
    run: String,
    /// Holds the instances that have joined and not left, however long ago their leases ran out.
    joined: String,
    /// Every instance listens here.
    pub(super) channel: String,
}

/// One call to the log.
pub(super) struct Exchange {
    pub(super) caller: Leaseholder,
    /// How far the caller has read, which no log that it has seen can end before.
    pub(super) position: u64,
    /// The page is to start after this position.
    pub(super) from: u64,
    pub(super) members: Vec<String>,
}

pub(super) struct Exchanged {
    pub(super) sent: Moment,
    pub(super) page: Page,
    pub(super) head: u64,
    /// The log ended before the caller's position, so Redis has lost its latest part.
    pub(super) was_rolled_back: bool,
    pub(super) holders: Vec<Leaseholder>,
}

impl Exchanged {
    pub(super) fn is_last(&self) -> bool {
        self.page.end == self.head
    }
}

impl Remote {
    pub(super) fn new(clock: &Arc<Clock>, names: &Namespace, name: &str, capacity: usize) -> Self {
        let key = names.key(name);
        // The hash tag puts these in the log's slot, as a cluster demands of all that one script touches.
        let (leases, channel) =
            (names.key(&format!("leases:{{{key}}}")), names.channel(&format!("{{{key}}}")));
        let run = names.key(&format!("run:{{{key}}}"));
        let joined = names.key(&format!("joined:{{{key}}}"));
        Self { clock: clock.clone(), capacity, key, leases, run, joined, channel }
    }

    /// Where acknowledgements of one instance's appends are sent, so that the others need not hear them.
    pub(super) fn inbox(&self, id: u64) -> String {
        format!("{}:{id:x}", self.channel)
    }

    pub(super) async fn exchange(
        &self,
        connection: &Connection,
        exchange: Exchange,
    ) -> Result<Exchanged, RedisError> {
        let Exchange { caller, position, from, members } = exchange;
        let limit = PAGE + members.len();
        let mut args = args![position, from, limit, self.capacity, caller.to_string(), LISTED.as_micros()];
        args.extend(args![&self.channel]);
        args.extend(members.into_iter().map(Value::from));

        let sent = Moment::now();
        let [time, head, trimmed_up_to, log_start, ahead, lines, holders] =
            self.eval(connection, args).await?.into_tuple();
        self.clock.observe(time.number(), sent);

        let lines = lines.into_list();
        let end = lines.last().filter(|_| lines.len() == limit * 2).unwrap_or(&head).number();
        let markers = lines.chunks_exact(2).filter_map(|line| parse_member(line[0].text(), line[1].number()));
        Ok(Exchanged {
            sent,
            page: Page {
                markers: markers.collect(),
                end,
                trimmed_up_to: trimmed_up_to.number(),
                log_start: log_start.number(),
                time: time.number(),
            },
            head: head.number(),
            was_rolled_back: ahead.number() == 1,
            holders: holders
                .into_list()
                .iter()
                .filter_map(|holder| Leaseholder::parse(holder.text()))
                .collect(),
        })
    }

    async fn eval(&self, connection: &Connection, args: Vec<Value>) -> Result<Value, RedisError> {
        for _ in 0..RESHARDING_RETRIES {
            match connection.control().eval(&EXCHANGE, &[&self.key, &self.leases], args.clone()).await {
                Err(RedisError::Resharding) => tokio::time::sleep(RESHARDING_PAUSE).await,
                reply => return reply,
            }
        }
        Err(RedisError::Resharding)
    }

    /// The highest position among `markers` that the log holds unchanged, or 0. Positions are never used
    /// twice, so up to that one this is the log that the markers came from.
    pub(super) async fn last_in_common(
        &self,
        connection: &Connection,
        markers: &[(Marker, u64)],
    ) -> Result<u64, RedisError> {
        if markers.is_empty() {
            return Ok(0);
        }
        let members = markers.iter().map(|(marker, _)| marker.to_string().into()).collect();
        let scores = connection.control().eval(&SCORES, &[&self.key], members).await?.into_list();
        let unchanged =
            markers.iter().zip(scores).filter(|((_, position), score)| *position == score.number());
        Ok(unchanged.map(|((_, position), _)| *position).max().unwrap_or(0))
    }

    /// Whether Redis has restarted or failed over since any instance last asked.
    pub(super) async fn has_restarted(&self, connection: &Connection) -> Result<bool, RedisError> {
        Ok(connection.control().eval(&RESTART, &[&self.run], Vec::new()).await?.number() == 1)
    }

    /// Notes that `holder` is running. If it `is_new`, returns the instances that have lost their leases without leaving.
    pub(super) async fn join(
        &self,
        connection: &Connection,
        holder: Leaseholder,
        is_new: bool,
    ) -> Result<Vec<Leaseholder>, RedisError> {
        let args = args![holder.to_string(), LISTED.as_micros(), if is_new { "new" } else { "known" }];
        let gone = connection.control().eval(&JOIN, &[&self.leases, &self.joined], args).await?;
        Ok(gone.into_list().iter().filter_map(|holder| Leaseholder::parse(holder.text())).collect())
    }

    /// Notes that the loss of these instances has been made up for.
    pub(super) async fn forget(
        &self,
        connection: &Connection,
        lost: Vec<Leaseholder>,
    ) -> Result<(), RedisError> {
        let mut lost: Vec<_> = lost.iter().map(ToString::to_string).collect();
        // Their order differs from run to run, and a simulated run has to replay exactly.
        lost.sort_unstable();
        connection.eval(&FORGET, &[&self.joined], lost.into_iter().map(Value::from).collect()).await.map(drop)
    }

    pub(super) async fn leave(&self, connection: &Connection, holder: Leaseholder) -> Result<(), RedisError> {
        connection
            .eval(&LEAVE, &[&self.leases, &self.joined], args![holder.to_string(), &self.channel])
            .await
            .map(drop)
    }
}
