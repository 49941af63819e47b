//! Says what the tiers hold for a request, and changes nothing.

use serde::Serialize;

use super::Engine;
use super::ask::{CacheRequest, Slot};
use crate::clock::{Moment, seconds_rounded_up};
use crate::policy::entry::{NoteKind, Record};
use crate::policy::outcome::{Reason, Tier};
use crate::policy::rules::NEVER;
use crate::policy::vary::Vary;

#[derive(Default, Serialize)]
pub(crate) struct Inspection {
    /// The key in Redis.
    #[serde(skip)]
    pub(crate) key: String,
    /// Why its last answer was not stored.
    #[serde(skip)]
    pub(crate) reason: Option<Reason>,
    state: &'static str,
    tier: Option<&'static str>,
    status: Option<u16>,
    age_seconds: Option<u64>,
    /// -1 for an entry that does not expire.
    ttl_seconds: Option<i64>,
    bytes: Option<usize>,
    vary: Vec<String>,
}

impl Engine {
    pub(crate) async fn inspect(&self, ask: &CacheRequest) -> Inspection {
        let mut slot = ask.slot(Vary::default());
        let mut found = self.best_copy(ask, &slot).await;
        if let Some((Record::Note(note), _)) = &found
            && let NoteKind::Varies(vary) = &note.kind
        {
            slot = ask.slot(vary.clone());
            found = self.best_copy(ask, &slot).await;
        }
        let (rules, now) = (ask.rules(), Moment::now());
        let mut inspection = Inspection {
            key: ask.address(&slot, &self.redis).name,
            state: "missing",
            vary: slot.vary.0.iter().map(ToString::to_string).collect(),
            reason: self.backoff(&slot.key, now).map(|failure| failure.reason),
            ..Inspection::default()
        };
        let Some((record, tier)) = found else { return inspection };
        let usable = self.is_usable(&record, rules, now);
        match record {
            Record::Entry(_) if !usable => inspection.state = "purged",
            Record::Entry(entry) => {
                let left = entry.time_left(rules, now);
                inspection.state = if self.is_fresh(&entry, rules, now) { "fresh" } else { "stale" };
                inspection.tier = Some(tier.name());
                inspection.status = Some(entry.status.as_u16());
                inspection.age_seconds = Some(entry.age(now).as_secs());
                inspection.ttl_seconds =
                    Some(if left == NEVER { -1 } else { seconds_rounded_up(left).cast_signed() });
                inspection.bytes = Some(entry.body.len());
            }
            Record::Note(note) => match note.kind {
                NoteKind::HitForPass(reason) if usable => {
                    (inspection.state, inspection.reason) = ("unstorable", Some(reason));
                }
                NoteKind::ProvisionalHitForPass if usable => {
                    (inspection.state, inspection.reason) = ("unstorable", Some(Reason::Status));
                }
                _ => {}
            },
        }
        inspection
    }

    /// The record that a request would go by, or else a purged one.
    async fn best_copy(&self, ask: &CacheRequest, slot: &Slot) -> Option<(Record, Tier)> {
        let shared = self.redis.get(&ask.address(slot, &self.redis)).await.ok().and_then(|copy| copy.record);
        let (rules, now) = (ask.rules(), Moment::now());
        let unexpired = |record: Option<Record>| record.filter(|record| !record.has_expired(rules, now));
        let is_better = |shared: &Record, held: &Record| match held {
            Record::Entry(entry) if self.is_fresh(entry, rules, now) => false,
            _ => {
                self.is_usable(shared, rules, now)
                    && (!self.is_usable(held, rules, now) || shared.supersedes(held))
            }
        };
        match (unexpired(self.memory.get(&slot.key)), unexpired(shared)) {
            (Some(held), shared) if !shared.as_ref().is_some_and(|shared| is_better(shared, &held)) => {
                Some((held, Tier::Memory))
            }
            (_, shared) => shared.map(|record| (record, Tier::Redis)),
        }
    }
}
