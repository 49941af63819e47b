//! A lookup's decisions. There is no I/O and no clock here: each function is told what was found and
//! what time it is, and returns the next [`Step`].

use std::sync::Arc;
use std::time::Duration;

use http::header;

use crate::cache::event::{FlightEvent, Previous, Resolution, Stale, Stream};
use crate::cache::request::{CacheRequest, Intent, Variant};
use crate::clock::Moment;
use crate::policy::backoff::{Backoff, Scope};
use crate::policy::key::reuse::{Mismatch, mismatch};
use crate::policy::key::vary::Vary;
use crate::policy::key::{Key, is_query_rewritten};
use crate::policy::outcome::{Outcome, Reason, Tier};
use crate::policy::record::entry::{Entry, NoteKind, Record};
use crate::policy::rules::Mode;
use crate::purge::mirror::{Mirror, PurgeStatus, Stamp};

/// A request that has started over this often stops waiting for others and fetches for itself.
const MOST_RESTARTS: usize = 15;
/// A hit-for-pass note in memory is trusted for this long. After that Redis is read, in case another
/// instance has had a storable response for the key.
const HIT_FOR_PASS_TRUSTED: Duration = Duration::from_secs(1);

/// The states of a lookup. It starts in `ReadMemory`.
pub(in crate::cache) enum Step {
    ReadMemory,
    /// The key needs fetching. Join its flight, and as the leader, read Redis and then start a fill.
    /// The leader decides again after that reading, and its fill is given the `Previous` that it finds then.
    Fill(Previous),
    /// Fetch outside any flight, because responses for this key cannot be shared.
    FetchAlone(Reason, Previous),
    Done(Resolution),
}

/// What a lookup has learned so far.
pub(in crate::cache) struct Lookup<'a> {
    request: &'a CacheRequest,
    purges: &'a Mirror,
    /// The purges that had returned when the request arrived. Its answer must be newer than all of them.
    arrival: Stamp,
    variant: Variant,
    /// What a fill is told that the key held, when no tier has an entry for it.
    previous_if_no_entry: Previous,
    /// The key of the last flight that this request followed.
    followed: Option<Key>,
    restarts: usize,
    /// The scope of a failure of an unlike request, which this one has waited for.
    earlier_failure: Option<Scope>,
}

impl<'a> Lookup<'a> {
    pub(in crate::cache) fn new(request: &'a CacheRequest, purges: &'a Mirror) -> Self {
        Self {
            request,
            purges,
            arrival: purges.completed_purges(),
            variant: request.variant(Vary::default()),
            previous_if_no_entry: Previous::Nothing,
            followed: None,
            restarts: 0,
            earlier_failure: None,
        }
    }

    /// The variant to read or fill next.
    pub(in crate::cache) fn variant(&self) -> &Variant {
        &self.variant
    }

    pub(in crate::cache) fn earlier_failure(&self) -> Option<Scope> {
        self.earlier_failure
    }

    /// Decides on what memory holds. `backoff` is the key's, if this instance knows of one.
    pub(in crate::cache) fn on_memory(
        &mut self,
        held: Option<Record>,
        backoff: Option<&Backoff>,
        now: Moment,
    ) -> Step {
        let held = held.filter(|record| self.is_usable(record, now) && !is_old_hit_for_pass(record, now));
        match self.on_record(held.map(|record| (record, Tier::Memory)), now) {
            Step::Fill(Previous::Stale(stale))
                if backoff.is_some_and(|backoff| backoff.scope.covers(self.request.likeness()))
                    && self.accepts_stale(&stale, Some(Reason::Backoff), now) =>
            {
                Step::Done(Resolution::stale(stale, &self.variant))
            }
            step => step,
        }
    }

    /// Decides as a flight's leader, on the record that [`newest`] picked. Returns what to tell the
    /// followers too, should the step be anything but a fill.
    pub(in crate::cache) fn on_leading(
        &mut self,
        found: Option<(Record, Tier)>,
        now: Moment,
    ) -> (Step, FlightEvent) {
        let rules = self.request.rules();
        let event = match &found {
            Some((Record::Note(note), _)) => FlightEvent::Note(note.kind.clone()),
            Some((Record::Entry(entry), tier))
                if entry.is_fresh(rules, self.purges, now) || entry.is_never_shared(rules) =>
            {
                let (entry, variant) = (entry.clone(), self.variant.clone());
                FlightEvent::Entry { entry, variant, outcome: Outcome::Hit(*tier), is_forced: false }
            }
            _ => FlightEvent::Abandoned,
        };
        (self.on_record(found, now), event)
    }

    /// Whether the leader leaves with the stale entry, and its fill runs with nobody waiting.
    pub(in crate::cache) fn refreshes_in_background(&self, stale: &Stale, now: Moment) -> bool {
        let rules = self.request.rules();
        // RFC 5861 §3: within `stale-while-revalidate`, nobody waits.
        (rules.mode == Mode::Background || rules.follows_origin()) && self.accepts_stale(stale, None, now)
    }

    /// Whether a follower has no use for this event, and waits for the flight's next one.
    pub(in crate::cache) fn keeps_waiting(&self, event: &FlightEvent, now: Moment) -> bool {
        match event {
            FlightEvent::Refreshing(stale) => !self.accepts_stale(stale, None, now),
            FlightEvent::Streaming(_) => true,
            _ => false,
        }
    }

    /// Whether a follower reads a response as it arrives: only if it would take the finished entry.
    pub(in crate::cache) fn reads_along(&self, Stream { head, variant, .. }: &Stream) -> bool {
        let (request, rules) = (self.request, self.request.rules());
        request.can_stream()
            && request.variant(variant.vary.clone()) == *variant
            && !variant.vary.contains_any(&request.context.key.unknown_headers)
            && mismatch(head, Some(&variant.vary), &request.head, rules).is_none()
            && !head.is_never_shared(rules)
            && head.metadata.purge_status_at(self.arrival, self.purges) == PurgeStatus::Live
    }

    /// Decides on what a flight's leader has told.
    pub(in crate::cache) fn on_event(&mut self, event: FlightEvent, now: Moment) -> Step {
        let is_second_flight =
            self.followed.replace(self.variant.key.clone()).is_some_and(|key| key == self.variant.key);
        match event {
            FlightEvent::Note(kind) => self.on_note(&kind).unwrap_or_else(|| self.restart()),
            // A forced refresh needs a fetch that began after it arrived. Only the first flight that
            // it follows can have begun earlier.
            FlightEvent::Entry { entry, variant, outcome, is_forced }
                if !self.request.intent.is_forced()
                    || (self.request.intent == Intent::Refresh && is_forced && is_second_flight) =>
            {
                self.on_shared_entry(entry, &variant, outcome)
            }
            FlightEvent::Refreshing(stale) if self.accepts_stale(&stale, None, now) => {
                self.serve_stale(stale)
            }
            FlightEvent::Failed { failure, stale: Some(stale), .. }
                if self.accepts_stale(&stale, Some(failure.reason), now) =>
            {
                self.serve_stale(stale)
            }
            FlightEvent::Failed { failure, scope, .. } if !self.request.intent.is_forced() => {
                if scope.covers(self.request.likeness()) {
                    return Step::Done(Resolution::Failed(failure));
                }
                self.earlier_failure = Some(scope);
                self.restart()
            }
            _ => self.restart(),
        }
    }

    fn on_record(&mut self, found: Option<(Record, Tier)>, now: Moment) -> Step {
        let step = match found {
            None => None,
            Some((Record::Note(note), _)) => self.on_note(&note.kind),
            Some((Record::Entry(entry), tier)) => {
                Some(self.on_mismatch(&entry).unwrap_or_else(|| self.on_entry(entry, tier, now)))
            }
        };
        step.unwrap_or_else(|| Step::Fill(self.previous_if_no_entry.clone()))
    }

    fn on_entry(&self, entry: Arc<Entry>, tier: Tier, now: Moment) -> Step {
        let (rules, is_forced) = (self.request.rules(), self.request.intent.is_forced());
        if !is_forced && entry.is_fresh(rules, self.purges, now) {
            Step::Done(Resolution::shared(entry, &self.variant, Outcome::Hit(tier)))
        } else if !is_forced && entry.is_never_shared(rules) {
            Step::FetchAlone(Reason::NoCache, Previous::Stale(Stale { entry, tier }))
        } else {
            Step::Fill(Previous::Stale(Stale { entry, tier }))
        }
    }

    /// The step that a note calls for, unless it leaves the key to be filled as if it held nothing.
    fn on_note(&mut self, kind: &NoteKind) -> Option<Step> {
        let CacheRequest { intent, head, .. } = self.request;
        match *kind {
            NoteKind::Varies(ref vary) => Some(self.narrow(vary.clone())),
            // The origin redirects only some spellings of this key. The plain one is cached as usual.
            NoteKind::HitForPass(reason @ Reason::RewrittenUrl) => {
                is_query_rewritten(&self.request.rules().key, head.uri.query())
                    .then_some(Step::Done(Resolution::Pass(reason)))
            }
            NoteKind::HitForPass(reason) if !intent.is_forced() => {
                Some(Step::FetchAlone(reason, Previous::Nothing))
            }
            NoteKind::HitForPass(_) | NoteKind::ProvisionalHitForPass => {
                self.previous_if_no_entry = Previous::ProvisionalHitForPass;
                None
            }
        }
    }

    /// The step to take if `entry` is not for this request, although it is under the request's key.
    fn on_mismatch(&mut self, entry: &Entry) -> Option<Step> {
        Some(match mismatch(entry, Some(&self.variant.vary), &self.request.head, self.request.rules())? {
            Mismatch::CorsOrigin => self.narrow(self.variant.vary.with(header::ORIGIN)),
            Mismatch::RewrittenUrl => Step::Done(Resolution::Pass(Reason::RewrittenUrl)),
        })
    }

    /// A follower takes only an entry that it could have been served from the cache when it arrived.
    fn on_shared_entry(&mut self, entry: Arc<Entry>, variant: &Variant, outcome: Outcome) -> Step {
        self.variant = self.request.variant(variant.vary.clone());
        if self.variant != *variant || self.varies_by_unknown() {
            self.restart()
        } else if let Some(step) = self.on_mismatch(&entry) {
            step
        } else if entry.is_never_shared(self.request.rules()) {
            Step::FetchAlone(Reason::NoCache, Previous::Stale(Stale { entry, tier: Tier::Memory }))
        } else if entry.metadata.purge_status_at(self.arrival, self.purges) == PurgeStatus::Live {
            Step::Done(Resolution::shared(entry, variant, outcome))
        } else {
            self.restart()
        }
    }

    fn serve_stale(&mut self, stale: Stale) -> Step {
        self.on_mismatch(&stale.entry).unwrap_or_else(|| Step::Done(Resolution::stale(stale, &self.variant)))
    }

    /// Starts over under the key of the request's own variant.
    fn narrow(&mut self, vary: Vary) -> Step {
        self.variant = self.request.variant(vary);
        self.restart()
    }

    /// Whether the variant is picked by a `forward` header that the request's token gives no value for.
    fn varies_by_unknown(&self) -> bool {
        self.variant.vary.contains_any(&self.request.context.key.unknown_headers)
    }

    fn restart(&mut self) -> Step {
        self.restarts += 1;
        if self.varies_by_unknown() {
            Step::Done(Resolution::Pass(Reason::MissingClaim))
        } else if self.restarts > MOST_RESTARTS {
            Step::FetchAlone(Reason::Status, Previous::Nothing)
        } else {
            Step::ReadMemory
        }
    }

    fn is_usable(&self, record: &Record, now: Moment) -> bool {
        record.is_usable(self.request.rules(), self.purges, now)
    }

    fn accepts_stale(&self, stale: &Stale, failed: Option<Reason>, now: Moment) -> bool {
        self.request.accepts_stale(&stale.entry, failed, self.purges, now)
    }
}

/// Of the records that the two tiers hold for a key, the newer one that `is_usable`.
pub(in crate::cache) fn newest(
    in_memory: Option<Record>,
    in_redis: Option<Record>,
    is_usable: impl Fn(&Record) -> bool,
) -> Option<(Record, Tier)> {
    match (in_memory.filter(&is_usable), in_redis.filter(&is_usable)) {
        (Some(held), shared) if !shared.as_ref().is_some_and(|shared| shared.supersedes(&held)) => {
            Some((held, Tier::Memory))
        }
        (_, shared) => shared.map(|shared| (shared, Tier::Redis)),
    }
}

fn is_old_hit_for_pass(record: &Record, now: Moment) -> bool {
    let Record::Note(note) = record else { return false };
    matches!(note.kind, NoteKind::HitForPass(_)) && now.since(note.metadata.stored) > HIT_FOR_PASS_TRUSTED
}
