//! The engine's HTTP side: sorts requests into memory hits, lookups, passes and writes.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::Either;
use http::request::Parts;
use http::{HeaderMap, Method, Request, StatusCode};
use http_body::Body as _;

use super::backend::Backend;
use super::buffer::{BodyBuffer, Stop};
use super::context::Context;
use super::engine::Engine;
use super::event::{Found, Resolution};
use super::hold_back::BodyLimits;
use super::request::{CacheRequest, Intent};
use super::respond::{Answer, Representation};
use super::write::Write;
use crate::cache::budget::SMALL;
use crate::clock::Moment;
use crate::http::body::{Body, BodyError};
use crate::http::coding::Coding;
use crate::policy::graphql::{Operation, Reading};
use crate::policy::key::headers::KeyedHeaders;
use crate::policy::key::reuse::mismatch;
use crate::policy::key::vary::Vary;
use crate::policy::key::{self, KeyParts};
use crate::policy::outcome::{Outcome, Reason, Tier};
use crate::policy::record::entry::{Entry, NoteKind, Record};
use crate::policy::rules::Rules;
use crate::route::{RequestValues, Routes};
use crate::tasks::{Workers, offload_for};

impl Engine {
    /// Answers a request that has no body from memory, if that takes no waiting.
    /// A hit empties the request's headers, because their map is reused for the response.
    pub(crate) fn hit(&self, backend: &Backend, head: &mut Parts, context: &Context) -> Option<Answer> {
        if !matches!(head.method, Method::GET | Method::HEAD)
            || backend.bypass(head, context, false).is_some()
        {
            return None;
        }
        self.hit_with_body(backend, head, context, &[], context.began)
    }

    fn hit_with_body(
        &self,
        backend: &Backend,
        head: &mut Parts,
        context: &Context,
        body: &[u8],
        now: Moment,
    ) -> Option<Answer> {
        // Only a full lookup checks whether the entry varies by an unknown header, and verifies a hit.
        if !context.key.unknown_headers.is_empty() || context.verifies_hit {
            return None;
        }
        let rules = &backend.route.rules;
        let mut key = key::of_request(backend.route.fingerprint, rules, head, &context.key, body);
        let entry = self.fresh_in_memory(&mut key, &context.key.headers, head, rules, now)?;
        let representation = Representation::of(head, &entry);
        if representation.coding.is_some_and(|coding| entry.lacks_form(coding)) {
            return None;
        }
        // hyper reuses a response's map for the next request, so this way a hit allocates none.
        let mut headers = std::mem::take(&mut head.headers);
        headers.clear();
        Some(Answer::from_entry(
            &entry,
            &representation,
            Outcome::Hit(Tier::Memory),
            rules,
            self.purges(),
            now,
            headers,
        ))
    }

    /// The fresh entry that memory holds for a request, if it does. This is the first step of a
    /// lookup on its own, without the allocations that the later steps need.
    pub(crate) fn fresh_in_memory(
        &self,
        key: &mut KeyParts,
        keyed: &KeyedHeaders,
        head: &Parts,
        rules: &Rules,
        now: Moment,
    ) -> Option<Arc<Entry>> {
        if !self.fleet.purges.is_current(now) {
            return None;
        }
        let fresh = |record, selected_by: Option<&Vary>| match record {
            Record::Entry(entry)
                if entry.is_fresh(rules, self.purges(), now)
                    && mismatch(&entry, selected_by, head, rules).is_none() =>
            {
                Some(entry)
            }
            _ => None,
        };
        let before_vary = key.as_bytes().len();
        keyed.select(key, &[], &head.headers);
        let record = self.memory.get(key.as_bytes())?;
        if let Record::Note(note) = &record
            && let NoteKind::Varies(vary) = &note.kind
            && record.is_usable(rules, self.purges(), now)
        {
            key.truncate(before_vary);
            vary.select(key, &head.headers);
            keyed.select(key, &vary.0, &head.headers);
            return fresh(self.memory.get(key.as_bytes())?, Some(vary));
        }
        fresh(record, None)
    }

    /// Whether a client would keep a large body from Redis in memory, with the budget already exceeded.
    fn has_no_room_for(&self, Found { entry, outcome, key, .. }: &Found) -> bool {
        matches!(
            outcome,
            Outcome::Hit(Tier::Redis) | Outcome::Stale(Tier::Redis) | Outcome::Waited(Tier::Redis)
        ) && entry.body.len() > SMALL
            && self.buffers.excess() > 0
            && self.memory.get(key).is_none()
    }

    /// Answers any request. `routes` say what a write purges.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        backend: &Arc<Backend>,
        routes: &Arc<Routes>,
        request: Request<Body>,
        context: &Context,
    ) -> Answer {
        let (mut head, body) = request.into_parts();
        let bypass = backend.bypass(&mut head, context, !body.is_end_stream());
        // A GraphQL mutation purges whoever sends it, so even an uncached body has to be parsed.
        // On a route with nothing to purge, its response may still name something.
        let may_mutate = context.routes(&backend.route).any(|route| {
            route.rules.takes_as_graphql(&head.method)
                && (head.method == Method::POST || route.purges_on_writes(&head.method))
        });
        let names_tags = !body.is_end_stream()
            && context.routes(&backend.route).any(|route| route.request_paths(&head.method).next().is_some());
        let needs_body = may_mutate || names_tags || backend.route.rules.resolves_hashes(&head.method);
        let handler = Handler { engine: self, backend, routes, context };
        let credential = backend.route.rules.credential_tag(&head.headers);
        let answer = match bypass {
            Some(reason) if !needs_body => handler.relay(head, body, reason, Operation::Other).await,
            _ => Box::pin(handler.read(head, body, bypass)).await,
        };
        let is_refused =
            answer.response.status() == StatusCode::UNAUTHORIZED && !answer.outcome.spared_the_origin();
        if let Some(tag) = credential.filter(|_| is_refused) {
            Box::pin(self.end_credential(tag, context.key.claims.is_some())).await;
        }
        answer
    }
}

/// What the handling of one request works with.
#[derive(Clone, Copy)]
struct Handler<'a> {
    engine: &'a Arc<Engine>,
    backend: &'a Arc<Backend>,
    routes: &'a Arc<Routes>,
    context: &'a Context,
}

impl Handler<'_> {
    /// Sends an uncached request on: as a write if any interpretation of its path makes it one, or else as a pass.
    fn relay(
        self,
        head: Parts,
        body: Body,
        reason: Reason,
        operation: Operation,
    ) -> impl Future<Output = Answer> {
        let Self { engine, backend, routes, context } = self;
        if context.routes(&backend.route).any(|route| {
            operation.changes_origin(&head.method, &route.rules)
                || route.ends_session(&head.method, operation)
        }) {
            let write = Write::new(engine, backend, routes, &head, context, operation);
            Either::Left(write.send(Request::from_parts(head, body), context.clone(), reason))
        } else {
            Either::Right(backend.pass(Request::from_parts(head, body), context, reason))
        }
    }

    fn is_graphql(self, method: &Method) -> bool {
        self.context.routes(&self.backend.route).any(|route| route.rules.takes_as_graphql(method))
    }

    /// Buffers the request's body, which the key, tags and GraphQL need, and then answers it.
    async fn read(self, mut head: Parts, body: Body, mut bypass: Option<Reason>) -> Answer {
        let Self { engine, backend, .. } = self;
        let mut bytes = Bytes::new();
        if !body.is_end_stream() {
            let share = engine.buffers.for_uploads_of(self.context.client);
            let mut buffer = BodyBuffer::for_upload(body, backend.route.rules.max_body, &share);
            buffer.run().await;
            if let Err(stop) = buffer.outcome() {
                let reason = match stop {
                    Stop::TooLarge => Reason::RequestTooLarge,
                    Stop::BuffersFull => Reason::BuffersFull,
                    Stop::Broken(BodyError::Stalled) => return Answer::failed(&Reason::SlowRequest.into()),
                    Stop::Broken(BodyError::CutOff(_)) => return Answer::failed(&Reason::BadRequest.into()),
                };
                // An operation that cannot be read may be a mutation.
                let operation =
                    if self.is_graphql(&head.method) { Operation::Mutation } else { Operation::Other };
                let body = buffer.hand_over().unwrap_or(Body::empty());
                return self.relay(head, body, bypass.unwrap_or(reason), operation).await;
            }
            bytes = buffer.finish();
            // Stored without its tags, an entry would outlive the writes that are meant to purge it.
            if !self.select_request_values(&mut head, &bytes).await {
                bypass.get_or_insert(Reason::NotJson);
            }
        }
        if backend.route.rules.resolves_hashes(&head.method) {
            let next = |head, bytes| self.answer_buffered(head, bytes, bypass);
            return Box::pin(engine.persisted.answer(
                BodyLimits::of(&engine.buffers, backend, self.context),
                head,
                bytes,
                next,
            ))
            .await;
        }
        self.answer_buffered(head, bytes, bypass).await
    }

    /// Finds the values of the `{request.$…}` placeholders. False if there are some and the body is not JSON.
    async fn select_request_values(self, head: &mut Parts, body: &Bytes) -> bool {
        let paths =
            self.context.routes(&self.backend.route).flat_map(|route| route.request_paths(&head.method));
        let paths: Vec<_> = paths.map(|(text, path)| (text.to_owned(), path.clone())).collect();
        if paths.is_empty() {
            return true;
        }
        let (body, coding, limit) =
            (body.clone(), Coding::of(&head.headers), self.backend.route.rules.max_body);
        let budget = self.engine.buffers.clone();
        let values =
            offload_for(self.context.client, if coding.is_some() { limit } else { body.len() }, move || {
                match coding {
                    None => RequestValues::select(&paths, &body, &mut budget.charge_for_trees()),
                    Some(coding) => RequestValues::select(
                        &paths,
                        &coding.decompress(&body, limit).ok()?,
                        &mut budget.charge_for_trees(),
                    ),
                }
            });
        values.await.flatten().map(|values| head.extensions.insert(values)).is_some()
    }

    /// Looks the request up, unless there is a `bypass` or it is a GraphQL operation other than a query.
    async fn answer_buffered(self, mut head: Parts, bytes: Bytes, bypass: Option<Reason>) -> Answer {
        let Self { engine, backend, context, .. } = self;
        if self.is_graphql(&head.method) {
            // Only a query has an entry, so a hit needs no parsing.
            if bypass.is_none()
                && let Some(answer) = engine.hit_with_body(backend, &mut head, context, &bytes, Moment::now())
            {
                return answer;
            }
            let (request, text) = (head.clone(), bytes.clone());
            let Reading { operation, names } = Workers::Requests
                .run_if_long(context.client, text.len(), move || Reading::of(&request, &text))
                .await
                .unwrap_or(Reading::UNREADABLE);
            if let Some(names) = names {
                head.extensions.insert(names);
            }
            if operation != Operation::Query || bypass.is_some() {
                return self
                    .relay(head, Body::once(bytes), bypass.unwrap_or(Reason::NotAQuery), operation)
                    .await;
            }
        }
        if let Some(reason) = bypass {
            return self.relay(head, Body::once(bytes), reason, Operation::Other).await;
        }
        self.look_up(CacheRequest::new(backend.clone(), Intent::Read, head, bytes, context.clone())).await
    }

    async fn look_up(self, request: CacheRequest) -> Answer {
        let request = Arc::new(request);
        match self.engine.resolve(&request).await {
            Resolution::Entry(found) if self.engine.has_no_room_for(&found) => {
                self.pass(&request, Reason::BuffersFull).await
            }
            Resolution::Entry(found) => {
                if self.context.verifies_hit && matches!(found.outcome, Outcome::Hit(_)) {
                    self.engine.verify(&request, &found);
                }
                self.serve_entry(&request, found).await
            }
            Resolution::ReadAlong(head, body) => {
                let (representation, outcome) =
                    (Representation::of(&request.head, &head), Outcome::Waited(Tier::Memory));
                let answer = Answer::from_entry(
                    &head,
                    &representation,
                    outcome,
                    request.rules(),
                    self.engine.purges(),
                    Moment::now(),
                    HeaderMap::new(),
                );
                Answer { response: answer.response.map(|_| body), ..answer }
            }
            Resolution::Relay(response, outcome) => Answer::relayed(response, outcome),
            Resolution::Pass(reason) => self.pass(&request, reason).await,
            Resolution::Failed(failure) => Answer::failed(&failure),
        }
    }

    fn pass(self, request: &CacheRequest, reason: Reason) -> impl Future<Output = Answer> {
        let unchanged = Request::from_parts(request.head.clone(), Body::Whole(request.body.clone()));
        Box::pin(self.backend.pass(unchanged, self.context, reason))
    }

    async fn serve_entry(
        self,
        request: &CacheRequest,
        Found { entry, outcome, key, withheld }: Found,
    ) -> Answer {
        let representation = Representation::of(&request.head, &entry);
        // The first request that wants a coding makes it. Until that is done, others get the uncompressed body.
        if let Some(coding) = representation.coding.filter(|&coding| entry.lacks_form(coding)) {
            let (engine, grown) = (self.engine.clone(), entry.clone());
            self.engine
                .compressor
                .compress(&entry, coding, move || engine.memory.reweigh(&key, &grown))
                .await;
        }
        let headers = withheld.map(|withheld| *withheld).unwrap_or_default();
        Answer::from_entry(
            &entry,
            &representation,
            outcome,
            request.rules(),
            self.engine.purges(),
            Moment::now(),
            headers,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::size_of_future;

    #[test]
    fn the_future_of_a_lookup_stays_small() {
        let size = size_of_future(|(handler, head, body)| Handler::read(handler, head, body, None));
        assert!(size <= 3700, "{size}");
    }
}
