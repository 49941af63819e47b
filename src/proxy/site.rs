//! Everything that a reload swaps: routes, with the upstream and guards of each.

use std::sync::Arc;

use ipnet::IpNet;

use crate::cache::{Backend, Engine};
use crate::guard::{Bloom, RateLimiter, SessionSettings, Sessions};
use crate::route::{Route, Routes};
use crate::upstream::{Upstream, UpstreamSettings};

pub(crate) struct SiteSettings {
    /// Every route names one of `upstreams`.
    pub(crate) routes: Routes,
    pub(crate) upstreams: Vec<UpstreamSettings>,
    pub(crate) session: Option<SessionSettings>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) access_log: bool,
    /// Whether clients come by TLS.
    pub(crate) secure: bool,
}

pub(crate) struct Site {
    pub(crate) routes: Arc<Routes>,
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) sessions: Option<Arc<Sessions>>,
    pub(crate) engine: Arc<Engine>,
    /// One for each of `routes`, in their order.
    pub(super) lanes: Vec<BoundRoute>,
    pub(super) limiter: Arc<RateLimiter>,
    pub(super) trusted_proxies: Vec<IpNet>,
    pub(super) access_log: bool,
    pub(super) secure: bool,
}

/// A route, ready for requests.
pub(super) struct BoundRoute {
    pub(super) source: Arc<Backend>,
    pub(super) preserve_host: bool,
    pub(super) bloom: Option<Bloom>,
}

impl Site {
    /// Whatever is unchanged since `before` is kept, with its connections, counts and queues.
    pub(crate) fn new(
        settings: SiteSettings,
        engine: &Arc<Engine>,
        before: Option<&Self>,
    ) -> Result<Self, String> {
        let upstream = |settings: UpstreamSettings| {
            let kept =
                before.into_iter().flat_map(|site| &site.upstreams).find(|kept| kept.settings == settings);
            let fresh = || {
                Upstream::new(settings, engine.redis.clone())
                    .map_err(|error| format!("cannot set up TLS: {error}"))
            };
            kept.cloned().map_or_else(|| fresh().map(Arc::new), Ok)
        };
        let upstreams: Vec<_> = settings.upstreams.into_iter().map(upstream).collect::<Result<_, _>>()?;
        let sessions = settings.session.map(|settings| {
            let kept = before.and_then(|site| site.sessions.clone()).filter(|kept| kept.settings == settings);
            kept.unwrap_or_else(|| Arc::new(Sessions::new(settings, &engine.redis)))
        });
        let lane = |route: &Arc<Route>| {
            let upstream = upstreams.iter().find(|upstream| upstream.settings.name == route.upstream)?;
            Some(BoundRoute::new(route, upstream, engine, before))
        };
        Ok(Self {
            lanes: settings
                .routes
                .all()
                .iter()
                .map(lane)
                .collect::<Option<_>>()
                .ok_or("a route has no upstream")?,
            routes: Arc::new(settings.routes),
            limiter: before.map_or_else(
                || Arc::new(RateLimiter::new(engine.redis.clone())),
                |site| site.limiter.clone(),
            ),
            trusted_proxies: settings.trusted_proxies,
            access_log: settings.access_log,
            secure: settings.secure,
            engine: engine.clone(),
            upstreams,
            sessions,
        })
    }

    /// The name of each route that has a Bloom filter, and whether that has loaded.
    pub(crate) fn blooms(&self) -> impl Iterator<Item = (String, bool)> {
        self.lanes
            .iter()
            .filter_map(|lane| Some((lane.source.route.name.clone(), lane.bloom.as_ref()?.is_loaded())))
    }
}

impl BoundRoute {
    fn new(route: &Arc<Route>, upstream: &Arc<Upstream>, engine: &Engine, before: Option<&Site>) -> Self {
        let metrics = engine.metrics.route(&route.name);
        let source = Arc::new(Backend { route: route.clone(), origin: upstream.clone(), metrics });
        let bloom = route.bloom.clone().map(|settings| {
            let is_same = |old: &Route| old.name == route.name && old.bloom == route.bloom;
            let old =
                before.into_iter().flat_map(|site| &site.lanes).find(|lane| is_same(&lane.source.route));
            Bloom::start(
                source.clone(),
                settings,
                engine.redis.clone(),
                old.and_then(|lane| lane.bloom.as_ref()),
            )
        });
        Self { source, preserve_host: upstream.settings.preserve_host, bloom }
    }
}
