//! What a verdict on a fetch becomes: records for the tiers, an event for the flight, and an answer
//! for the request that started the fill. There is no I/O and no clock here.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};

use super::decide::{Fill, Role, Verdict};
use crate::cache::event::{FlightEvent, Found, Previous, Resolution, Stream};
use crate::cache::request::{Intent, Variant};
use crate::cache::spool::Tap;
use crate::clock::Moment;
use crate::http::body::Body;
use crate::policy::backoff::{Backoff, Scope};
use crate::policy::conditional::asks_for_bytes;
use crate::policy::outcome::{Class, Failure, Outcome, Reason, Tier};
use crate::policy::record::draft::Draft;
use crate::policy::record::entry::{Entry, Metadata, Note, NoteKind, Record};
use crate::purge::marker::PurgeKeys;
use crate::purge::mirror::{Mirror, Stamp};

/// The longest backoff that an origin's `Retry-After` can ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);
/// How long a key stays hit-for-pass after the last request for it.
const LONGEST_HIT_FOR_PASS: Duration = Duration::from_mins(10);

pub(in crate::cache) struct FillResult {
    pub(in crate::cache) write_back: WriteBack,
    pub(in crate::cache) event: FlightEvent,
    /// `None` if the request that started the fill is being streamed the response already.
    pub(in crate::cache) resolution: Option<Resolution>,
}

/// What a fill leaves in the tiers.
pub(in crate::cache) enum WriteBack {
    Nothing,
    Backoff(Backoff),
    /// These take the place of the record under the fill's key.
    Records {
        records: Vec<(Variant, Record)>,
        /// A fill that fetched alone, and so has no lock, takes one to write them to Redis only if
        /// this is set. Otherwise every request for a hit-for-pass key would cost two calls to Redis.
        must_reach_redis: bool,
    },
}

impl Fill {
    /// The variant that the verdict's record will be stored under, and what purges will know it by.
    /// `None` if the verdict stores nothing.
    pub(super) fn destination(&self, verdict: &Verdict) -> Option<(Variant, PurgeKeys)> {
        match verdict {
            Verdict::Storable { draft, .. } => Some(self.destination_of(draft)),
            Verdict::Unstorable { .. } => Some((self.variant.clone(), self.request.note_keys())),
            Verdict::OneOff(..) | Verdict::Failed(..) => None,
        }
    }

    pub(super) fn destination_of(&self, draft: &Draft) -> (Variant, PurgeKeys) {
        (self.request.variant(draft.storable.vary.clone()), self.request.purge_keys(&draft.tags))
    }

    /// `stamp` is the position of the purge log from before the origin was asked. A purge that came
    /// during the fetch is later than that, and so kills the records that are made here.
    pub(in crate::cache) fn conclude(
        &self,
        verdict: Verdict,
        stamp: Stamp,
        purges: &Mirror,
        now: Moment,
    ) -> FillResult {
        match verdict {
            Verdict::Storable { draft, revalidated } => self.store(*draft, revalidated, stamp, now),
            Verdict::Unstorable { reason, is_client_error, response } => {
                // A 4xx may be about one client's request, so it takes two to give up on the key.
                let is_first =
                    self.role == Role::Leader && !matches!(self.previous, Previous::ProvisionalHitForPass);
                let kind = if is_client_error && is_first {
                    NoteKind::ProvisionalHitForPass
                } else {
                    NoteKind::HitForPass(reason)
                };
                let note =
                    self.note(kind.clone(), self.request.rules().ttl.min(LONGEST_HIT_FOR_PASS), stamp, now);
                FillResult {
                    write_back: WriteBack::Records {
                        records: vec![(self.variant.clone(), note)],
                        must_reach_redis: self.previous.stale().is_some(),
                    },
                    event: FlightEvent::Note(kind),
                    resolution: response.map(|response| self.relay(response, reason)),
                }
            }
            Verdict::OneOff(reason, response) => FillResult {
                write_back: WriteBack::Nothing,
                event: FlightEvent::Note(NoteKind::HitForPass(reason)),
                resolution: response.map(|response| self.relay(response, reason)),
            },
            Verdict::Failed(failure, response) => self.fail(failure, response, stamp, purges, now),
        }
    }

    /// The entry that a draft becomes, its variant, and the headers that were withheld from it.
    fn entry_of(&self, draft: Draft, stamp: Stamp, now: Moment) -> (Arc<Entry>, Variant, HeaderMap) {
        let (variant, purge_keys) = self.destination_of(&draft);
        let metadata = Metadata::new(now, stamp, purge_keys.with(self.request.entry_hashes(&variant)));
        let (entry, withheld) = draft.into_entry(metadata);
        (Arc::new(entry), variant, withheld)
    }

    fn store(&self, draft: Draft, revalidated: bool, stamp: Stamp, now: Moment) -> FillResult {
        let (entry, variant, withheld) = self.entry_of(draft, stamp, now);
        let rules = self.request.rules();
        let outcome = match self.previous.stale() {
            Some(stale) if revalidated => {
                entry.adopt_forms(stale.entry.forms().map(Option::<&_>::cloned));
                Outcome::Revalidated
            }
            Some(_) => Outcome::Refreshed,
            None => Outcome::Miss,
        };
        let mut records = vec![(variant.clone(), Record::Entry(entry.clone()))];
        if !variant.vary.is_empty() {
            let note = self.note(
                NoteKind::Varies(variant.vary.clone()),
                entry.lifetimes.ttl.max(rules.ttl),
                stamp,
                now,
            );
            records.extend(self.request.places_of_note(&variant.vary).map(|place| (place, note.clone())));
        }
        let withheld = (!withheld.is_empty()).then(|| Box::new(withheld));
        FillResult {
            write_back: WriteBack::Records {
                records,
                must_reach_redis: !(revalidated && entry.is_never_shared(rules)),
            },
            resolution: Some(Resolution::Entry(Found {
                entry: entry.clone(),
                outcome,
                key: variant.key.clone(),
                withheld,
            })),
            event: FlightEvent::Entry {
                entry,
                variant,
                outcome: Outcome::Waited(Tier::Memory),
                is_forced: self.request.intent == Intent::Refresh,
            },
        }
    }

    /// What followers need to read along with a response. `draft` has everything but the body.
    pub(super) fn stream(&self, draft: Draft, tap: Tap, stamp: Stamp, now: Moment) -> Stream {
        let (head, variant, _) = self.entry_of(draft, stamp, now);
        Stream { head, variant, tap }
    }

    fn note(&self, kind: NoteKind, ttl: Duration, stamp: Stamp, now: Moment) -> Record {
        Record::Note(Arc::new(Note {
            metadata: Metadata::new(now, stamp, self.request.note_keys()),
            ttl,
            kind,
        }))
    }

    fn relay(&self, response: Response<Body>, reason: Reason) -> Resolution {
        // The client wants a range of something too large to store, so the origin is asked for just that.
        if reason == Reason::TooLarge && self.fetches_whole() && asks_for_bytes(&self.request.head.headers) {
            return Resolution::Pass(reason);
        }
        Resolution::Relay(response, Outcome::Uncached(reason))
    }

    fn fail(
        &self,
        mut failure: Failure,
        response: Option<Response<Body>>,
        stamp: Stamp,
        purges: &Mirror,
        now: Moment,
    ) -> FillResult {
        let rules = self.request.rules();
        let fallback = self.stale_fallback(Some(failure.reason), purges, now);
        // With `freshness = "origin"` and nothing stale to serve, every request has to ask the origin.
        let must_ask_origin = rules.follows_origin() && fallback.is_none();
        // RFC 9111 §5.2.2.2: an entry that must be revalidated, and cannot be, is a 504.
        if must_ask_origin
            && self.previous.stale().is_some()
            && matches!(failure.reason, Reason::Unreachable | Reason::CutOff)
        {
            failure.status = StatusCode::GATEWAY_TIMEOUT;
        }
        let retry_after = failure.retry_after.filter(|wait| !wait.is_zero());
        let pause = retry_after.map_or(rules.error_backoff, |wait| wait.min(LONGEST_RETRY_AFTER));
        let is_origins_fault = failure.reason.class() == Class::Failed && !failure.reason.is_local();
        let backs_off = is_origins_fault && self.role == Role::Leader && !must_ask_origin && !pause.is_zero();
        let resolution = match (fallback, response) {
            (Some(stale), _) => Resolution::stale(stale.clone(), &self.variant),
            (None, Some(response)) => Resolution::Relay(response, Outcome::Uncached(failure.reason)),
            (None, None) => Resolution::Failed(failure.clone()),
        };
        let scope = Scope::of(failure.reason, self.request.likeness(), self.earlier_failure);
        let stale_hashes = self.previous.stale().map(|stale| stale.entry.metadata.purge_keys.hashes.clone());
        let backoff = Backoff {
            status: failure.status,
            until: now + pause,
            scope,
            stamp,
            stale_hashes: stale_hashes.unwrap_or_default(),
        };
        FillResult {
            write_back: if backs_off { WriteBack::Backoff(backoff) } else { WriteBack::Nothing },
            event: self.failed(failure, scope),
            resolution: Some(resolution),
        }
    }
}
