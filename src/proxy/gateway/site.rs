//! Everything that a reload swaps: routes, with the upstream and guards of each.

use std::sync::Arc;

use http::request::Parts;
use ipnet::IpNet;

use super::confirmation::Confirmation;
use super::visit::Visit;
use crate::cache::{Backend, Engine};
use crate::clock::Moment;
use crate::proxy::guard::{Bloom, RateLimiter};
use crate::proxy::session::{Asker, Authority, PermissionCheck, SessionSettings, Sessions};
use crate::proxy::upstream::{Upstream, UpstreamSettings};
use crate::route::{Route, Routes};
use crate::telemetry::evidence::Recorder;

pub(crate) struct SiteSettings {
    /// Every route names one of `upstreams`.
    pub(crate) routes: Routes,
    /// The config as it was written, which advice carries its routes over from.
    pub(crate) config_text: String,
    pub(crate) upstreams: Vec<UpstreamSettings>,
    pub(crate) session: Option<SessionSettings>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// The clients whose `PURGE` and `BAN` requests are taken. With `None`, those go to the origin.
    pub(crate) purge_from: Option<Vec<IpNet>>,
    pub(crate) access_log: bool,
    /// The bound on the traffic recording, in bytes.
    pub(crate) record_size: usize,
    /// Whether clients come by TLS.
    pub(crate) secure: bool,
}

pub(crate) struct Site {
    pub(crate) routes: Arc<Routes>,
    pub(crate) config_text: String,
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) sessions: Option<Arc<Sessions>>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) recorder: Arc<Recorder>,
    /// One for each of `routes`, in their order.
    pub(super) bound_routes: Vec<BoundRoute>,
    /// Whether there are sessions, or any route has a rate limit, a Bloom filter or a permission check.
    pub(super) has_guards: bool,
    pub(super) rate_limiter: Arc<RateLimiter>,
    pub(super) trusted_proxies: Vec<IpNet>,
    pub(super) purge_from: Option<Vec<IpNet>>,
    pub(super) access_log: bool,
    pub(crate) secure: bool,
}

/// A route, bound to its upstream, its Bloom filter and its permission check.
pub(super) struct BoundRoute {
    pub(super) backend: Arc<Backend>,
    pub(super) upstream: Arc<Upstream>,
    pub(super) bloom: Option<Bloom>,
    pub(super) check: Option<Arc<PermissionCheck>>,
}

/// Why settings that were read without fault cannot be put in force.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SiteError {
    #[error("cannot set up TLS: {0}")]
    Tls(rustls::Error),
    #[error("{0}")]
    Sessions(tower::BoxError),
    #[error("a route has no upstream")]
    NoUpstream,
}

impl Site {
    /// Whatever is unchanged since `before` is kept, with its connections, counts and queues.
    pub(crate) fn new(
        settings: SiteSettings,
        engine: &Arc<Engine>,
        before: Option<&Self>,
    ) -> Result<Self, SiteError> {
        let upstream = |settings: UpstreamSettings| {
            let kept =
                before.into_iter().flat_map(|site| &site.upstreams).find(|kept| kept.settings == settings);
            let fresh = || Upstream::new(settings, engine).map_err(SiteError::Tls);
            kept.cloned().map_or_else(|| fresh().map(Arc::new), Ok)
        };
        let upstreams: Vec<_> = settings.upstreams.into_iter().map(upstream).collect::<Result<_, _>>()?;
        let authorities: Vec<_> = upstreams.iter().map(|upstream| Authority::new(upstream, engine)).collect();
        let old_sessions = before.and_then(|site| site.sessions.as_ref());
        let sessions = settings
            .session
            .map(|session| Sessions::start(session, &settings.routes, &authorities, engine, old_sessions))
            .transpose()
            .map_err(|error| SiteError::Sessions(error.into()))?;
        let recorder = match before.map(|site| &site.recorder) {
            Some(kept) if kept.size == settings.record_size => kept.clone(),
            _ => start_recorder(settings.record_size, engine),
        };
        let reads_writes =
            |route: &Arc<Route>| route.rules.shadow || (route.rules.cache && route.rules.verify > 0.0);
        recorder.writes.set_wanted_here(settings.routes.all().iter().any(reads_writes), Moment::now());
        let bind = |route: &Arc<Route>| {
            let authority =
                authorities.iter().find(|known| known.upstream.settings.name == route.upstream)?;
            Some(BoundRoute::new(route, authority, sessions.as_ref(), &recorder, before))
        };
        let bound_routes: Vec<_> =
            settings.routes.all().iter().map(bind).collect::<Option<_>>().ok_or(SiteError::NoUpstream)?;
        Ok(Self {
            has_guards: sessions.is_some() || bound_routes.iter().any(BoundRoute::has_guards),
            bound_routes,
            routes: Arc::new(settings.routes),
            rate_limiter: before.map_or_else(
                || Arc::new(RateLimiter::new(engine.fleet.limits.clone())),
                |site| site.rate_limiter.clone(),
            ),
            config_text: settings.config_text,
            trusted_proxies: settings.trusted_proxies,
            purge_from: settings.purge_from,
            access_log: settings.access_log,
            secure: settings.secure,
            engine: engine.clone(),
            recorder,
            upstreams,
            sessions,
        })
    }

    /// The route that the request was given.
    pub(super) fn bound(&self, visit: &Visit) -> &BoundRoute {
        &self.bound_routes[visit.route]
    }

    pub(super) fn asker<'a>(&'a self, head: &'a Parts, visit: &'a Visit) -> Asker<'a> {
        Asker { head, rules: &self.bound(visit).backend.route.rules, context: &visit.context }
    }

    /// The name of each route that the metrics count under.
    pub(crate) fn route_names(&self) -> Vec<&str> {
        let lookups = self.sessions.as_ref().and_then(|sessions| sessions.metrics_route());
        let checks =
            self.bound_routes.iter().any(|bound| bound.check.is_some()).then_some(PermissionCheck::ROUTE);
        self.routes.all().iter().map(|route| route.name.as_str()).chain(lookups).chain(checks).collect()
    }

    /// The name of each route that has a Bloom filter, and whether that has loaded.
    pub(crate) fn blooms(&self) -> impl Iterator<Item = (String, bool)> {
        self.bound_routes
            .iter()
            .filter_map(|bound| Some((bound.backend.route.name.clone(), bound.bloom.as_ref()?.is_loaded())))
    }
}

/// A recorder that shares its writes with the fleet for as long as it exists.
fn start_recorder(size: usize, engine: &Engine) -> Arc<Recorder> {
    let (recorder, fleet) = (Recorder::new(size), engine.fleet.clone());
    if size > 0 && !fleet.link.is_off() {
        recorder.writes.join_fleet(Moment::now());
        let log = Arc::downgrade(&recorder.writes);
        engine.tasks.spawn_service(async move { fleet.writes.share(&fleet.roster, log).await });
    }
    Arc::new(recorder)
}

impl BoundRoute {
    fn new(
        route: &Arc<Route>,
        authority: &Authority,
        sessions: Option<&Arc<Sessions>>,
        recorder: &Arc<Recorder>,
        before: Option<&Site>,
    ) -> Self {
        let Authority { upstream, engine, .. } = authority;
        let metrics = engine.metrics.route(&route.name);
        let forward = sessions.map_or(&[][..], |sessions| &sessions.settings.forward);
        let check = PermissionCheck::new(route, forward, authority).map(Arc::new);
        let backend = Arc::new(Backend {
            route: route.clone(),
            origin: upstream.clone(),
            metrics,
            recorder: Some(recorder.clone()),
            confirmer: Confirmation::of(route, sessions, check.as_ref()),
        });
        let bloom = route.bloom.clone().map(|settings| {
            let is_same = |old: &Route| old.name == route.name && old.bloom == route.bloom;
            let old = before
                .into_iter()
                .flat_map(|site| &site.bound_routes)
                .find(|bound| is_same(&bound.backend.route));
            Bloom::start(
                backend.clone(),
                settings,
                engine.fleet.ids.clone(),
                old.and_then(|bound| bound.bloom.as_ref()),
            )
        });
        Self { backend, upstream: upstream.clone(), bloom, check }
    }

    fn has_guards(&self) -> bool {
        self.backend.route.rate_limit.is_some() || self.bloom.is_some() || self.check.is_some()
    }
}
