//! Shares recorded writes between instances, so that advice and `herdless wrong` see all of the fleet's.
//!
//! Once a second, each instance sends the writes that it has had since the last time, if any instance wants
//! them. Batches are numbered, so a reader knows of which times it has every write.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::namespace::Namespace;
use super::roster::Roster;
use crate::clock::Moment;
use crate::fleet::redis::{Link, RedisError, Script, args};
use crate::telemetry::evidence::{ALL_TIME, ObservedWrite, Unsent, WriteHistory, WriteLog};

const PERIOD: Duration = Duration::from_secs(1);
/// How long a batch stays in Redis, and how long writes stay wanted after their last reader has gone.
const LIFETIME: Duration = Duration::from_secs(6);
/// An instance may have been serving for this long before a reader first hears of it.
const UNNOTICED: Duration = Duration::from_secs(2);
/// How far apart two instances' estimates of Redis's clock are taken to be.
const CLOCK_ERROR: Duration = Duration::from_millis(1);
/// Instances that have gone are remembered, in case they were only cut off from Redis.
const MOST_PEERS: usize = 4096;
/// The first byte of a batch. An instance whose batches have another counts as silent.
const FORMAT: u8 = 1;

static WRITES: Script = Script::new(include_str!("writes.lua"));

/// Times are microseconds by Redis's clock.
#[derive(Serialize, Deserialize)]
struct Batch {
    instance: u64,
    /// One more than that of the last batch, if no write was left out between them.
    number: u64,
    covers: Range<i64>,
    writes: Vec<(Range<i64>, Arc<ObservedWrite>)>,
}

pub(crate) struct WriteFeed {
    link: Arc<Link>,
    clock: Arc<Clock>,
    key: String,
}

/// How far one instance's side of the feed has got.
#[derive(Default)]
struct Progress {
    last_number: u64,
    /// Redis's time at the last exchange.
    cursor: u64,
    peers: Peers,
}

impl WriteFeed {
    pub(super) fn new(link: &Arc<Link>, clock: &Arc<Clock>, names: &Namespace) -> Self {
        Self { link: link.clone(), clock: clock.clone(), key: names.key("writes") }
    }

    /// Runs until `log` is dropped.
    pub(crate) async fn share(&self, roster: &Roster, log: Weak<WriteLog>) {
        let mut progress = Progress::default();
        self.link.tried().await;
        while let Some(log) = log.upgrade() {
            // A batch that is lost shows in the number of the next.
            let _ = self.exchange(roster, &log, &mut progress).await;
            drop(log);
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn exchange(
        &self,
        roster: &Roster,
        log: &WriteLog,
        progress: &mut Progress,
    ) -> Result<(), RedisError> {
        let (connection, is_reader, now) = (self.link.connection()?, log.is_wanted_here(), Moment::now());
        // Before the first exchange, Redis's clock may not be known.
        let unsent = (progress.cursor > 0).then(|| log.take_unsent(now)).flatten();
        let batch = unsent.map_or_else(Bytes::new, |unsent| {
            progress.last_number += if unsent.is_continuous { 1 } else { 2 };
            Batch::new(roster.id, progress.last_number, unsent, self.clock.offset()).encode()
        });
        let commands = connection.reserve(batch.len(), PERIOD).await?;
        let args = args![batch, is_reader, progress.cursor, LIFETIME.as_millis()];
        let [time, is_wanted, batches] = commands.eval(&WRITES, &[&self.key], args).await?.into_tuple();
        self.clock.observe(time.number(), now);
        log.set_wanted_by_fleet(is_wanted.number() == 1, Moment::now());
        if is_reader {
            let running = roster.others().await?;
            let batches = batches.into_list();
            let batches = batches.iter().filter_map(|batch| Batch::decode(batch.bytes()));
            let others = batches.filter(|batch| batch.instance != roster.id);
            let history = progress.peers.update(others, &running, self.clock.offset(), now);
            log.heard(history, progress.peers.heard_until(now));
        }
        progress.cursor = time.number();
        Ok(())
    }
}

impl Batch {
    fn new(instance: u64, number: u64, Unsent { covers, writes, .. }: Unsent, offset: i64) -> Self {
        let span = |start: Moment, end: Moment| start.0 + offset..end.0 + offset;
        let writes = writes.into_iter().map(|write| (span(write.began, write.ended), write)).collect();
        Self { instance, number, covers: span(covers.start, covers.end), writes }
    }

    fn encode(&self) -> Bytes {
        postcard::to_extend(self, vec![FORMAT]).unwrap_or_default().into()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()
    }
}

/// What a reader has had from each of the other instances.
#[derive(Default)]
struct Peers {
    by_id: BTreeMap<u64, Peer>,
    updated: Option<Moment>,
}

struct Peer {
    last_number: Option<u64>,
    /// Its writes before this time have arrived, or their time has been given as a gap.
    heard_until: Moment,
    last_seen: Moment,
    has_gone: bool,
}

impl Peers {
    /// Returns the new writes, and the times that have turned out to be gaps.
    fn update(
        &mut self,
        batches: impl Iterator<Item = Batch>,
        running: &[u64],
        offset: i64,
        now: Moment,
    ) -> WriteHistory {
        let mut history = WriteHistory::default();
        let last_update = self.updated.replace(now);
        // While this instance was not reading, another may have come and gone.
        if last_update.is_none_or(|last| now.since(last) > LIFETIME) {
            history.gaps.push(last_update.unwrap_or(ALL_TIME.start)..now);
        }
        let heard_until = last_update.unwrap_or(now) - UNNOTICED;
        let stranger = || Peer { last_number: None, heard_until, last_seen: now, has_gone: false };
        let local = |time: i64| Moment(time.saturating_sub(offset));
        for batch in batches {
            let peer = self.by_id.entry(batch.instance).or_insert_with(stranger);
            if peer.last_number.is_none_or(|last| last.wrapping_add(1) != batch.number) {
                history.gaps.push(peer.heard_until..local(batch.covers.start));
            }
            (peer.last_number, peer.heard_until) = (Some(batch.number), local(batch.covers.end));
            (peer.last_seen, peer.has_gone) = (now, false);
            for (span, mut write) in batch.writes {
                if let Some(write) = Arc::get_mut(&mut write) {
                    (write.began, write.ended) =
                        (local(span.start) - CLOCK_ERROR, local(span.end) + CLOCK_ERROR);
                }
                history.writes.push(write);
            }
        }
        for &id in running {
            let peer = self.by_id.entry(id).or_insert_with(stranger);
            (peer.last_seen, peer.has_gone) = (now, false);
        }
        for peer in
            self.by_id.values_mut().filter(|peer| !peer.has_gone && now.since(peer.last_seen) > UNNOTICED)
        {
            history.gaps.push(peer.heard_until..peer.last_seen);
            peer.has_gone = true;
        }
        if self.by_id.len() > MOST_PEERS {
            self.by_id.retain(|_, peer| !peer.has_gone);
        }
        history
    }

    fn heard_until(&self, now: Moment) -> Moment {
        self.by_id.values().filter(|peer| !peer.has_gone).map(|peer| peer.heard_until).fold(now, Moment::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(count: i64) -> Moment {
        Moment(count * 1_000_000)
    }

    /// The gaps that turn up at `now`. A batch covers the second before that.
    fn update(peers: &mut Peers, now: i64, number: Option<u64>, running: &[u64]) -> Vec<Range<Moment>> {
        let covers = second(now - 1).0..second(now).0;
        let batch = number.map(|number| Batch { instance: 7, number, covers, writes: Vec::new() });
        let batches = batch.into_iter().filter_map(|batch| Batch::decode(&batch.encode()));
        peers.update(batches, running, 0, second(now)).gaps
    }

    #[test]
    fn a_lost_batch_is_a_gap() {
        let mut peers = Peers::default();
        update(&mut peers, 10, Some(1), &[7]);
        assert_eq!(update(&mut peers, 11, Some(2), &[7]), []);
        assert_eq!(update(&mut peers, 13, Some(4), &[7]), [second(11)..second(12)]);
        assert_eq!(peers.heard_until(second(14)), second(13));
    }

    #[test]
    fn nothing_is_known_while_an_instance_is_silent() {
        let mut peers = Peers::default();
        for now in 10..20 {
            update(&mut peers, now, None, &[7]);
        }
        assert_eq!(peers.heard_until(second(20)), second(8));
        assert_eq!(update(&mut peers, 22, None, &[]), [second(8)..second(19)]);
        assert_eq!(peers.heard_until(second(22)), second(22));
    }
}
