//! Turns a shadowed request into an observation, as its answer is relayed and without delaying that.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::SystemTime;

use http::Method;
use http::request::Parts;
use http_body::{Body as _, SizeHint};

use crate::cache::budget::{self, Reservation};
use crate::cache::{Answer, Context, Engine};
use crate::clock::Moment;
use crate::http::body::{Body, BodyError, Polled};
use crate::http::coding::Coding;
use crate::http::path::path_of;
use crate::policy::comparison::Content;
use crate::policy::conditional::answers_range_or_condition;
use crate::policy::exchange::{Arrival, Exchange};
use crate::policy::key::vary::Vary;
use crate::policy::outcome::Reason;
use crate::policy::rules::Rules;
use crate::policy::storable::Storable;
use crate::route::Route;
use crate::tasks::offload;
use crate::telemetry::evidence::{
    Field, Observation, ObservedResponse, Recorder, Requester, hash, header_fields,
};

/// A body up to this size is held, to be decoded and split into fields. A larger one is only hashed.
const LARGEST_HELD: usize = 1 << 20;
/// Held bodies leave this much of the budget to responses that are being stored.
const LEFT_FOR_FILLS: usize = budget::LIMIT / 2;
const LONGEST_PATH: usize = 512;

/// A shadowed request to a path that is in the sample, waiting for its answer.
pub(super) struct Watch {
    recorder: Arc<Recorder>,
    route: Arc<Route>,
    head: Parts,
    writes: u32,
}

impl Watch {
    pub(super) fn begin(recorder: &Arc<Recorder>, route: &Arc<Route>, head: &Parts) -> Option<Box<Self>> {
        let is_of_interest = head.method == Method::GET || route.rules.writes(&head.method);
        if !route.rules.shadow || !is_of_interest || head.uri.path().len() > LONGEST_PATH {
            return None;
        }
        let writes = recorder.writes_to(&path_of(head))?;
        let mut head = head.clone();
        route.rules.drop_ignored_cookies(&mut head.headers);
        Some(Box::new(Self { recorder: recorder.clone(), route: route.clone(), head, writes }))
    }

    /// Has the answer recorded once its client has read all of it.
    pub(super) fn observe(self, answer: &mut Answer, context: &Context, engine: &Arc<Engine>) {
        let status = answer.response.status();
        if self.head.method != Method::GET {
            if status.as_u16() < 400 {
                self.recorder.count_write(&path_of(&self.head));
            }
            return;
        }
        // An answer to a range or a condition, like a failure, does not show what the resource is now.
        let is_partial = answers_range_or_condition(status);
        if is_partial || answer.is_own_error || self.route.rules.failure_by_status(status).is_some() {
            return;
        }
        let copy = BodyCopy {
            observation: self.observation(answer, context),
            path: path_of(&self.head).into(),
            coding: Coding::of(answer.response.headers()),
            held: Some((Vec::new(), Vec::new())),
            hasher: blake3::Hasher::new(),
            recorder: self.recorder,
            engine: engine.clone(),
        };
        let body = answer.response.body_mut();
        if body.is_end_stream() {
            copy.finish();
        } else {
            *body = Body::stream(Watched { body: std::mem::replace(body, Body::empty()), copy: Some(copy) });
        }
    }

    /// Everything but the body.
    fn observation(&self, answer: &Answer, context: &Context) -> Observation {
        let (rules, now) = (&self.route.rules, Moment::now());
        let (status, cost) = (answer.response.status(), now.since(context.began));
        let arrival = Arrival { now, wall: SystemTime::now(), delay: cost, random: 0.0 };
        let exchange = Exchange { request: &self.head, status, response: answer.response.headers(), arrival };
        let storable = Storable::of(&exchange, rules, None, &Vary::default());
        let vary = storable.as_ref().map(|storable| storable.vary.clone()).unwrap_or_default();
        let credentials: Vec<_> = rules.credentials_in(&self.head.headers).collect();
        // Without `[session]` a JWT's claims are taken on trust. They can only lead to a comment in the advice.
        let claims = match &context.key.claims {
            Some(claims) => Some(Field::of_claims(&claims.values)),
            None => {
                rules.unverified_claims(&self.head.headers).next().map(|claims| Field::of_claims(&claims))
            }
        };
        Observation {
            at: context.began,
            cost,
            route: self.route.clone(),
            parameters: Field::of_query(self.head.uri.query()),
            headers: header_fields(&context.key.headers, &vary.0, &self.head.headers),
            variant: variant(&self.head, rules, &vary),
            requester: (!credentials.is_empty() || claims.is_some()).then(|| Requester {
                credentials: hash((credentials, &claims)),
                claims: claims.unwrap_or_default(),
            }),
            writes: self.writes,
            reply: ObservedResponse { status, digest: 0, fields: Box::default(), without_timings: None },
            unstorable: storable.err(),
        }
    }
}

/// A hash of the headers and cookies that would pick the request's entry, other than its credentials.
fn variant(head: &Parts, rules: &Rules, vary: &Vary) -> u64 {
    let names =
        vary.0.iter().chain(&rules.key.headers).filter(|name| !rules.credential_headers.contains(name));
    let lines: Vec<_> =
        names.flat_map(|name| head.headers.get_all(name).iter().map(move |line| (name, line))).collect();
    hash((lines, rules.keyed_cookies(&head.headers).collect::<Vec<_>>()))
}

/// What is kept of a body as it passes.
struct BodyCopy {
    observation: Observation,
    path: String,
    coding: Option<Coding>,
    /// The bytes so far and their reservations in the budget, or `None` if they were too many.
    held: Option<(Vec<u8>, Vec<Reservation>)>,
    hasher: blake3::Hasher,
    recorder: Arc<Recorder>,
    engine: Arc<Engine>,
}

impl BodyCopy {
    fn push(&mut self, data: &[u8]) {
        self.hasher.update(data);
        self.held = self.held.take().and_then(|(mut bytes, mut reservations)| {
            let room = bytes.capacity();
            bytes.extend_from_slice(data);
            if bytes.capacity() > room {
                reservations.push(self.engine.buffers.try_reserve(bytes.capacity() - room, LEFT_FOR_FILLS)?);
            }
            (bytes.len() <= LARGEST_HELD).then_some((bytes, reservations))
        });
    }

    fn finish(self) {
        let work = match &self.held {
            Some(_) if self.coding.is_some() => LARGEST_HELD,
            Some((bytes, _)) => bytes.len(),
            None => 0,
        };
        self.engine.clone().tasks.spawn(offload(work, move || self.record()));
    }

    fn record(self) {
        let Self { mut observation, path, coding, held, hasher, recorder, .. } = self;
        let (rules, status) = (&observation.route.rules, observation.reply.status);
        if hasher.count() > rules.max_body as u64 {
            observation.unstorable.get_or_insert(Reason::TooLarge);
        }
        if let Some((bytes, _reservations)) = held {
            let content = Content { status, coding, body: bytes.into() };
            observation.reply =
                ObservedResponse::new(status, &content.decoded(LARGEST_HELD), &rules.volatile);
        } else {
            observation.reply.digest = hash(hasher.finalize());
        }
        recorder.observed(&path, observation);
    }
}

/// A body that is copied as it is read. One that breaks off or is abandoned is not recorded.
struct Watched {
    body: Body,
    copy: Option<BodyCopy>,
}

impl http_body::Body for Watched {
    type Data = bytes::Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Polled {
        let Self { body, copy } = self.get_mut();
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        match (&frame, copy.as_mut()) {
            (Some(Ok(frame)), Some(copy)) => copy.push(frame.data_ref().map_or(&[], |data| data)),
            (Some(Err(_)), _) => *copy = None,
            _ => {}
        }
        // hyper does not poll again once it has the last byte of a known length.
        if let Some(whole) = copy.take_if(|_| frame.is_none() || body.is_end_stream()) {
            whole.finish();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
