//! A proxy that is running, less its listeners: the engine, the present routes, and the tasks that
//! warm entries and follow PostgreSQL. The server and the library's `Proxy` are both built on it.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::cache::Engine;
use crate::cache::frontend::Frontend;
use crate::fleet::redis::RedisSettings;
use crate::proxy::config::{Config, fleet_hash};
use crate::proxy::gateway::{Peer, Site, SiteError};
use crate::proxy::postgres::{PostgresSettings, Relay};
use crate::proxy::warm::{self, WarmSettings};

/// The longest that `[warm]` keeps a proxy from being ready.
const LONGEST_WARM_UP: Duration = Duration::from_secs(30);

pub(crate) struct RunningProxy {
    site: Arc<ArcSwap<Site>>,
    pub(crate) postgres: ArcSwapOption<Relay>,
    /// As at the start, since no reload changes them.
    redis: Option<RedisSettings>,
    config_hash: Mutex<String>,
    warmer: Mutex<Option<AbortOnDropHandle<()>>>,
    /// Cancelled once `[warm]` has been tried for the first time.
    warmed: CancellationToken,
}

impl RunningProxy {
    pub(crate) fn start(config: Config) -> Result<Self, SiteError> {
        log_warnings(&config);
        let config_hash = Mutex::new(fleet_hash(&config.site, config.redis.as_ref()));
        let engine = Engine::start(config.memory, config.redis.clone());
        let site = Site::new(config.site, &engine, None).inspect_err(|_| engine.tasks.stop())?;
        let proxy = Self {
            site: Arc::new(ArcSwap::from_pointee(site)),
            postgres: ArcSwapOption::empty(),
            redis: config.redis,
            config_hash,
            warmer: Mutex::default(),
            warmed: CancellationToken::new(),
        };
        proxy.start_tasks(config.warm, config.postgres, false);
        Ok(proxy)
    }

    /// Swaps in a new config's routes and upstreams. Entries and connections are kept.
    pub(crate) fn reload(&self, config: Config) -> Result<(), SiteError> {
        log_warnings(&config);
        let (before, config_hash) = (self.site(), fleet_hash(&config.site, self.redis.as_ref()));
        self.site.store(Arc::new(Site::new(config.site, &before.engine, Some(&before))?));
        *self.config_hash.lock() = config_hash;
        self.start_tasks(config.warm, config.postgres, true);
        Ok(())
    }

    fn start_tasks(&self, warm: WarmSettings, postgres: Option<PostgresSettings>, is_reload: bool) {
        let site = self.site();
        // A relay whose settings have not changed keeps its connection.
        if self.postgres.load().as_ref().map(|relay| &*relay.settings) != postgres.as_ref() {
            let relay = postgres.map(|settings| Relay::start(settings, &site.engine, is_reload));
            self.postgres.store(relay.map(Arc::new));
        }
        let warmed = self.warmed.clone().drop_guard();
        *self.warmer.lock() =
            Some(AbortOnDropHandle::new(tokio::spawn(warm::run(site, warm, || drop(warmed)))));
    }

    pub(crate) fn config_hash(&self) -> String {
        self.config_hash.lock().clone()
    }

    pub(crate) fn site(&self) -> Arc<Site> {
        self.site.load_full()
    }

    /// The service for clients' requests. It takes them to come from an unknown address, until
    /// [`Frontend::for_connection`] says otherwise.
    pub(crate) fn frontend(&self) -> Frontend<Site> {
        Frontend::new(
            self.site.clone(),
            Peer::new(std::net::Ipv4Addr::UNSPECIFIED.into(), self.site().secure),
        )
    }

    /// Returns once Redis, PostgreSQL and `[warm]` have each been tried, with or without success.
    pub(crate) async fn ready(&self) {
        let site = self.site();
        site.engine.fleet.link.tried().await;
        if let Some(sessions) = &site.sessions {
            sessions.tried().await;
        }
        drop(site);
        if let Some(relay) = self.postgres.load_full() {
            relay.tried().await;
        }
        let _ = tokio::time::timeout(LONGEST_WARM_UP, self.warmed.cancelled()).await;
    }

    pub(crate) fn stop_warming(&self) {
        self.warmer.lock().take();
    }
}

fn log_warnings(config: &Config) {
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
}
