//! A fill's call to the origin: it sends the request, buffers the body, and returns a [`Verdict`].

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode, header};
use http_body::Body as _;
use tokio::time::timeout;

use super::audience::Audience;
use super::decide::{Fill, HeadVerdict, Role, Verdict};
use crate::cache::budget::SMALL;
use crate::cache::buffer::{BodyBuffer, Stop, broken_response};
use crate::cache::engine::Engine;
use crate::cache::event::{FlightEvent, Report, Resolution};
use crate::cache::origin::Turn;
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::coding::{Coding, DIGESTS, is_compressible};
use crate::policy::conditional::revalidated;
use crate::policy::etag;
use crate::policy::exchange::{Arrival, Exchange};
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::policy::record::draft::{Draft, vary_by_encoding};
use crate::policy::record::entry::Entry;
use crate::policy::storable::Storable;
use crate::purge::mirror::Stamp;
use crate::purge::tags::Tags;
use crate::tasks::offload_for;

/// A body that is complete this soon is answered from its entry, where it can be compressed.
/// A slower one is streamed to the client as it arrives.
const STREAM_AFTER: Duration = Duration::from_millis(5);

/// Followers read along with a body that takes longer than this. A quicker one they get from its
/// entry, where it can be compressed, and no risk of being cut off is shared.
const READ_ALONG_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Fetch<'a> {
    pub(super) engine: &'a Engine,
    pub(super) fill: &'a Fill,
    pub(super) audience: &'a mut Audience,
    /// The position of the purge log before the fetch.
    pub(super) stamp: Stamp,
}

/// The head of the origin's response.
struct Head {
    parts: Parts,
    requested: Moment,
    /// The origin said 304, and `parts` is the stale entry's head, updated by that.
    revalidated: bool,
}

impl Fetch<'_> {
    pub(super) async fn run(mut self, turn: Turn) -> Verdict {
        let (head, body) = match self.call_with_validators(turn).await {
            Ok(response) => response,
            Err(failure) => return Verdict::Failed(failure, None),
        };
        let now = Moment::now();
        let exchange = Exchange {
            request: &self.fill.request.head,
            status: head.parts.status,
            response: &head.parts.headers,
            arrival: Arrival {
                now,
                wall: SystemTime::now(),
                delay: now.since(head.requested),
                random: rand::random(),
            },
        };
        match self.fill.on_head(&exchange, self.engine.purges()) {
            HeadVerdict::Store(storable) => self.buffer(head, body, Ok(storable)).await,
            HeadVerdict::Inspect(reason) => self.buffer(head, body, Err(reason)).await,
            HeadVerdict::Unstorable(reason) => self.fill.unstorable(reason, head.parts, Some(body)),
            HeadVerdict::OneOff(reason) => {
                Verdict::OneOff(reason, Some(Response::from_parts(head.parts, body)))
            }
            HeadVerdict::Fail(failure) => {
                Verdict::Failed(failure, Some(Response::from_parts(head.parts, body)))
            }
        }
    }

    /// Calls the origin, and turns a 304 into the response that it stands for.
    async fn call_with_validators(&self, turn: Turn) -> Result<(Head, Body), Failure> {
        let stale = self.fill.revalidates(self.engine.purges());
        let (mut head, body) = self.call(stale.map(AsRef::as_ref), turn).await?;
        let Some(stale) = stale.filter(|_| head.parts.status == StatusCode::NOT_MODIFIED) else {
            return Ok((head, body));
        };
        // A 304 about other content than ours is of no use, so the origin is asked again without validators.
        let Some(headers) = revalidated(stale, head.parts.headers) else {
            return self.call(None, Turn::Queue).await;
        };
        (head.parts.status, head.parts.headers, head.revalidated) = (stale.status, headers, true);
        head.parts.extensions.clear();
        Ok((head, Body::Whole(stale.body.clone())))
    }

    async fn call(&self, stale: Option<&Entry>, turn: Turn) -> Result<(Head, Body), Failure> {
        let (request, requested) = (&self.fill.request, Moment::now());
        let called = request.backend.call(self.fill.origin_request(stale), &request.context, turn).await?;
        let (parts, body) = called.response.into_parts();
        // Followers may need these for an error before the initiator's own response has been sent.
        if let Some(cors) = &request.context.cors {
            self.engine.cors.remember(&request.backend.route, cors, &parts.headers);
        }
        Ok((Head { parts, requested, revalidated: false }, body))
    }

    /// Reads the whole body. `storable` is the verdict on the head.
    async fn buffer(&mut self, head: Head, body: Body, storable: Result<Storable, Reason>) -> Verdict {
        let fill = self.fill;
        // If this body turned out too large, a client that is reading it would keep its start in memory.
        let may_crowd = body.size_hint().exact().is_none() && self.engine.buffers.is_crowded();
        if may_crowd && fill.role == Role::Alone(Reason::TooLarge) {
            return fill.unstorable(Reason::TooLarge, head.parts, Some(body));
        }
        let mut buffer =
            BodyBuffer::new(body, fill.request.rules().max_body, &self.engine.buffers).repeatable();
        // Followers are waiting, so a body that trickles for ever must not keep the flight open.
        let limit = fill.request.backend.origin.timeout();
        let deadline = (head.requested + limit).max(Moment::now()) + limit;
        if let Some(storable) =
            storable.as_ref().ok().filter(|_| !may_crowd && fill.may_stream(&head.parts.headers))
        {
            self.stream_if_slow(&head, storable, &mut buffer).await;
        }
        match timeout(deadline.since(Moment::now()), buffer.run()).await.map(|()| buffer.outcome()) {
            Ok(Ok(())) => self.examine(head, buffer.finish(), storable).await,
            Ok(Err(Stop::TooLarge)) => self.relay(Reason::TooLarge, head, buffer).await,
            Ok(Err(Stop::BuffersFull)) => self.relay(Reason::BuffersFull, head, buffer).await,
            Ok(Err(Stop::Broken(error))) => Verdict::Failed(broken_response(error), None),
            Err(_) => {
                let response = buffer.hand_over().map(|body| Response::from_parts(head.parts, body));
                Verdict::Failed(Reason::Timeout.into(), response)
            }
        }
    }

    /// Gives up buffering a body, which the request that started the fill is still owed.
    async fn relay(&self, reason: Reason, head: Head, buffer: BodyBuffer) -> Verdict {
        if !(buffer.is_better_dropped() && self.audience.initiator_is_waiting()) {
            return self.fill.unstorable(reason, head.parts, buffer.hand_over());
        }
        drop(buffer);
        match Box::pin(self.call(None, Turn::Queue)).await {
            Ok((head, body)) => self.fill.unstorable(reason, head.parts, Some(body)),
            Err(failure) => Verdict::Failed(failure, None),
        }
    }

    /// Buffers for a moment. If the body is not complete by then, lets clients read it as it arrives.
    async fn stream_if_slow(&mut self, head: &Head, storable: &Storable, buffer: &mut BodyBuffer) {
        // A tag is made from the whole body, so a response that is streamed goes without.
        let wants_tag = etag::is_wanted(self.fill.request.rules(), head.parts.status, &head.parts.headers);
        if timeout(if wants_tag { READ_ALONG_AFTER } else { STREAM_AFTER }, buffer.run()).await.is_ok() {
            return;
        }
        let (request, mut parts) = (&self.fill.request, head.parts.clone());
        if storable.transformable && is_compressible(&parts.headers, usize::MAX) {
            vary_by_encoding(&mut parts.headers);
        }
        if let Some(body) = request.can_stream().then(|| buffer.tap().open()).flatten() {
            let response = Response::from_parts(parts.clone(), body);
            self.audience.tell_initiator(Report::Fetched(Resolution::Relay(response, Outcome::Streamed)));
        }
        // Nobody else may read a response until it is known whom it was made for.
        if request.confirmer().is_none()
            && timeout(READ_ALONG_AFTER, buffer.run()).await.is_err()
            && let Ok(tags) = request.examine(&parts, &[], &self.engine.buffers)
        {
            let draft = draft(parts, Bytes::new(), storable.clone(), tags, head.requested);
            let stream = self.fill.stream(draft, buffer.tap(), self.stamp, Moment::now());
            self.audience.tell_followers(FlightEvent::Streaming(stream));
        }
    }

    /// Judges the whole body. If the cache chooses each client's content coding, it is stored decoded.
    async fn examine(&self, head: Head, mut body: Bytes, storable: Result<Storable, Reason>) -> Verdict {
        let Head { mut parts, requested, revalidated } = head;
        let (fill, inspects_body) = (self.fill, self.fill.request.backend.route.inspects_body());
        let transformable = storable.as_ref().is_ok_and(|storable| storable.transformable);
        let mut plain = body.clone();
        if let Some(coding) =
            Coding::of(&parts.headers).filter(|_| !body.is_empty() && (transformable || inspects_body))
        {
            plain = match self.decode(coding, plain).await {
                Ok(plain) => plain,
                Err(reason @ Reason::CutOff) => return Verdict::Failed(reason.into(), None),
                Err(reason) => return fill.unstorable(reason, parts, Some(Body::Whole(body))),
            };
            if transformable {
                body = plain.clone();
                describe_decoded(&mut parts.headers);
            }
        }
        let wants_tag =
            storable.is_ok() && etag::is_wanted(fill.request.rules(), parts.status, &parts.headers);
        let (request, hashed) = (fill.request.clone(), wants_tag.then(|| body.clone()));
        let length = if inspects_body || wants_tag { plain.len() } else { 0 };
        let budget = self.engine.buffers.clone();
        let examine = move || {
            let tags = request.examine(&parts, &plain, &budget);
            if let Some(body) = hashed.filter(|_| tags.is_ok()) {
                etag::add_made(&mut parts.headers, &body);
            }
            (tags, parts)
        };
        let Some((tags, parts)) = offload_for(fill.request.context.client, length, examine).await else {
            return Verdict::Failed(Reason::Overloaded.into(), None);
        };
        match (storable, tags) {
            (_, Err(Reason::ErrorIf)) => {
                fill.on_error_body(parts, Body::Whole(body), self.engine.purges(), Moment::now())
            }
            (Err(reason), _) | (_, Err(reason)) => fill.unstorable(reason, parts, Some(Body::Whole(body))),
            (Ok(storable), Ok(tags)) => Verdict::Storable {
                draft: Box::new(draft(parts, body, storable, tags, requested)),
                revalidated,
            },
        }
    }

    /// Undoes a content coding, within `max_body` and the budget.
    async fn decode(&self, coding: Coding, body: Bytes) -> Result<Bytes, Reason> {
        let (limit, budget) = (self.fill.request.rules().max_body, self.engine.buffers.clone());
        let decode = move || match coding.decompress(&body, limit) {
            Ok(plain) if plain.len() > limit => Err(Reason::TooLarge),
            Ok(plain) if plain.len() > SMALL && budget.try_reserve(plain.len(), 0).is_none() => {
                Err(Reason::BuffersFull)
            }
            Ok(plain) => Ok(budget.track(plain.into())),
            Err(_) => Err(Reason::CutOff),
        };
        offload_for(self.fill.request.context.client, limit, decode).await.unwrap_or(Err(Reason::BuffersFull))
    }
}

fn draft(
    Parts { status, headers, .. }: Parts,
    body: Bytes,
    mut storable: Storable,
    tags: Tags,
    requested: Moment,
) -> Draft {
    // A body that stays in the origin's coding is only for clients that accept it.
    if headers.contains_key(header::CONTENT_ENCODING) {
        storable.vary = storable.vary.with(header::ACCEPT_ENCODING);
    }
    Draft {
        storable,
        status,
        headers,
        body,
        tags,
        cost: requested.elapsed(),
        received: SystemTime::now(),
        limit: None,
    }
}

/// Makes the headers of a coded body fit its decoded form.
fn describe_decoded(headers: &mut HeaderMap) {
    for name in ["content-encoding", "content-length"].into_iter().chain(DIGESTS) {
        headers.remove(name);
    }
    if let Some(tag) = headers.get(header::ETAG).and_then(etag::recoded) {
        headers.insert(header::ETAG, tag);
    }
}
