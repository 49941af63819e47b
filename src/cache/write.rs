//! A request that may change the origin, and the purges that come before the head and the end of its response.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::backend::Backend;
use super::context::Context;
use super::engine::Engine;
use super::hold_back::BodyLimits;
use super::invalidation::{Invalidation, invalidated_groups, is_refusal};
use super::respond::Answer;
use crate::cache::origin::{OriginResponse, Turn};
use crate::http::body::Body;
use crate::http::fields::{X_FORWARDED_HOST, is_event_stream};
use crate::http::lookahead::Lookahead;
use crate::http::path::{OWN_HOST, base_url, hostname};
use crate::policy::graphql::Operation;
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::policy::write::WriteOutcome;
use crate::purge::marker::{Effect, KeyHash, Marker};
use crate::route::{Creation, Interpretation, Routes};

/// A body that is no longer than this, and ends this soon, counts as having come with its head.
const SHORT_BODY: usize = 256 << 10;
const WITH_HEAD: Duration = Duration::from_millis(20);

/// A write on its way to the origin. If it is dropped before its response has ended, it still purges.
pub(super) struct Write {
    engine: Arc<Engine>,
    backend: Arc<Backend>,
    /// As far as that is known so far.
    outcome: WriteOutcome,
    /// What it is known to purge so far, in the way that its outcome calls for.
    markers: Vec<Marker>,
    /// What it purges whatever its outcome.
    certain: Vec<Marker>,
    /// Purges the lookup of its token, for `invalidates.session`.
    logout: Option<Marker>,
    /// What else it purges, once that has been read from its response.
    invalidation: Option<Invalidation>,
    /// `None` for a GraphQL mutation, whose URL says nothing about what it changes.
    target: Option<Target>,
    /// What it is known so far that Bloom filters have to learn.
    new_ids: Vec<KeyHash>,
}

/// The URL that a write is aimed at, for making sense of the `Location` in its response.
struct Target {
    routes: Arc<Routes>,
    /// Just the request's `Host` and `X-Forwarded-Host`.
    hosts: HeaderMap,
    uri: http::Uri,
    /// False if `invalidates.own_path` leaves the paths in the response to the route's tags.
    purges_locations: bool,
    method: Method,
}

impl Write {
    /// It purges for each interpretation of the path whose route takes it for a write or a mutation.
    pub(super) fn new(
        engine: &Arc<Engine>,
        backend: &Arc<Backend>,
        routes: &Arc<Routes>,
        head: &Parts,
        context: &Context,
        operation: Operation,
    ) -> Self {
        let (mut markers, mut target) = (Vec::new(), None);
        for (route, path) in context.interpretations(&backend.route, head) {
            if route.rules.writes(&head.method) {
                let target = target.get_or_insert_with(|| Target::of(head, routes));
                if route.purges_own_path(&head.method, context.key.claims.as_deref())
                    || context.has_ambiguous_token
                {
                    target.purges_locations = true;
                    markers.extend(target.marker(&path));
                }
            }
        }
        let ends_session =
            context.routes(&backend.route).any(|route| route.ends_session(&head.method, operation));
        let logout = context.session_tag.filter(|_| ends_session).map(Marker::from);
        let invalidation = Invalidation::of(&backend.route, head, context, operation);
        Self {
            engine: engine.clone(),
            backend: backend.clone(),
            outcome: WriteOutcome::Unknown,
            markers,
            certain: Vec::new(),
            logout,
            invalidation,
            target,
            new_ids: if operation == Operation::Mutation { routes.unnamed_ids() } else { Vec::new() },
        }
    }

    /// Runs as a task of its own, so that a client that hangs up does not skip the purge.
    /// If the client does so before the write has been sent, it is not sent.
    pub(super) async fn send(self, request: Request<Body>, context: Context, reason: Reason) -> Answer {
        let client_gone = CancellationToken::new();
        let waiting = client_gone.clone().drop_guard();
        let task =
            self.engine.tasks.clone().spawn(self.run(request, context, Turn::QueueUnless(client_gone)));
        let result = task.await.ok().flatten().unwrap_or_else(|| Err(Reason::CutOff.into()));
        waiting.disarm();
        match result {
            Ok(response) => Answer::relayed(response, Outcome::Uncached(reason)),
            Err(failure) => Answer::failed(&failure),
        }
    }

    async fn run(
        mut self,
        mut request: Request<Body>,
        context: Context,
        turn: Turn,
    ) -> Result<Response<Body>, Failure> {
        if self.invalidation.as_ref().is_some_and(Invalidation::reads_body) {
            // The client may accept a coding that cannot be undone here.
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let result = self.backend.call(request, &context, turn).await;
        self.outcome = self.outcome_of(&result);
        if self.outcome == WriteOutcome::Unchanged {
            self.invalidation = None;
        }
        let result = result.map(|called| called.response);
        // An application may end the session and then fail, as when its farewell page has an error.
        let is_refused = result.as_ref().is_ok_and(|response| response.status().is_client_error());
        self.certain.extend(self.logout.take().filter(|_| !is_refused));
        if let Ok(response) = &result {
            self.on_head(response);
        }
        if self.outcome == WriteOutcome::Unchanged {
            self.new_ids.clear();
        } else if let Some(target) = &self.target {
            self.new_ids.extend(target.created_ids(result.as_ref().ok()));
        }
        let result = self.resolve_invalidation(result, &context).await;
        let result = match result {
            Ok(response) if self.outcome != WriteOutcome::Unchanged => Ok(read_short_body(response).await),
            result => result.map(|response| response.map(Lookahead::new)),
        };
        if result.as_ref().map_or(true, |response| response.body().is_broken()) {
            self.outcome = self.outcome.cut_off();
        }
        let engine = self.engine.clone();
        tokio::join!(self.purge(), engine.fleet.ids.learn(&self.new_ids));
        match result {
            Ok(mut response) if response.body().has_more() && self.outcome != WriteOutcome::Unchanged => {
                // An origin that streams its response may commit at any time until the end of it.
                response.body_mut().before_end(async move {
                    self.purge().await;
                    self.finish();
                    Ok(())
                });
                Ok(response.map(Lookahead::into_body))
            }
            result => {
                self.finish();
                result.map(|response| response.map(Lookahead::into_body))
            }
        }
    }

    fn outcome_of(&self, result: &Result<OriginResponse, Failure>) -> WriteOutcome {
        let OriginResponse { response, was_resent } = match result {
            Ok(called) => called,
            Err(failure) => return WriteOutcome::of_failure(failure),
        };
        match WriteOutcome::of_response(response.status(), *was_resent, &self.backend.route.rules) {
            // The fields of a mutation run one after another, so a server may refuse one with others done.
            WriteOutcome::Unchanged | WriteOutcome::Conflict
                if self.invalidation.as_ref().is_some_and(Invalidation::is_mutation) =>
            {
                if is_refusal(response.status()) { WriteOutcome::Done } else { WriteOutcome::Failed }
            }
            outcome => outcome,
        }
    }

    /// Adds what the response's headers say to purge.
    fn on_head(&mut self, response: &Response<Body>) {
        self.certain.extend(invalidated_groups(response.headers()));
        if let Some(target) = &self.target
            && target.purges_locations
            && response.status().as_u16() < 400
        {
            let located = target.locations(response.headers());
            self.markers.extend(located.iter().filter_map(|location| target.marker(&location.path)));
        }
    }

    /// The purge that the client waits for: before the head of its response, and again before a later end.
    async fn purge(&self) {
        let markers = self.markers_after(self.outcome);
        tokio::join!(self.engine.purge(&markers), self.engine.commits.until_purged());
    }

    fn markers_after(&self, outcome: WriteOutcome) -> Vec<Marker> {
        fn with<'a>(markers: &'a [Marker], effects: &'a [Effect]) -> impl Iterator<Item = Marker> {
            markers.iter().flat_map(move |marker| effects.iter().map(move |&effect| marker.with(effect)))
        }
        with(&self.markers, outcome.effects()).chain(with(&self.certain, outcome.certain_effects())).collect()
    }

    /// Ends a write that has made its last purge.
    fn finish(mut self) {
        self.markers.clear();
        self.certain.clear();
    }

    /// Turns the invalidation into markers, reading the response's body if they are named there.
    async fn resolve_invalidation(
        &mut self,
        result: Result<Response<Body>, Failure>,
        context: &Context,
    ) -> Result<Response<Body>, Failure> {
        let Some(invalidation) = &self.invalidation else { return result };
        let (markers, result) = match result {
            Ok(response) if invalidation.reads_body_with(response.status()) => {
                let limits = BodyLimits::of(&self.engine.buffers, &self.backend, context);
                Box::pin(invalidation.read(response, limits)).await
            }
            result => (invalidation.markers(None), result),
        };
        self.markers.extend(markers);
        self.invalidation = None;
        result
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.certain.extend(self.logout);
        self.markers.extend(self.invalidation.iter().flat_map(|invalidation| invalidation.markers(None)));
        let (engine, markers) = (self.engine.clone(), self.markers_after(self.outcome.cut_off()));
        if !markers.is_empty() {
            self.engine.tasks.spawn_cleanup(async move {
                engine.purge(&markers).await;
            });
        }
    }
}

/// Reads the body if it comes with the head, so that one purge does for both.
async fn read_short_body(response: Response<Body>) -> Response<Lookahead> {
    let mut response = response.map(Lookahead::new);
    if !is_event_stream(response.headers()) {
        let _ = timeout(WITH_HEAD, response.body_mut().read_ahead(SHORT_BODY)).await;
    }
    response
}

impl Target {
    fn of(head: &Parts, routes: &Arc<Routes>) -> Self {
        let field = |name| head.headers.get(&name).map(|value| (name, value.clone()));
        Self {
            routes: routes.clone(),
            hosts: [header::HOST, X_FORWARDED_HOST].into_iter().filter_map(field).collect(),
            uri: head.uri.clone(),
            purges_locations: false,
            method: head.method.clone(),
        }
    }

    /// The marker that purges `path`. A path that is never cached gets none, to spare the purge log.
    fn marker(&self, path: &str) -> Option<Marker> {
        self.routes.may_store_under(path).then(|| KeyHash::path(path).into())
    }

    /// The paths on the same host that `Location` and `Content-Location` name (RFC 9111 §4.4).
    fn locations(&self, response: &HeaderMap) -> Vec<Interpretation> {
        let named = self.hosts.values().filter_map(|host| host.to_str().ok());
        let hosts: Vec<_> = named.chain([OWN_HOST]).map(hostname).collect();
        let located = |name| {
            let location = str::from_utf8(response.get(name)?.as_bytes()).ok()?;
            let url = base_url(&self.uri)?.join(location).ok()?;
            hosts
                .contains(&hostname(url.host_str()?))
                .then(|| self.routes.interpretations(&self.hosts, url.path()))?
        };
        [header::LOCATION, header::CONTENT_LOCATION].into_iter().filter_map(located).flatten().collect()
    }

    /// The ids that the write may have made, for the Bloom filters to learn.
    fn created_ids(&self, response: Option<&Response<Body>>) -> Vec<KeyHash> {
        if self.routes.all().iter().all(|route| route.bloom.is_none()) {
            return Vec::new();
        }
        self.routes.created_ids(Creation {
            method: &self.method,
            own: &self.routes.interpretations(&self.hosts, self.uri.path()).unwrap_or_default(),
            status: response.map(Response::status),
            located: &response.map(|response| self.locations(response.headers())).unwrap_or_default(),
        })
    }
}
