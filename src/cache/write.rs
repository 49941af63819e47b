//! A request that may change the origin, and the purge that comes before its answer.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};

use super::backend::Backend;
use super::context::Context;
use super::engine::Engine;
use super::hold_back::BodyLimits;
use super::invalidation::{Invalidation, invalidated_groups};
use super::respond::Answer;
use crate::cache::origin::{OriginResponse, Turn};
use crate::http::body::Body;
use crate::http::fields::X_FORWARDED_HOST;
use crate::http::path::{OWN_HOST, base_url, hostname};
use crate::policy::graphql::Operation;
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::purge::marker::{KeyHash, Marker};
use crate::route::{Interpretation, Routes};

/// A write on its way to the origin. If it is dropped before its response arrives, it still purges.
pub(super) struct Write {
    engine: Arc<Engine>,
    backend: Arc<Backend>,
    /// What it is known to purge so far, unless the origin turns out not to have changed.
    markers: Vec<Marker>,
    /// Purges the lookup of its token, for `invalidates.session`.
    logout: Option<Marker>,
    /// What else it purges, once that has been read from its response.
    invalidation: Option<Invalidation>,
    /// `None` for a GraphQL mutation, whose URL says nothing about what it changes.
    target: Option<Target>,
}

/// The URL that a write is aimed at, for making sense of the `Location` in its response.
struct Target {
    routes: Arc<Routes>,
    /// Just the request's `Host` and `X-Forwarded-Host`.
    hosts: HeaderMap,
    uri: http::Uri,
    /// False if `invalidates.own_path` leaves the paths in the response to the route's tags.
    purges_locations: bool,
    /// Whether the method can make a new resource, whose id a Bloom filter has to learn.
    may_create: bool,
    /// The ids in the write's own path, on routes that have a Bloom filter.
    ids: Vec<KeyHash>,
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
                if route.purges_own_path(context.key.claims.as_deref()) || context.has_ambiguous_token {
                    target.purges_locations = true;
                    markers.extend(target.marker(&path));
                }
                target.ids.extend(route.bare_id_in(&path));
            }
        }
        let ends_session =
            context.routes(&backend.route).any(|route| route.ends_session(&head.method, operation));
        let logout = context.session_tag.filter(|_| ends_session).map(Marker::from);
        let invalidation = Invalidation::of(&backend.route, head, context, operation);
        Self { engine: engine.clone(), backend: backend.clone(), markers, logout, invalidation, target }
    }

    /// Runs as a task of its own, so that a client that hangs up does not skip the purge.
    pub(super) async fn send(self, request: Request<Body>, context: Context, reason: Reason) -> Answer {
        let task = self.engine.tasks.clone().spawn(self.run(request, context, reason));
        task.await.ok().flatten().unwrap_or_else(|| Answer::failed(&Reason::CutOff.into()))
    }

    async fn run(mut self, mut request: Request<Body>, context: Context, reason: Reason) -> Answer {
        if self.invalidation.as_ref().is_some_and(Invalidation::reads_body) {
            // The client may accept a coding that cannot be undone here.
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let result = self.backend.call(request, &context, Turn::Queue).await;
        if !self.may_have_taken_effect(&result) {
            (self.markers, self.invalidation) = (Vec::new(), None);
        }
        let result = result.map(|called| called.response);
        // An application may end the session and then fail, as when its farewell page has an error.
        let logout = self.logout.take();
        self.markers.extend(
            logout.filter(|_| !result.as_ref().is_ok_and(|response| response.status().is_client_error())),
        );
        if let Ok(response) = &result {
            self.markers.extend(invalidated_groups(response.headers()));
        }
        let mut new_ids = Vec::new();
        if let (Ok(response), Some(target)) = (&result, &self.target)
            && !is_refusal(response)
        {
            let located = target.locations(response.headers());
            if target.purges_locations {
                self.markers.extend(located.iter().filter_map(|location| target.marker(&location.path)));
            }
            new_ids = target.created_ids(response, &located);
        }
        let result = self.resolve_invalidation(result, &context).await;
        let learned = &self.engine.fleet.ids;
        new_ids.retain(|&id| !learned.mirror().contains(id));
        tokio::join!(self.engine.purge(&self.markers), learned.append(&new_ids));
        self.markers.clear();
        match result {
            Ok(response) => Answer::relayed(response, Outcome::Uncached(reason)),
            Err(failure) => Answer::failed(&failure),
        }
    }

    /// A write has changed nothing only if the origin refused it, or if it never got there.
    fn may_have_taken_effect(&self, result: &Result<OriginResponse, Failure>) -> bool {
        match result {
            // The fields of a mutation run one after another, so a server may refuse one with others done.
            Ok(_) if self.invalidation.as_ref().is_some_and(Invalidation::is_mutation) => true,
            Ok(OriginResponse { response, was_resent }) => *was_resent || !is_refusal(response),
            Err(failure) => !failure.reason.is_local() && failure.reason != Reason::Unreachable,
        }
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
        self.markers.extend(self.logout);
        self.markers.extend(self.invalidation.iter().flat_map(|invalidation| invalidation.markers(None)));
        if !self.markers.is_empty() {
            let (engine, markers) = (self.engine.clone(), std::mem::take(&mut self.markers));
            self.engine.tasks.spawn_cleanup(async move {
                engine.purge(&markers).await;
            });
        }
    }
}

fn is_refusal(response: &Response<Body>) -> bool {
    response.status().as_u16() >= 400
}

impl Target {
    fn of(head: &Parts, routes: &Arc<Routes>) -> Self {
        let field = |name| head.headers.get(&name).map(|value| (name, value.clone()));
        Self {
            routes: routes.clone(),
            hosts: [header::HOST, X_FORWARDED_HOST].into_iter().filter_map(field).collect(),
            uri: head.uri.clone(),
            purges_locations: false,
            may_create: head.method != Method::DELETE,
            ids: Vec::new(),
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

    /// The ids that exist now that the write has been accepted, for the Bloom filters to learn.
    fn created_ids(&self, response: &Response<Body>, located: &[Interpretation]) -> Vec<Marker> {
        // A redirect may be to a login page, in which case nothing was made at the write's own path.
        let own = self.ids.iter().copied().filter(|_| response.status().is_success());
        let named = located.iter().filter_map(|location| location.route.bare_id_in(&location.path));
        named.chain(own).filter(|_| self.may_create).map(Marker::from).collect()
    }
}
