//! What a fetched answer becomes: records for the tiers, news for the flight, an answer for its fetcher.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{Response, StatusCode};

use super::ask::{Intent, News, Resolved, Served, Slot};
use super::fetch::Fetched;
use super::fill::Fill;
use crate::body::Body;
use crate::clock::Moment;
use crate::policy::coding::Coding;
use crate::policy::entry::{Draft, Entry, Metadata, Note, NoteKind, Record};
use crate::policy::marker::{KeyHash, Marker, PurgeKeys};
use crate::policy::mirror::{PurgeStatus, Stamp};
use crate::policy::outcome::{Class, Failure, Outcome, Reason, Tier};
use crate::policy::vary::Vary;
use crate::tasks::offload;

const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);
/// How long a key is remembered as unstorable after the last request for it.
const LONGEST_PASS: Duration = Duration::from_mins(10);

/// On an answer to a fill that asked for the whole resource, whatever part the client wanted.
#[derive(Clone)]
pub(super) struct Widened;

pub(super) struct Landing {
    pub(super) leaves: Leaves,
    pub(super) news: News,
    pub(super) answer: Option<Resolved>,
}

pub(super) enum Leaves {
    Nothing,
    Backoff(StatusCode, Duration),
    /// In place of what was in the fill's slot. A fill with no lock tries for one only if `worth_sharing`.
    Records {
        records: Vec<(Slot, Record)>,
        worth_sharing: bool,
    },
}

impl Fill {
    /// `stamp` is from before the origin was asked, and `locked` is whether the fleet's lock is held.
    pub(super) async fn landing(&self, fetched: Fetched, stamp: Stamp, locked: bool) -> Landing {
        match fetched {
            Fetched::Storable { draft, revalidated } => self.stored(*draft, revalidated, stamp, locked).await,
            Fetched::Failed(failure, response) => self.failure(failure, response),
            Fetched::Partial(reason, response) => Landing::passing(reason, Leaves::Nothing, Some(response)),
            // That is this instance's trouble, and no news about the key.
            Fetched::Unstorable(reason @ Reason::BuffersFull, _, response) => {
                Landing::passing(reason, Leaves::Nothing, response)
            }
            // That is about one user, and the shared entry is as good as it was.
            Fetched::Unstorable(reason @ Reason::Authorization, _, response) if self.stale.is_some() => {
                Landing::passing(reason, Leaves::Nothing, response)
            }
            Fetched::Unstorable(reason, status, mut response) => {
                if let Some(response) = response.as_mut().filter(|_| self.as_sent().is_none()) {
                    response.extensions_mut().insert(Widened);
                }
                let stamp = self.supersede(&self.slot, &self.ask.purge_keys(), stamp).await;
                let first_strike = status.is_client_error() && !self.struck && self.alone.is_none();
                let kind =
                    if first_strike { NoteKind::ProvisionalHitForPass } else { NoteKind::HitForPass(reason) };
                let records =
                    vec![(self.slot.clone(), self.note(kind, self.ask.rules().ttl.min(LONGEST_PASS), stamp))];
                let landing = Landing::passing(
                    reason,
                    Leaves::Records { records, worth_sharing: self.stale.is_some() },
                    response,
                );
                if first_strike { Landing { news: News::Struck, ..landing } } else { landing }
            }
        }
    }

    async fn stored(&self, draft: Draft, revalidated: bool, stamp: Stamp, locked: bool) -> Landing {
        let slot = self.ask.slot(draft.terms.vary.clone());
        let purge_keys = self.ask.purge_keys().with(draft.tags());
        // Warming a key that has nothing takes no room in the purge log.
        let is_first =
            self.ask.intent == Intent::Set && self.stale.is_none() && (locked || self.engine.redis.is_off());
        let stamp = if is_first { stamp } else { self.supersede(&slot, &purge_keys, stamp).await };
        let metadata = Metadata::new(Moment::now(), stamp, purge_keys.with([KeyHash::entry(&slot.key)]));
        let (entry, withheld) = draft.into_entry(metadata, SystemTime::now());
        let entry = Arc::new(entry);
        if let Some(stale) = self.stale.as_ref().filter(|_| revalidated) {
            entry.adopt_forms(stale.entry.forms().map(Option::<&_>::cloned));
        }
        self.compress(&entry).await;

        let mut records = vec![(slot.clone(), Record::Entry(entry.clone()))];
        if !slot.vary.is_empty() {
            let varies = self.note(
                NoteKind::Varies(slot.vary.clone()),
                entry.lifetimes.ttl.max(self.ask.rules().ttl),
                stamp,
            );
            records.push((self.ask.slot(Vary::default()), varies));
        }
        let outcome = match &self.stale {
            None => Outcome::Miss,
            Some(_) if revalidated => Outcome::Revalidated,
            Some(_) => Outcome::Refreshed,
        };
        let withheld = (!withheld.is_empty()).then(|| Box::new(withheld));
        Landing {
            leaves: Leaves::Records {
                records,
                worth_sharing: !(revalidated && entry.is_never_shared(self.ask.rules())),
            },
            answer: Some(Resolved::Entry(Served {
                entry: entry.clone(),
                outcome,
                key: slot.key.clone(),
                withheld,
            })),
            news: News::Entry {
                entry,
                slot,
                outcome: Outcome::Waited(Tier::Memory),
                forced: self.ask.intent == Intent::Force,
            },
        }
    }

    /// Compresses for the fetcher, so that the fleet shares that form. With no room in memory to
    /// keep a form that is made later, makes them all.
    async fn compress(&self, entry: &Arc<Entry>) {
        let wanted = Coding::wanted(&self.ask.head.headers);
        let all = !self.engine.memory.can_hold(entry.body.len());
        if entry.compressed.is_some() && (all || wanted.is_some()) {
            let (length, entry) = (entry.body.len(), entry.clone());
            let codings = Coding::ALL.into_iter().filter(move |&coding| all || wanted == Some(coding));
            offload(length, move || codings.for_each(|coding| entry.compress(coding))).await;
        }
    }

    /// For a forced refresh, purges every older copy of the entry. Returns the stamp for the new one.
    async fn supersede(&self, landing: &Slot, purge_keys: &PurgeKeys, stamp: Stamp) -> Stamp {
        if !self.ask.intent.replaces() {
            return stamp;
        }
        let (purges, hashes) =
            (self.engine.redis.purges(), [&self.slot, landing].map(|slot| KeyHash::entry(&slot.key)));
        let is_alive = |purge_keys| {
            Metadata::new(Moment::now(), stamp, purge_keys).purge_status(purges) == PurgeStatus::Live
        };
        // Without the lock, another forced refresh may have begun later and ended sooner.
        let is_latest = is_alive(purge_keys.with(hashes));
        self.engine.purge(&hashes.map(Marker::from)).await;
        // The new copy outlives that purge, unless some other has caught it on the way.
        let after = purges.stamp();
        if is_latest && is_alive(purge_keys.clone()) { after } else { stamp }
    }

    fn note(&self, kind: NoteKind, ttl: Duration, stamp: Stamp) -> Record {
        Record::Note(Arc::new(Note {
            metadata: Metadata::new(Moment::now(), stamp, self.ask.purge_keys()),
            ttl,
            kind,
        }))
    }

    fn failure(&self, mut failure: Failure, response: Option<Response<Body>>) -> Landing {
        let rules = self.ask.rules();
        let stale_fallback = self.stale_fallback(Some(failure.reason));
        let by_the_rfc = rules.follows_origin() && stale_fallback.is_none();
        // RFC 9111 §5.2.2.2
        if by_the_rfc
            && self.stale.is_some()
            && matches!(failure.reason, Reason::Unreachable | Reason::CutOff)
        {
            failure.status = StatusCode::GATEWAY_TIMEOUT;
        }
        let asked_for = failure.retry_after.filter(|wait| !wait.is_zero());
        let span = asked_for.map_or(rules.error_backoff, |wait| wait.min(LONGEST_RETRY_AFTER));
        let about_the_key =
            failure.reason.class() == Class::Failed && !failure.reason.is_local() && self.alone.is_none();
        let backs_off = about_the_key && !by_the_rfc && !span.is_zero();
        let answer = match (stale_fallback, response) {
            (Some(stale), _) => self.slot.served_stale(stale.clone()),
            (None, Some(response)) => Resolved::Relay(response, Outcome::Uncached(failure.reason)),
            (None, None) => Resolved::Failed(failure.clone()),
        };
        Landing {
            leaves: if backs_off { Leaves::Backoff(failure.status, span) } else { Leaves::Nothing },
            news: self.failed(failure),
            answer: Some(answer),
        }
    }
}

impl Landing {
    fn passing(reason: Reason, leaves: Leaves, response: Option<Response<Body>>) -> Self {
        let answer = response.map(|response| Resolved::Relay(response, Outcome::Uncached(reason)));
        Self { leaves, news: News::Alone(reason), answer }
    }
}
