//! A request that may change the origin, and the purge that comes before its answer.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method, Request, Response, header};
use url::Url;

use super::backend::Backend;
use super::context::Context;
use super::engine::Engine;
use super::respond::Answer;
use crate::body::Body;
use crate::origin::{OriginResponse, Turn};
use crate::policy::fields::X_FORWARDED_HOST;
use crate::policy::graphql::Operation;
use crate::policy::marker::{KeyHash, Marker};
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::policy::path::hostname;
use crate::route::{Interpretation, Routes};

/// A write on its way to the origin. If it is dropped before its response arrives, it still purges.
pub(super) struct Write {
    engine: Arc<Engine>,
    backend: Arc<Backend>,
    /// What it purges, unless the origin turns out not to have changed.
    markers: Vec<Marker>,
    /// `None` for a GraphQL mutation, whose URL says nothing about what it changes.
    target: Option<Target>,
}

/// The URL that a write is aimed at, for making sense of the `Location` in its response.
struct Target {
    routes: Arc<Routes>,
    /// Just the request's `Host` and `X-Forwarded-Host`.
    hosts: HeaderMap,
    uri: http::Uri,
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
            if operation.changes_origin(&head.method, &route.rules) {
                markers.extend(route.invalidated(&path));
            }
            if route.rules.writes(&head.method) {
                let target = target.get_or_insert_with(|| Target::of(head, routes));
                markers.extend(target.marker(&path));
                target.ids.extend(route.bare_id_in(&path));
            }
        }
        Self { engine: engine.clone(), backend: backend.clone(), markers, target }
    }

    /// Runs as a task of its own, so that a client that hangs up does not skip the purge.
    pub(super) async fn send(self, request: Request<Body>, context: Context, reason: Reason) -> Answer {
        let task = self.engine.tasks.clone().spawn(self.run(request, context, reason));
        task.await.ok().flatten().unwrap_or_else(|| Answer::failed(&Reason::CutOff.into()))
    }

    async fn run(mut self, request: Request<Body>, context: Context, reason: Reason) -> Answer {
        let result = self.backend.call(request, &context, Turn::Queue).await;
        if !may_have_taken_effect(&result) {
            self.markers.clear();
        }
        let mut new_ids = Vec::new();
        if let (Ok(OriginResponse { response, .. }), Some(target)) = (&result, &self.target)
            && !is_refusal(response)
        {
            let located = target.locations(response.headers());
            self.markers.extend(located.iter().filter_map(|location| target.marker(&location.path)));
            new_ids = target.created_ids(response, &located);
        }
        let redis = &self.engine.redis;
        new_ids.retain(|&id| !redis.ids().contains(id));
        tokio::join!(self.engine.purge(&self.markers), redis.learn_ids(&new_ids));
        self.markers.clear();
        match result {
            Ok(OriginResponse { response, .. }) => Answer::relayed(response, Outcome::Uncached(reason)),
            Err(failure) => Answer::failed(&failure),
        }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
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

/// A write has changed nothing only if the origin refused it, or if it never got there.
fn may_have_taken_effect(result: &Result<OriginResponse, Failure>) -> bool {
    match result {
        Ok(OriginResponse { response, was_resent }) => *was_resent || !is_refusal(response),
        Err(failure) => !failure.reason.is_local() && failure.reason != Reason::Unreachable,
    }
}

impl Target {
    fn of(head: &Parts, routes: &Arc<Routes>) -> Self {
        let field = |name| head.headers.get(&name).map(|value| (name, value.clone()));
        Self {
            routes: routes.clone(),
            hosts: [header::HOST, X_FORWARDED_HOST].into_iter().filter_map(field).collect(),
            uri: head.uri.clone(),
            may_create: head.method != Method::DELETE,
            ids: Vec::new(),
        }
    }

    /// The marker that purges `path`. A path that is never cached gets none, to spare the purge log.
    fn marker(&self, path: &str) -> Option<Marker> {
        self.routes.under_any_host(path).any(|route| route.rules.cache).then(|| KeyHash::path(path).into())
    }

    /// The paths on the same host that `Location` and `Content-Location` name (RFC 9111 §4.4).
    fn locations(&self, response: &HeaderMap) -> Vec<Interpretation> {
        // The base for a relative location, which is on the same host whatever the request called that.
        const HERE: &str = "here.invalid";
        let named = self.hosts.values().filter_map(|host| host.to_str().ok());
        let hosts: Vec<_> = named.chain([HERE]).map(hostname).collect();
        let located = |name| {
            let location = str::from_utf8(response.get(name)?.as_bytes()).ok()?;
            let url = Url::parse(&format!("http://{HERE}{}", self.uri.path())).ok()?.join(location).ok()?;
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
