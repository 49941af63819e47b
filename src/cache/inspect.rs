//! Reads what the tiers hold for a request, without fetching or changing anything.

use std::sync::Arc;
use std::time::Duration;

use http::header;
use serde::Serialize;

use super::engine::Engine;
use super::lookup::decide::newest;
use super::request::{CacheRequest, Variant};
use crate::clock::{Moment, seconds_rounded_up};
use crate::policy::backoff::Scope;
use crate::policy::key::is_query_rewritten;
use crate::policy::key::reuse::{Mismatch, mismatch};
use crate::policy::key::vary::Vary;
use crate::policy::outcome::{Outcome, Reason, Tier};
use crate::policy::record::entry::{Entry, NoteKind, Record};
use crate::policy::rules::NEVER;
use crate::tasks::offload;

#[derive(Default, Serialize)]
pub(crate) struct Inspection {
    /// The key in Redis.
    #[serde(skip)]
    pub(crate) key: String,
    /// Why the request would get no entry, or its key's last response was not stored.
    #[serde(skip)]
    pub(crate) reason: Option<Reason>,
    state: &'static str,
    tier: Option<&'static str>,
    status: Option<u16>,
    age_seconds: Option<u64>,
    /// How long after its fetch the entry turns stale. `None` if it never does.
    refresh_seconds: Option<f64>,
    /// Set if it is fresh for less than that.
    limit: Option<LimitReport>,
    /// -1 for an entry that does not expire.
    ttl_seconds: Option<i64>,
    bytes: Option<usize>,
    vary: Vec<String>,
    /// The request's headers that are in its key although neither the route nor the origin names them.
    keyed_headers: Vec<String>,
    tags: Vec<String>,
    backoff: Option<BackoffReport>,
    /// The status of this instance's last fetch, if that failed a short while ago and no entry is fresh.
    failed_status: Option<u16>,
}

#[derive(Serialize)]
struct LimitReport {
    doubt: &'static str,
    meaning: &'static str,
    /// How long after its fetch the entry turns stale.
    seconds: f64,
}

#[derive(Serialize)]
struct BackoffReport {
    /// That of the fetch which failed.
    status: u16,
    seconds: u64,
    /// False while it holds only for requests like the one that failed.
    everyone: bool,
}

impl Inspection {
    /// For a request that does not use the cache. What its key holds is another request's entry.
    pub(crate) fn missing() -> Self {
        Self { state: "missing", ..Self::default() }
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.state == "fresh"
    }
}

impl Engine {
    pub(crate) async fn inspect(&self, request: &Arc<CacheRequest>) -> Inspection {
        let (variant, found) = self.find_variant(request).await;
        let backoff = self.backoffs.get(request, &variant, self.purges(), Moment::now());
        let (rules, now) = (request.rules(), Moment::now());
        let mut inspection = Inspection {
            key: self.address(request, &variant).name,
            vary: variant.vary.0.iter().map(ToString::to_string).collect(),
            keyed_headers: request.context.key.headers.names().map(ToString::to_string).collect(),
            reason: backoff.as_ref().map(|_| Reason::Backoff),
            backoff: backoff.map(|backoff| BackoffReport {
                status: backoff.status.as_u16(),
                seconds: seconds_rounded_up(backoff.until.since(now)),
                everyone: backoff.scope == Scope::Everyone,
            }),
            failed_status: self.backoffs.recent_failure(&variant, now).map(u16::from),
            ..Inspection::missing()
        };
        if variant.vary.contains_any(&request.context.key.unknown_headers) {
            return Inspection { reason: Some(Reason::MissingClaim), ..inspection };
        }
        let Some((record, tier)) = found else { return inspection };
        let is_usable = record.is_usable(rules, self.purges(), now);
        match record {
            Record::Entry(_) if !is_usable => inspection.state = "purged",
            Record::Entry(entry)
                if mismatch(&entry, Some(&variant.vary), &request.head, rules)
                    == Some(Mismatch::RewrittenUrl) =>
            {
                (inspection.state, inspection.reason) = ("unstorable", Some(Reason::RewrittenUrl));
            }
            Record::Entry(entry) => {
                let left = entry.time_left(rules, now);
                inspection.state = if entry.is_fresh(rules, self.purges(), now) { "fresh" } else { "stale" };
                inspection.failed_status.take_if(|_| inspection.state == "fresh");
                inspection.tier = Some(tier.name());
                inspection.status = Some(entry.status.as_u16());
                inspection.age_seconds = Some(entry.age(now).as_secs());
                inspection.refresh_seconds = Some(entry.window(rules))
                    .filter(|&window| window != NEVER)
                    .as_ref()
                    .map(Duration::as_secs_f64);
                inspection.limit = entry.present_limit(rules, self.purges()).map(|limit| LimitReport {
                    doubt: limit.doubt.name(),
                    meaning: limit.doubt.meaning(),
                    seconds: limit.until.since(entry.metadata.stored).as_secs_f64(),
                });
                inspection.ttl_seconds =
                    Some(if left == NEVER { -1 } else { seconds_rounded_up(left).cast_signed() });
                inspection.bytes = Some(entry.body.len());
                let (request, budget) = (request.clone(), self.buffers.clone());
                inspection.tags = offload(entry.body.len(), move || request.tag_names(&entry, &budget))
                    .await
                    .unwrap_or_default();
            }
            Record::Note(note) => match note.kind {
                // Such a note is about the other spellings of the key.
                NoteKind::HitForPass(Reason::RewrittenUrl)
                    if !is_query_rewritten(&rules.key, request.head.uri.query()) => {}
                NoteKind::HitForPass(reason) if is_usable => {
                    (inspection.state, inspection.reason) = ("unstorable", Some(reason));
                }
                NoteKind::ProvisionalHitForPass if is_usable => {
                    (inspection.state, inspection.reason) = ("unstorable", Some(Reason::Status));
                }
                _ => {}
            },
        }
        inspection
    }

    /// The entry that could answer a request without a fetch, fresh or stale, if either tier has one.
    pub(crate) async fn peek(&self, request: &CacheRequest) -> Option<(Arc<Entry>, Outcome)> {
        let (Record::Entry(entry), tier) = self.find_variant(request).await.1? else { return None };
        let now = Moment::now();
        if entry.is_fresh(request.rules(), self.purges(), now) {
            return Some((entry, Outcome::Hit(tier)));
        }
        request.accepts_stale(&entry, None, self.purges(), now).then_some((entry, Outcome::Stale(tier)))
    }

    async fn find_variant(&self, request: &CacheRequest) -> (Variant, Option<(Record, Tier)>) {
        self.fleet.purges.until_current().await;
        let mut variant = request.variant(Vary::default());
        let mut found = self.find_or_borrow(request, &variant).await;
        if let Some((Record::Note(note), _)) = &found
            && let NoteKind::Varies(vary) = &note.kind
        {
            variant = request.variant(vary.clone());
            found = self.find_or_borrow(request, &variant).await;
        }
        if let Some((Record::Entry(entry), _)) = &found
            && mismatch(entry, Some(&variant.vary), &request.head, request.rules())
                == Some(Mismatch::CorsOrigin)
        {
            variant = request.variant(variant.vary.with(header::ORIGIN));
            found = self.find_or_borrow(request, &variant).await;
        }
        (variant, found)
    }

    async fn find_or_borrow(&self, request: &CacheRequest, variant: &Variant) -> Option<(Record, Tier)> {
        let own = self.find(request, variant).await;
        let is_usable = |record: &Record| record.is_usable(request.rules(), self.purges(), Moment::now());
        if own.as_ref().is_some_and(|(record, _)| is_usable(record)) || !request.may_borrow(variant) {
            return own;
        }
        self.find_in_plain_variant(request, variant).await.or(own)
    }

    /// The variant's own record that a lookup would go by, or failing that, one that has been purged.
    pub(super) async fn find(&self, request: &CacheRequest, variant: &Variant) -> Option<(Record, Tier)> {
        let (rules, in_memory) = (request.rules(), self.memory.get(&variant.key));
        if matches!(&in_memory, Some(Record::Entry(entry)) if entry.is_fresh(rules, self.purges(), Moment::now()))
        {
            return in_memory.map(|record| (record, Tier::Memory));
        }
        let in_redis =
            self.fleet.store.get(&self.address(request, variant)).await.ok().and_then(|stored| stored.record);
        let now = Moment::now();
        newest(in_memory.clone(), in_redis.clone(), |record| record.is_usable(rules, self.purges(), now))
            .or_else(|| newest(in_memory, in_redis, |record| !record.has_expired(rules, now)))
    }
}
