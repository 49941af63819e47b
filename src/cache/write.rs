//! A request that may change the origin, and the purge that comes before its answer.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method, Request, Response, header};
use url::Url;

use super::respond::Answer;
use super::{Backend, Engine};
use crate::body::Body;
use crate::origin::Turn;
use crate::policy::fields::X_FORWARDED_HOST;
use crate::policy::graphql::Operation;
use crate::policy::marker::{KeyHash, Marker};
use crate::policy::outcome::{Outcome, Reason};
use crate::policy::path::hostname;
use crate::route::{Interpretation, Routes};

/// If it is dropped unanswered, it still purges.
pub(super) struct Write {
    engine: Arc<Engine>,
    source: Arc<Backend>,
    markers: Vec<Marker>,
    /// `None` for a GraphQL mutation, whose URL says nothing about what it changes.
    target: Option<Target>,
}

struct Target {
    routes: Arc<Routes>,
    /// Just the request's `Host` and `X-Forwarded-Host`.
    hosts: HeaderMap,
    uri: http::Uri,
    creates: bool,
    /// Those in its own path, on routes that have a Bloom filter.
    ids: Vec<KeyHash>,
}

impl Write {
    /// It purges for those readings of the path whose routes take it for a write or a mutation.
    pub(super) fn new(
        engine: &Arc<Engine>,
        source: &Arc<Backend>,
        routes: &Arc<Routes>,
        request: &Parts,
        operation: Operation,
    ) -> Self {
        let (mut markers, mut target) = (Vec::new(), None);
        for (route, path) in Interpretation::all_of(&source.route, request) {
            if route.rules.changes(&request.method, operation) {
                markers.extend(route.invalidated(&path));
            }
            if route.rules.writes(&request.method) {
                let target = target.get_or_insert_with(|| Target::of(request, routes));
                markers.extend(target.marker(&path));
                target.ids.extend(route.bare_id_in(&path));
            }
        }
        Self { engine: engine.clone(), source: source.clone(), markers, target }
    }

    /// In a task of its own, so that a client that hangs up does not skip the purge.
    pub(super) async fn send(self, request: Request<Body>, reason: Reason) -> Answer {
        let task = self.engine.tasks.clone().spawn(self.run(request, reason));
        task.await.ok().flatten().unwrap_or_else(|| Answer::failed(&Reason::CutOff.into()))
    }

    async fn run(mut self, request: Request<Body>, reason: Reason) -> Answer {
        let answered = self.source.call(request, Turn::Queue).await;
        let was_resent = answered.as_ref().is_ok_and(|answered| answered.was_resent);
        let answered = answered.map(|answered| answered.response);
        let mut ids = Vec::new();
        let is_refusal = |response: &Response<Body>| response.status().as_u16() >= 400;
        match (&answered, &self.target) {
            (Ok(response), _) if is_refusal(response) && !was_resent => {
                self.markers.clear();
            }
            (Err(failure), _) if failure.reason.is_local() || failure.reason == Reason::Unreachable => {
                self.markers.clear();
            }
            (Ok(response), Some(target)) if !is_refusal(response) => {
                let located = target.locations(response.headers());
                self.markers.extend(located.iter().filter_map(|reading| target.marker(&reading.path)));
                if target.creates {
                    // A redirect to a login page has made nothing here.
                    let own = target.ids.iter().copied().filter(|_| response.status().is_success());
                    let named = located.iter().filter_map(|reading| reading.route.bare_id_in(&reading.path));
                    ids.extend(named.chain(own).map(Marker::from));
                }
            }
            _ => {}
        }
        let redis = &self.engine.redis;
        ids.retain(|&id| !redis.ids().contains(id));
        tokio::join!(self.engine.purge(&self.markers), redis.learn_ids(&ids));
        self.markers.clear();
        match answered {
            Ok(response) => Answer::relayed(response, Outcome::Uncached(reason)),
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

impl Target {
    fn of(request: &Parts, routes: &Arc<Routes>) -> Self {
        let field = |name| request.headers.get(&name).map(|value| (name, value.clone()));
        Self {
            routes: routes.clone(),
            hosts: [header::HOST, X_FORWARDED_HOST].into_iter().filter_map(field).collect(),
            uri: request.uri.clone(),
            creates: request.method != Method::DELETE,
            ids: Vec::new(),
        }
    }

    /// A path that is never cached takes no room in the purge log.
    fn marker(&self, path: &str) -> Option<Marker> {
        self.routes.under_any_host(path).any(|route| route.rules.cache).then(|| KeyHash::path(path).into())
    }

    /// RFC 9111 §4.4: what the answer points to on the same host.
    fn locations(&self, response: &HeaderMap) -> Vec<Interpretation> {
        // A relative location resolves to this host, whatever the request called it.
        const HERE: &str = "here.invalid";
        let named = self.hosts.values().filter_map(|host| host.to_str().ok());
        let hosts: Vec<_> = named.chain([HERE]).map(hostname).collect();
        let located = |name| {
            let location = str::from_utf8(response.get(name)?.as_bytes()).ok()?;
            let url = Url::parse(&format!("http://{HERE}{}", self.uri.path())).ok()?.join(location).ok()?;
            hosts
                .contains(&hostname(url.host_str()?))
                .then(|| self.routes.readings(&self.hosts, url.path()))?
        };
        [header::LOCATION, header::CONTENT_LOCATION].into_iter().filter_map(located).flatten().collect()
    }
}
