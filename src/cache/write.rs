//! A request that may change the origin, and the purge that comes before its answer.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method, Request, Response, header};
use url::Url;

use super::respond::Answer;
use super::{Engine, Source};
use crate::body::Body;
use crate::origin::{Patience, Resent};
use crate::policy::marker::{Mark, Marker};
use crate::policy::outcome::{Outcome, Reason};
use crate::policy::path::{canonical, hostname, path_of};
use crate::route::Routes;

/// If it is dropped unanswered, it still purges.
pub(super) struct Write {
    engine: Arc<Engine>,
    source: Arc<Source>,
    markers: Vec<Marker>,
    /// `None` for a GraphQL mutation, whose URL says nothing about what it changes.
    target: Option<Target>,
}

struct Target {
    routes: Arc<Routes>,
    /// Just the request's `Host`.
    host: HeaderMap,
    uri: http::Uri,
    path: String,
    creates: bool,
}

impl Write {
    pub(super) fn new(
        engine: &Arc<Engine>,
        source: &Arc<Source>,
        routes: &Arc<Routes>,
        request: &Parts,
    ) -> Self {
        let host =
            request.headers.get(header::HOST).map(|host| (header::HOST, host.clone())).into_iter().collect();
        let creates = request.method != Method::DELETE;
        let target = Target {
            routes: routes.clone(),
            host,
            uri: request.uri.clone(),
            path: path_of(request).into(),
            creates,
        };
        let mut write = Self::mutation(engine, source, request);
        write.markers.extend(target.marker(&target.path));
        write.target = Some(target);
        write
    }

    pub(super) fn mutation(engine: &Arc<Engine>, source: &Arc<Source>, request: &Parts) -> Self {
        Self {
            engine: engine.clone(),
            source: source.clone(),
            markers: source.route.invalidated(&path_of(request)).collect(),
            target: None,
        }
    }

    /// In a task of its own, so that a client that hangs up does not skip the purge.
    pub(super) async fn send(self, request: Request<Body>, reason: Reason) -> Answer {
        let task = self.engine.tasks.clone().spawn(self.run(request, reason));
        task.await.ok().flatten().unwrap_or_else(|| Answer::failed(&Reason::CutOff.into()))
    }

    async fn run(mut self, request: Request<Body>, reason: Reason) -> Answer {
        let answered = self.source.call(request, Patience::Queue).await;
        let mut ids = Vec::new();
        let is_refusal = |response: &Response<Body>| response.status().as_u16() >= 400;
        match (&answered, &self.target) {
            (Ok(response), _) if is_refusal(response) && response.extensions().get::<Resent>().is_none() => {
                self.markers.clear();
            }
            (Err(failure), _) if failure.reason.is_local() || failure.reason == Reason::Unreachable => {
                self.markers.clear();
            }
            (Ok(response), Some(target)) if !is_refusal(response) => {
                let located = target.locations(response.headers());
                self.markers.extend(located.iter().filter_map(|path| target.marker(path)));
                // A redirect to a login page has made nothing here.
                let own = Some(&target.path).filter(|_| response.status().is_success());
                ids.extend(located.iter().chain(own).filter_map(|path| target.id(path)));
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
    /// A path that is never cached takes no room in the purge log.
    fn marker(&self, path: &str) -> Option<Marker> {
        self.routes.under_any_host(path).any(|route| route.rules.cache).then(|| Mark::path(path).into())
    }

    /// What a Bloom filter learns from a successful write to `path`.
    fn id(&self, path: &str) -> Option<Marker> {
        let route = self.routes.find(&self.host, path);
        route.id(path).filter(|_| self.creates).map(|id| route.id_mark(id).into())
    }

    /// RFC 9111 §4.4: the canonical paths that the answer points to on the same host.
    fn locations(&self, response: &HeaderMap) -> Vec<String> {
        let host = self
            .host
            .get(header::HOST)
            .and_then(|host| host.to_str().ok())
            .map_or("unknown".into(), hostname);
        let located = |name| {
            let location = str::from_utf8(response.get(name)?.as_bytes()).ok()?;
            let url = Url::parse(&format!("http://{host}{}", self.uri.path())).ok()?.join(location).ok()?;
            canonical(url.path())
                .filter(|_| url.host_str().map(hostname).as_ref() == Some(&host))
                .map(String::from)
        };
        [header::LOCATION, header::CONTENT_LOCATION].into_iter().filter_map(located).collect()
    }
}
