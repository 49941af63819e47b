//! The engine's HTTP face: sorts requests into hits, lookups, passes and writes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::future::Either;
use http::request::Parts;
use http::{HeaderMap, Method, Request, Response, header};
use http_body::Body as _;

use super::ask::{CacheRequest, Intent, Resolved, Served};
use super::buffer::{BodyBuffer, Stop};
use super::landing::Widened;
use super::respond::{Answer, Representation};
use super::write::Write;
use super::{Backend, Engine};
use crate::body::{Body, BodyError};
use crate::clock::Moment;
use crate::origin::Turn;
use crate::policy::graphql::{self, Operation};
use crate::policy::key;
use crate::policy::outcome::{Outcome, Reason, Tier};
use crate::route::{Interpretation, Routes};
use crate::tasks::offload;

impl Backend {
    /// Sends a request to the origin as it is, because of `reason`.
    pub(crate) async fn pass(&self, request: Request<Body>, reason: Reason) -> Answer {
        match self.call(request, Turn::Queue).await {
            Ok(answered) => Answer::relayed(answered.response, Outcome::Uncached(reason)),
            Err(failure) => Answer::failed(&failure),
        }
    }

    /// The last step for every request.
    pub(crate) fn conclude(&self, answer: Answer, method: &Method, began: Moment) -> Response<Body> {
        self.metrics.answered(answer.outcome, began.elapsed(), answer.cost);
        answer.for_method(method).response
    }
}

impl Engine {
    /// Answers a request that has no body from memory, if that takes no waiting. A hit takes its headers.
    pub(crate) fn hit(&self, source: &Backend, request: &mut Parts, now: Moment) -> Option<Answer> {
        let rules = &source.route.rules;
        if !matches!(request.method, Method::GET | Method::HEAD) || rules.bypass(request, false).is_some() {
            return None;
        }
        self.recalled(source, request, &[], now)
    }

    fn recalled(&self, source: &Backend, request: &mut Parts, body: &[u8], now: Moment) -> Option<Answer> {
        let rules = &source.route.rules;
        let mut key = key::of_request(source.route.fingerprint, rules, request, body);
        let entry = self.fresh(&mut key, &request.headers, rules, now)?;
        let representation = Representation::of(request, &entry);
        if representation.coding.is_some_and(|coding| entry.awaits(coding).is_some()) {
            return None;
        }
        // The request's map has room enough, and hyper keeps the response's for the next request.
        let mut headers = std::mem::take(&mut request.headers);
        headers.clear();
        Some(Answer::from_entry(&entry, &representation, Outcome::Hit(Tier::Memory), rules, now, headers))
    }

    /// Answers any request. `routes` say what a write makes stale.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        source: &Arc<Backend>,
        routes: &Arc<Routes>,
        mut head: Parts,
        body: Body,
    ) -> Answer {
        let bypass = source.route.rules.bypass(&mut head, !body.is_end_stream());
        // A mutation fires `invalidates` whoever sends it.
        let may_mutate = Interpretation::routes_of(&source.route, &head)
            .any(|route| route.rules.takes_as_graphql(&head.method) && !route.invalidates.is_empty());
        match bypass {
            Some(reason) if !may_mutate => {
                self.relay(source, routes, head, body, reason, Operation::Other).await
            }
            _ => Box::pin(self.read(source, routes, head, body, bypass)).await,
        }
    }

    /// Sends an uncached request on, as a write if it is one to the route of any of its readings.
    fn relay<'a>(
        self: &Arc<Self>,
        source: &'a Arc<Backend>,
        routes: &Arc<Routes>,
        head: Parts,
        body: Body,
        reason: Reason,
        operation: Operation,
    ) -> impl Future<Output = Answer> + use<'a> {
        if Interpretation::routes_of(&source.route, &head)
            .any(|route| route.rules.changes(&head.method, operation))
        {
            let write = Write::new(self, source, routes, &head, operation);
            Either::Left(write.send(Request::from_parts(head, body), reason))
        } else {
            Either::Right(source.pass(Request::from_parts(head, body), reason))
        }
    }

    async fn read(
        self: &Arc<Self>,
        source: &Arc<Backend>,
        routes: &Arc<Routes>,
        mut head: Parts,
        body: Body,
        bypass: Option<Reason>,
    ) -> Answer {
        let rules = &source.route.rules;
        let is_graphql = Interpretation::routes_of(&source.route, &head)
            .any(|route| route.rules.takes_as_graphql(&head.method));
        let unkeyed = |head, body, reason, operation| {
            self.relay(source, routes, head, body, bypass.unwrap_or(reason), operation)
        };
        let mut bytes = Bytes::new();
        let _claim;
        if !body.is_end_stream() {
            let mut gather = BodyBuffer::new(body, rules.max_body, &self.buffers);
            gather.run().await;
            let reason = match gather.outcome() {
                Ok(()) => None,
                Err(Stop::TooLarge) => Some(Reason::RequestTooLarge),
                Err(Stop::BuffersFull) => Some(Reason::BuffersFull),
                Err(Stop::Broken(BodyError::Stalled)) => return Answer::failed(&Reason::SlowRequest.into()),
                Err(Stop::Broken(BodyError::CutOff(_))) => return Answer::failed(&Reason::BadRequest.into()),
            };
            if let Some(reason) = reason {
                let operation = if is_graphql { Operation::Mutation } else { Operation::Other };
                return unkeyed(head, gather.hand_over().unwrap_or(Body::empty()), reason, operation).await;
            }
            (bytes, _claim) = gather.finish();
        }
        if is_graphql {
            // Only a query has an entry, so a hit needs no parsing.
            if bypass.is_none()
                && let Some(answer) = self.recalled(source, &mut head, &bytes, Moment::now())
            {
                return answer;
            }
            let (request, text) = (head.clone(), bytes.clone());
            let operation = offload(text.len(), move || graphql::operation(&request, &text))
                .await
                .unwrap_or(Operation::Mutation);
            if operation != Operation::Query || bypass.is_some() {
                return unkeyed(head, Body::once(bytes), Reason::NotAQuery, operation).await;
            }
        }
        let ask = Arc::new(CacheRequest::of_request(source.clone(), Intent::Read, head, bytes));
        match self.resolve(&ask).await {
            Resolved::Entry(served) => self.serve(&ask, served).await,
            // The fill asked for all of it, and the client wants only a part of something huge.
            Resolved::Relay(whole, Outcome::Uncached(reason @ Reason::TooLarge))
                if ask.head.headers.contains_key(header::RANGE)
                    && whole.extensions().get::<Widened>().is_some() =>
            {
                drop(whole);
                source
                    .pass(Request::from_parts(ask.head.clone(), Body::Whole(ask.body.clone())), reason)
                    .await
            }
            Resolved::Relay(response, outcome) => Answer::relayed(response, outcome),
            Resolved::Failed(failure) => Answer::failed(&failure),
        }
    }

    async fn serve(
        self: &Arc<Self>,
        ask: &CacheRequest,
        Served { entry, outcome, key, withheld }: Served,
    ) -> Answer {
        let representation = Representation::of(&ask.head, &entry);
        // The first to want a coding makes it. Until it is ready, others get the plain bytes.
        if let Some(coding) = representation.coding
            && entry.awaits(coding).is_some_and(|started| !started.swap(true, Ordering::Relaxed))
        {
            let (engine, entry) = (self.clone(), entry.clone());
            offload(entry.body.len(), move || {
                entry.compress(coding);
                engine.memory.reweigh(&key, &entry);
            })
            .await;
        }
        let headers =
            withheld.map_or_else(|| HeaderMap::with_capacity(entry.headers.len() + 4), |withheld| *withheld);
        Answer::from_entry(&entry, &representation, outcome, ask.rules(), Moment::now(), headers)
    }
}
