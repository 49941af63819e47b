//! A fill's call to the origin: it sends the request, buffers the body, and returns a [`Verdict`].

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode, header};
use tokio::time::timeout;

use super::decide::{Fill, HeadVerdict, Verdict};
use super::initiator::Initiator;
use crate::body::{Body, BodyError};
use crate::cache::buffer::{BodyBuffer, Stop};
use crate::cache::engine::Engine;
use crate::cache::event::{Report, Resolution};
use crate::clock::Moment;
use crate::origin::Turn;
use crate::policy::coding::{Coding, DIGESTS, is_compressible};
use crate::policy::conditional::revalidated;
use crate::policy::draft::{Draft, vary_by_encoding};
use crate::policy::entry::Entry;
use crate::policy::etag;
use crate::policy::exchange::{Arrival, Exchange};
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::policy::storable::Storable;
use crate::tasks::offload;

/// A body that is complete this soon is answered from its entry, where it can be compressed.
/// A slower one is streamed to the client as it arrives.
const STREAM_AFTER: Duration = Duration::from_millis(5);

pub(super) struct Fetch<'a> {
    pub(super) engine: &'a Engine,
    pub(super) fill: &'a Fill,
    pub(super) initiator: &'a mut Initiator,
}

/// The head of the origin's response.
struct Head {
    parts: Parts,
    requested: Moment,
    /// The origin said 304, and `parts` is the stale entry's head, updated by that.
    revalidated: bool,
}

impl Fetch<'_> {
    pub(super) async fn run(mut self) -> Verdict {
        let (head, body) = match self.call_with_validators().await {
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
            HeadVerdict::Relay(reason) => self.fill.unstorable(reason, head.parts, Some(body)),
            HeadVerdict::RelayPartial(reason) => {
                Verdict::NotShared(reason, Some(Response::from_parts(head.parts, body)))
            }
            HeadVerdict::Fail(failure) => {
                Verdict::Failed(failure, Some(Response::from_parts(head.parts, body)))
            }
        }
    }

    /// Calls the origin, and turns a 304 into the response that it stands for.
    async fn call_with_validators(&self) -> Result<(Head, Body), Failure> {
        let stale = self.fill.revalidates(self.engine.purges());
        let (mut head, body) = self.call(stale.map(AsRef::as_ref)).await?;
        let Some(stale) = stale.filter(|_| head.parts.status == StatusCode::NOT_MODIFIED) else {
            return Ok((head, body));
        };
        // A 304 about other content than ours is of no use, so the origin is asked again without validators.
        let Some(headers) = revalidated(stale, head.parts.headers) else { return self.call(None).await };
        (head.parts.status, head.parts.headers, head.revalidated) = (stale.status, headers, true);
        head.parts.extensions.clear();
        Ok((head, Body::Whole(stale.body.clone())))
    }

    async fn call(&self, stale: Option<&Entry>) -> Result<(Head, Body), Failure> {
        let (request, requested) = (&self.fill.request, Moment::now());
        let fallback = self.fill.stale_fallback(Some(Reason::Overloaded), self.engine.purges(), requested);
        let turn = if fallback.is_some() { Turn::FailFast } else { Turn::Queue };
        let called = request.backend.call(self.fill.origin_request(stale), &request.context, turn).await?;
        let (parts, body) = called.response.into_parts();
        Ok((Head { parts, requested, revalidated: false }, body))
    }

    /// Reads the whole body. `storable` is the verdict on the head.
    async fn buffer(&mut self, head: Head, body: Body, storable: Result<Storable, Reason>) -> Verdict {
        let fill = self.fill;
        let mut buffer = BodyBuffer::new(body, fill.request.rules().max_body, &self.engine.buffers);
        // Followers are waiting, so a body that trickles for ever must not keep the flight open.
        let limit = fill.request.backend.origin.timeout();
        let deadline = (head.requested + limit).max(Moment::now()) + limit;
        if let Some(storable) = storable.as_ref().ok().filter(|_| fill.may_stream(&head.parts.headers))
            && timeout(STREAM_AFTER, buffer.run()).await.is_err()
        {
            let mut response = Response::from_parts(head.parts.clone(), buffer.tap());
            if storable.transformable && is_compressible(response.headers(), usize::MAX) {
                vary_by_encoding(response.headers_mut());
            }
            self.initiator.tell(Report::Fetched(Resolution::Relay(response, Outcome::Streamed)));
        }
        match timeout(deadline.since(Moment::now()), buffer.run()).await.map(|()| buffer.outcome()) {
            Ok(Ok(())) => self.examine(head, buffer.finish().0, storable).await,
            Ok(Err(Stop::TooLarge)) => fill.unstorable(Reason::TooLarge, head.parts, buffer.hand_over()),
            Ok(Err(Stop::BuffersFull)) => {
                fill.unstorable(Reason::BuffersFull, head.parts, buffer.hand_over())
            }
            Ok(Err(Stop::Broken(BodyError::Stalled))) => Verdict::Failed(Reason::Timeout.into(), None),
            Ok(Err(Stop::Broken(error))) => Verdict::Failed(Failure::caused(Reason::CutOff, error), None),
            Err(_) => {
                let response = buffer.hand_over().map(|body| Response::from_parts(head.parts, body));
                Verdict::Failed(Reason::Timeout.into(), response)
            }
        }
    }

    /// Judges the whole body. If the cache chooses each client's content coding, it is stored decoded.
    async fn examine(&self, head: Head, mut body: Bytes, storable: Result<Storable, Reason>) -> Verdict {
        let Head { mut parts, requested, revalidated } = head;
        let (fill, rules) = (self.fill, self.fill.request.rules());
        let transformable = storable.as_ref().is_ok_and(|storable| storable.transformable);
        let inspects_body = fill.request.backend.route.inspects_body();
        let mut plain = body.clone();
        if let Some(coding) =
            Coding::of(&parts.headers).filter(|_| !body.is_empty() && (transformable || inspects_body))
        {
            let limit = rules.max_body;
            plain = match offload(limit, move || coding.decompress(&plain, limit)).await {
                Some(Ok(plain)) if plain.len() <= limit => plain.into(),
                Some(Ok(_)) => return fill.unstorable(Reason::TooLarge, parts, Some(Body::Whole(body))),
                _ => return Verdict::Failed(Reason::CutOff.into(), None),
            };
            if transformable {
                body = plain.clone();
                describe_decoded(&mut parts.headers);
            }
        }
        let (request, status) = (fill.request.clone(), parts.status);
        let length = if inspects_body { plain.len() } else { 0 };
        let tags = offload(length, move || request.examine_body(status, &plain))
            .await
            .unwrap_or(Err(Reason::ErrorIf));
        let tags = tags.and_then(|mut tags| Ok(tags.add_from(&parts.headers).map(|()| tags)?));
        match (storable, tags) {
            (_, Err(Reason::ErrorIf)) => {
                let failure = Failure::answered(Reason::ErrorIf, status, None);
                Verdict::Failed(failure, Some(Response::from_parts(parts, Body::Whole(body))))
            }
            (Ok(mut storable), Ok(tags)) => {
                // A body that stays in the origin's coding is only for clients that accept it.
                if parts.headers.contains_key(header::CONTENT_ENCODING) {
                    storable.vary = storable.vary.with(header::ACCEPT_ENCODING);
                }
                let Parts { status, headers, .. } = parts;
                let draft = Draft {
                    storable,
                    status,
                    headers,
                    body,
                    tags,
                    cost: requested.elapsed(),
                    received: SystemTime::now(),
                };
                Verdict::Storable { draft: Box::new(draft), revalidated }
            }
            (Err(reason), _) | (_, Err(reason)) => fill.unstorable(reason, parts, Some(Body::Whole(body))),
        }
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
