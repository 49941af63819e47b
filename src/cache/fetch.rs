//! A fill's call to the origin, and the verdict on its answer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use tokio::time::timeout;

use super::ask::{Intent, Resolved};
use super::buffer::{BodyBuffer, Stop};
use super::fill::Fill;
use crate::body::{Body, BodyError};
use crate::clock::Moment;
use crate::origin::Turn;
use crate::policy::coding::{Coding, DIGESTS, is_compressible};
use crate::policy::conditional::{CLIENT_ONLY, add_validators, is_partial, revalidated, weakened};
use crate::policy::entry::{Draft, Entry, vary_by_encoding};
use crate::policy::freshness::Arrival;
use crate::policy::mirror::PurgeStatus;
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::policy::storable::{Exchange, Terms};
use crate::policy::vary::Vary;
use crate::tasks::offload;

/// A body that is whole this soon is answered from its entry, compressed, and not streamed.
const GRACE: Duration = Duration::from_millis(5);

/// Each response is the origin's, for the client that fetched, unless that is being served already.
pub(super) enum Fetched {
    Storable {
        draft: Box<Draft>,
        revalidated: bool,
    },
    Unstorable(Reason, StatusCode, Option<Response<Body>>),
    /// The answer to one client's own HEAD, range or condition, which says nothing about the key.
    Partial(Reason, Response<Body>),
    Failed(Failure, Option<Response<Body>>),
}

/// An answer whose head has arrived.
struct Arrived {
    status: StatusCode,
    headers: HeaderMap,
    began: Moment,
    revalidated: bool,
}

impl Arrived {
    fn with(self, body: Body) -> Response<Body> {
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }

    fn unstorable(self, reason: Reason, body: Option<Body>) -> Fetched {
        Fetched::Unstorable(reason, self.status, body.map(|body| self.with(body)))
    }
}

impl Fill {
    pub(super) async fn fetch(&mut self) -> Fetched {
        let purges = self.engine.redis.purges();
        let lends_validators = |entry: &Arc<Entry>| {
            !self.ask.intent.replaces() && entry.metadata.purge_status(purges) != PurgeStatus::Purged
        };
        let stale = self.stale.clone().map(|stale| stale.entry).filter(lends_validators);
        let mut called = self.call(stale.as_deref()).await;
        if let (Ok((arrived, body)), Some(stale)) = (&mut called, stale)
            && arrived.status == StatusCode::NOT_MODIFIED
        {
            match revalidated(&stale, std::mem::take(&mut arrived.headers)) {
                Some(headers) => {
                    *arrived = Arrived { status: stale.status, headers, revalidated: true, ..*arrived };
                    *body = Body::Whole(stale.body.clone());
                }
                None => called = self.call(None).await,
            }
        }
        match called {
            Ok((arrived, body)) => self.judge(arrived, body).await,
            Err(failure) => Fetched::Failed(failure, None),
        }
    }

    /// Why the request goes to the origin as the client sent it, if it does.
    pub(super) fn as_sent(&self) -> Option<Reason> {
        self.alone.filter(|_| self.stale.is_none() && self.ask.intent == Intent::Read)
    }

    async fn call(&self, stale: Option<&Entry>) -> Result<(Arrived, Body), Failure> {
        let mut head = self.ask.head.clone();
        if self.as_sent().is_none() {
            if head.method == Method::HEAD {
                head.method = Method::GET;
            }
            for name in CLIENT_ONLY {
                head.headers.remove(name);
            }
            if self.ask.rules().compress {
                head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            }
        }
        // On a POST, `If-None-Match` is a precondition and not a question.
        if let Some(stale) = stale.filter(|_| head.method == Method::GET) {
            add_validators(&mut head.headers, stale);
        }
        let has_fallback = self.stale_fallback(Some(Reason::Overloaded)).is_some();
        let turn = if has_fallback { Turn::FailFast } else { Turn::Queue };
        let began = Moment::now();
        let request = Request::from_parts(head, Body::Whole(self.ask.body.clone()));
        let (head, body) = self.ask.source.call(request, turn).await?.response.into_parts();
        Ok((Arrived { status: head.status, headers: head.headers, began, revalidated: false }, body))
    }

    async fn judge(&mut self, arrived: Arrived, body: Body) -> Fetched {
        let (ask, rules) = (&self.ask, self.ask.rules());
        if let Some(reason) = self.as_sent()
            && (ask.head.method == Method::HEAD || matches!(arrived.status.as_u16(), 206 | 304 | 412 | 416))
        {
            return Fetched::Partial(reason, arrived.with(body));
        }
        let arrival =
            Arrival { wall: SystemTime::now(), delay: arrived.began.elapsed(), random: rand::random() };
        let exchange = Exchange {
            request: &ask.head.headers,
            status: arrived.status,
            response: &arrived.headers,
            arrival,
        };
        let terms = exchange.terms(rules);
        // RFC 9111 lets an origin give an error a lifetime.
        let is_stored = |failure: &Failure| {
            terms.is_ok()
                && failure.reason == Reason::OriginError
                && self.stale_fallback(Some(failure.reason)).is_none()
        };
        if let Some(failure) = exchange.failure(rules).filter(|failure| !is_stored(failure)) {
            return Fetched::Failed(failure, Some(arrived.with(body)));
        }
        match terms {
            // An error dressed as 200 must not remove the stale copy, whatever its headers say.
            Err(reason) if reason == Reason::EventStream || !rules.inspects_body() => {
                arrived.unstorable(reason, Some(body))
            }
            terms => self.receive(arrived, body, terms).await,
        }
    }

    async fn receive(&mut self, arrived: Arrived, body: Body, terms: Result<Terms, Reason>) -> Fetched {
        let mut gather = BodyBuffer::new(body, self.ask.rules().max_body, &self.engine.buffers);
        let patience = self.ask.source.origin.timeout();
        let deadline = (arrived.began + patience).max(Moment::now()) + patience;
        if let Some(terms) = terms.as_ref().ok().filter(|_| self.may_stream(&arrived.headers))
            && timeout(GRACE, gather.run()).await.is_err()
        {
            let mut response = Arrived { headers: arrived.headers.clone(), ..arrived }.with(gather.tap());
            if terms.transformable && is_compressible(response.headers(), usize::MAX) {
                vary_by_encoding(response.headers_mut());
            }
            self.answer(Some(Resolved::Relay(response, Outcome::Streamed)));
        }
        match timeout(deadline.since(Moment::now()), gather.run()).await.map(|()| gather.outcome()) {
            Ok(Ok(())) => self.examine(arrived, gather.finish().0, terms).await,
            Ok(Err(Stop::TooLarge)) => arrived.unstorable(Reason::TooLarge, gather.hand_over()),
            Ok(Err(Stop::BuffersFull)) => arrived.unstorable(Reason::BuffersFull, gather.hand_over()),
            Ok(Err(Stop::Broken(BodyError::Stalled))) => Fetched::Failed(Reason::Timeout.into(), None),
            Ok(Err(Stop::Broken(error))) => Fetched::Failed(Failure::caused(Reason::CutOff, error), None),
            Err(_) => {
                Fetched::Failed(Reason::Timeout.into(), gather.hand_over().map(|body| arrived.with(body)))
            }
        }
    }

    /// Whether the fetching client can have the origin's bytes as they are, before they are all here.
    fn may_stream(&self, response: &HeaderMap) -> bool {
        let request = &self.ask.head;
        self.stale.is_none()
            && self.ask.intent == Intent::Read
            && !self.ask.rules().inspects_body()
            && request.method != Method::HEAD
            && !is_partial(&request.headers)
            && !(self.ask.rules().compress && response.contains_key(header::CONTENT_ENCODING))
    }

    /// Judges the whole body, and undoes a coding that is ours to choose.
    async fn examine(&self, mut arrived: Arrived, mut body: Bytes, terms: Result<Terms, Reason>) -> Fetched {
        let rules = self.ask.rules();
        let transformable = terms.as_ref().is_ok_and(|terms| terms.transformable);
        let mut plain = body.clone();
        if let Some(coding) = Coding::of(&arrived.headers)
            .filter(|_| !body.is_empty() && (transformable || rules.inspects_body()))
        {
            let limit = rules.max_body;
            plain = match offload(limit, move || coding.decompress(&plain, limit)).await {
                Some(Ok(plain)) if plain.len() <= limit => plain.into(),
                Some(Ok(_)) => return arrived.unstorable(Reason::TooLarge, Some(Body::Whole(body))),
                _ => return Fetched::Failed(Reason::CutOff.into(), None),
            };
            if transformable {
                body = plain.clone();
                describe_decoded(&mut arrived.headers);
            }
        }
        if rules.inspects_body() {
            let ask = self.ask.clone();
            if offload(plain.len(), move || ask.rules().is_error_body(&plain)).await != Some(false) {
                let failure = Failure::answered(Reason::ErrorIf, arrived.status, None);
                return Fetched::Failed(failure, Some(arrived.with(Body::Whole(body))));
            }
        }
        let terms = terms.and_then(|mut terms| {
            if arrived.headers.contains_key(header::CONTENT_ENCODING) {
                terms.vary = Vary::of(&arrived.headers, false)?;
            }
            Ok(terms)
        });
        match terms {
            Ok(terms) => {
                let Arrived { status, headers, began, revalidated } = arrived;
                Fetched::Storable {
                    draft: Box::new(Draft { terms, status, headers, body, cost: began.elapsed() }),
                    revalidated,
                }
            }
            Err(reason) => arrived.unstorable(reason, Some(Body::Whole(body))),
        }
    }
}

fn describe_decoded(headers: &mut HeaderMap) {
    for name in ["content-encoding", "content-length"].into_iter().chain(DIGESTS) {
        headers.remove(name);
    }
    if let Some(tag) = headers.get(header::ETAG).and_then(weakened) {
        headers.insert(header::ETAG, tag);
    }
}
