//! A fill's decisions before and during its fetch. There is no I/O and no clock here.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};

use crate::cache::event::{FlightEvent, Previous, Stale};
use crate::cache::origin::Turn;
use crate::cache::request::{CacheRequest, Intent, Variant};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::policy::backoff::{Backoff, Scope};
use crate::policy::conditional::{add_validators, answers_range_or_condition, ask_for_whole};
use crate::policy::exchange::Exchange;
use crate::policy::outcome::{Failure, Outcome, Reason, Tier};
use crate::policy::record::draft::Draft;
use crate::policy::record::entry::{Entry, NoteKind, Record};
use crate::policy::rules::Credentials;
use crate::policy::storable::Storable;
use crate::purge::mirror::{Mirror, PurgeStatus};

/// What is to be fetched, and for whom.
pub(in crate::cache) struct Fill {
    pub(in crate::cache) request: Arc<CacheRequest>,
    pub(in crate::cache) variant: Variant,
    pub(in crate::cache) previous: Previous,
    pub(in crate::cache) role: Role,
    /// The scope of the key's last failure, if that was of an unlike request and still counts.
    pub(in crate::cache) earlier_failure: Option<Scope>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cache) enum Role {
    /// It fetches for the key's flight, and with the lock, for the whole fleet.
    Leader,
    /// It fetches for one request, because the key's responses cannot be shared for this reason.
    Alone(Reason),
}

/// What to do with a response, going by its head.
pub(in crate::cache) enum HeadVerdict {
    /// Buffer the body, and store it unless it turns out to be an error or too large.
    Store(Storable),
    /// Buffer the body only to see whether it is an error, which must not remove the stale entry.
    Inspect(Reason),
    /// Relay it, and note that the key's responses cannot be stored.
    Unstorable(Reason),
    /// Relay it and leave the key's record alone, since it answers one client's own HEAD, range,
    /// condition or token.
    OneOff(Reason),
    Fail(Failure),
}

/// What a fetch came to. A response in here is for the request that started the fill. It is `None`
/// if the origin gave none, or if that request is being streamed it already.
pub(in crate::cache) enum Verdict {
    Storable {
        draft: Box<Draft>,
        revalidated: bool,
    },
    /// The key's responses cannot be stored. A note of that takes the place of its record.
    Unstorable {
        reason: Reason,
        is_client_error: bool,
        response: Option<Response<Body>>,
    },
    /// The response is not stored, but says nothing about the key, whose record stays.
    OneOff(Reason, Option<Response<Body>>),
    Failed(Failure, Option<Response<Body>>),
}

impl Fill {
    /// The stale entry, if the request that started this fill may be served it.
    pub(super) fn stale_fallback(
        &self,
        failed: Option<Reason>,
        purges: &Mirror,
        now: Moment,
    ) -> Option<&Stale> {
        self.previous.stale().filter(|stale| self.request.accepts_stale(&stale.entry, failed, purges, now))
    }

    /// Whether to fetch although the key is backing off. RFC 9111 allows no made-up error in place of
    /// the origin's answer, so with `freshness = "origin"` only a stale entry can stand for it.
    fn ignores_backoff(&self, purges: &Mirror, now: Moment) -> bool {
        self.request.intent.is_forced()
            || (self.request.rules().follows_origin()
                && self.stale_fallback(Some(Reason::Backoff), purges, now).is_none())
    }

    /// Decides on a record that another instance stored while this one was asking for the lock.
    /// Returns the event that ends the flight, or `None` if the key has still to be fetched.
    pub(super) fn on_filled_elsewhere(&mut self, record: Record, is_usable: bool) -> Option<FlightEvent> {
        match record {
            // Even an entry that has been purged will do for followers who arrived before the purge.
            Record::Entry(entry) => Some(FlightEvent::Entry {
                entry,
                variant: self.variant.clone(),
                outcome: Outcome::Waited(Tier::Redis),
                is_forced: false,
            }),
            Record::Note(note) if note.kind == NoteKind::ProvisionalHitForPass => {
                self.previous = if is_usable { Previous::ProvisionalHitForPass } else { Previous::Nothing };
                None
            }
            Record::Note(note) => Some(FlightEvent::Note(note.kind.clone())),
        }
    }

    /// Decides on a backoff that still holds for the key. Returns the event that ends the flight, or
    /// `None` if the backoff is for other requests than this one.
    pub(in crate::cache) fn on_backoff(
        &mut self,
        backoff: &Backoff,
        purges: &Mirror,
        now: Moment,
    ) -> Option<FlightEvent> {
        self.earlier_failure = Some(backoff.scope);
        let applies = backoff.scope.covers(self.request.likeness()) && !self.ignores_backoff(purges, now);
        applies.then(|| self.failed(backoff.failure(now), backoff.scope))
    }

    /// Whether it may wait for a turn at a busy origin. A client with a stale entry is better off
    /// with that, unless it is past `max_stale`.
    pub(super) fn turn(&self, purges: &Mirror, now: Moment) -> Turn {
        let fallback = self.stale_fallback(Some(Reason::Overloaded), purges, now);
        if fallback.is_some_and(|stale| !stale.entry.is_past_max_stale(self.request.rules(), now)) {
            Turn::FailFast
        } else {
            Turn::Queue
        }
    }

    pub(super) fn failed(&self, failure: Failure, scope: Scope) -> FlightEvent {
        FlightEvent::Failed { failure, scope, stale: self.previous.stale().cloned() }
    }

    /// The stale entry, if the origin may be asked to confirm it with a 304.
    pub(super) fn revalidates(&self, purges: &Mirror) -> Option<&Arc<Entry>> {
        let entry = &self.previous.stale()?.entry;
        (!self.request.intent.is_forced() && entry.metadata.purge_status(purges) != PurgeStatus::Purged)
            .then_some(entry)
    }

    /// For a hit-for-pass key, the client's request goes to the origin unchanged. This is the reason.
    fn sent_unchanged(&self) -> Option<Reason> {
        match (self.role, &self.previous, self.request.intent) {
            (Role::Alone(reason), Previous::Nothing, Intent::Read) => Some(reason),
            _ => None,
        }
    }

    /// Whether the origin is asked for the whole resource, whatever part of it the client wants.
    pub(super) fn fetches_whole(&self) -> bool {
        self.sent_unchanged().is_none()
    }

    /// The request to send to the origin, with the validators of `stale` if there is one.
    pub(super) fn origin_request(&self, stale: Option<&Entry>) -> Request<Body> {
        let mut head = self.request.head.clone();
        if self.fetches_whole() {
            ask_for_whole(&mut head);
            if self.request.rules().compress {
                head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            }
        }
        // On a POST, a matching `If-None-Match` would get 412 and not 304.
        if let Some(stale) = stale.filter(|_| head.method == Method::GET) {
            add_validators(&mut head.headers, stale);
        }
        Request::from_parts(head, Body::Whole(Bytes::clone(&self.request.body)))
    }

    pub(in crate::cache) fn on_head(&self, exchange: &Exchange, purges: &Mirror) -> HeadVerdict {
        let rules = self.request.rules();
        if let Some(reason) = self.sent_unchanged()
            && (exchange.request.method == Method::HEAD || answers_range_or_condition(exchange.status))
        {
            return HeadVerdict::OneOff(reason);
        }
        if self.is_shared_by_users() && matches!(exchange.status.as_u16(), 401 | 403) {
            // The origin has turned away one user, which says nothing about the others.
            // Where there is no entry to protect, the key may become hit-for-pass as after any other 4xx.
            let is_empty_key = self.role == Role::Leader && self.previous.stale().is_none();
            return if is_empty_key {
                HeadVerdict::Unstorable(Reason::Status)
            } else {
                HeadVerdict::OneOff(Reason::Status)
            };
        }
        let previous = self.revalidates(purges).map(Arc::as_ref);
        match (exchange.failure(rules), Storable::of(exchange, rules, previous, &self.variant.vary)) {
            (None, Ok(storable)) if storable.vary.contains_any(&self.request.context.key.unknown_headers) => {
                HeadVerdict::OneOff(Reason::MissingClaim)
            }
            // RFC 9111 lets an origin give a 5xx a lifetime. `error_if` overrules that.
            (None | Some(Failure { reason: Reason::OriginError, .. }), Ok(storable)) => {
                HeadVerdict::Store(storable)
            }
            (Some(failure), _) => HeadVerdict::Fail(failure),
            (None, Err(reason)) if rules.may_fail_by_body() && reason != Reason::EventStream => {
                HeadVerdict::Inspect(reason)
            }
            (None, Err(reason)) => HeadVerdict::Unstorable(reason),
        }
    }

    /// Whether the request has a live token or has passed a permission check, under a key that other users share.
    fn is_shared_by_users(&self) -> bool {
        let (rules, key) = (self.request.rules(), &self.request.context.key);
        let shares_tokens = !rules.key.claims.is_empty() || rules.credentials == Some(Credentials::Ignore);
        key.permissions.is_some() || (key.claims.is_some() && shares_tokens)
    }

    /// Whether clients may be sent the origin's bytes as they are, before they have all arrived.
    pub(super) fn may_stream(&self, response: &HeaderMap) -> bool {
        self.previous.stale().is_none()
            && !self.request.backend.route.inspects_body()
            && !(self.request.rules().compress && response.contains_key(header::CONTENT_ENCODING))
    }

    /// The verdict on a response whose body shows it to be an error.
    pub(super) fn on_error_body(
        &self,
        head: http::response::Parts,
        body: Body,
        purges: &Mirror,
        now: Moment,
    ) -> Verdict {
        // A GraphQL response with `errors` may have `data` too, which no error of the cache's own could replace.
        if self.request.rules().graphql.is_some()
            && self.stale_fallback(Some(Reason::ErrorIf), purges, now).is_none()
        {
            return self.unstorable(Reason::ErrorIf, head, Some(body));
        }
        Verdict::Failed(
            Failure::answered(Reason::ErrorIf, head.status, None),
            Some(Response::from_parts(head, body)),
        )
    }

    /// The verdict on a response that cannot be stored. `body` is `None` if the client has it already.
    pub(in crate::cache) fn unstorable(
        &self,
        reason: Reason,
        head: http::response::Parts,
        body: Option<Body>,
    ) -> Verdict {
        let is_client_error = head.status.is_client_error();
        let response = body.map(|body| Response::from_parts(head, body));
        match (reason, &self.previous) {
            // Full buffers are this instance's trouble. And neither a response for one user nor one with
            // errors says that the stale entry is wrong.
            (Reason::BuffersFull, _) | (Reason::Authorization | Reason::ErrorIf, Previous::Stale(_)) => {
                Verdict::OneOff(reason, response)
            }
            _ => Verdict::Unstorable { reason, is_client_error, response },
        }
    }
}
