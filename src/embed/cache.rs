//! The library's handle on an engine, and its settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::error::Error;
use super::stats::Stats;
use crate::cache::Engine;
use crate::cache::memory::Memory;
use crate::fleet::Reach;
use crate::fleet::redis::{RedisSettings, RedisUrl};
use crate::policy::rules::{LONGEST, Rules};
use crate::purge::marker::KeyHash;
use crate::route::{Route, Routes, prefix_marker};
use crate::telemetry::metrics::RouteMetrics;
use crate::tls::{self, ClientTls, Identity};

/// The name of the route that values count as, in their keys and in the metrics.
pub(super) const VALUES_ROUTE: &str = "(values)";

/// A cache in memory, and in Redis if it has one. Clones share it.
///
/// It needs a Tokio runtime. While Redis is away it goes on alone, and it reconnects by itself.
#[derive(Clone)]
pub struct Cache(Arc<Running>);

/// Stops the engine's tasks when the last handle is dropped.
struct Running {
    engine: Arc<Engine>,
    /// They say how a URL's query is keyed, for purging by URL.
    routes: Arc<Routes>,
    value_metrics: Arc<RouteMetrics>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.engine.tasks.stop();
    }
}

/// The settings of a [`Cache`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    redis: Option<String>,
    prefix: String,
    ca: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    purge_wait: bool,
    timeout: Duration,
    purge_log: usize,
    memory: u64,
}

impl Cache {
    /// Starts with 256 MiB of memory and no Redis.
    pub fn builder() -> Builder {
        Builder {
            redis: None,
            prefix: RedisSettings::PREFIX.into(),
            ca: None,
            identity: None,
            purge_wait: true,
            timeout: RedisSettings::TIMEOUT,
            purge_log: RedisSettings::PURGE_LOG,
            memory: Memory::DEFAULT_SIZE,
        }
    }

    /// Removes every value and response that has `tag`, on every instance.
    ///
    /// Proxies that use the same Redis and prefix remove their entries with that tag too.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), herdless::Error> {
    /// # let cache = herdless::Cache::builder().connect().await?;
    /// let policy = herdless::Policy::new(Duration::from_secs(60)).tag("menus");
    /// cache.set("menu:1", &policy, &"soup").await?;
    ///
    /// cache.invalidate_tag("menus").await;
    ///
    /// let load = || async { Ok::<_, std::io::Error>(Some("stew".to_owned())) };
    /// assert_eq!(cache.get_or_refresh("menu:1", &policy, load).await?.value.unwrap(), "stew");
    /// # Ok(())
    /// # }
    /// ```
    pub async fn invalidate_tag(&self, tag: &str) -> Reach {
        self.engine().purge(&[KeyHash::tag(tag.as_bytes()).into()]).await
    }

    /// Removes the responses for a URL, on every instance and under every host.
    ///
    /// `/shop/1` covers that path with any query, and `/search?q=soup` covers only that query.
    ///
    /// # Errors
    ///
    /// [`Error::Url`] if `url` is neither a path nor a whole `http` or `https` URL.
    pub async fn invalidate_url(&self, url: &str) -> Result<Reach, Error> {
        Ok(self.engine().purge(&self.0.routes.url_markers(url).map_err(Error::url)?).await)
    }

    /// Removes the responses for every path that starts with `prefix`, on every instance and under every host.
    ///
    /// # Errors
    ///
    /// [`Error::Url`] if `prefix` is not the start of a path.
    pub async fn invalidate_prefix(&self, prefix: &str) -> Result<Reach, Error> {
        Ok(self.engine().purge(&[prefix_marker(prefix).map_err(Error::url)?]).await)
    }

    /// This instance's figures, over all its values, layers and routes.
    #[must_use]
    pub fn stats(&self) -> Stats {
        Stats::of(self.engine())
    }

    /// Stops the cache for all its clones. Call it last, once the program has stopped taking requests.
    ///
    /// It waits up to `timeout` for running loaders and writes, and for Redis to take the purges that
    /// were queued while it was away. [`Reach::Queued`] means that some of those purges are lost.
    /// Merely dropping the cache waits for nothing.
    pub async fn shutdown(self, timeout: Duration) -> Reach {
        self.engine().shut_down(timeout.min(LONGEST)).await
    }

    pub(super) fn new(engine: Arc<Engine>, routes: Arc<Routes>) -> Self {
        Self(Arc::new(Running { value_metrics: engine.metrics.route(VALUES_ROUTE), engine, routes }))
    }

    pub(super) fn value_metrics(&self) -> &Arc<RouteMetrics> {
        &self.0.value_metrics
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }
}

impl Builder {
    /// Shares entries, locks and purges through Redis 7 or later.
    ///
    /// The scheme is `redis`, `rediss`, `redis-sentinel` or `redis-cluster`.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Self { redis: Some(url.into()), ..self }
    }

    /// What its keys in Redis start with: `herdless` unless set. Unrelated programs need one each.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// A PEM file of certificates to trust for `rediss`, besides the system's.
    pub fn redis_ca(self, file: impl Into<PathBuf>) -> Self {
        Self { ca: Some(file.into()), ..self }
    }

    /// PEM files of a certificate and its key, for a `rediss` server that asks its clients for one.
    pub fn redis_client_certificate(self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((cert.into(), key.into())), ..self }
    }

    /// Whether a purge returns only once the other instances have applied it: true unless set.
    pub fn purge_wait(self, wait: bool) -> Self {
        Self { purge_wait: wait, ..self }
    }

    /// How long a purge waits for a silent instance: 250 ms unless set. Redis counts as away if a
    /// command takes longer than this, and it then stays silent for as long again, or half a second if that is more.
    pub fn redis_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST), ..self }
    }

    /// How many purged keys and tags Redis remembers: 100,000 unless set. An entry is dropped if that
    /// many more are purged before it could be checked against them.
    pub fn purge_log(self, markers: usize) -> Self {
        Self { purge_log: markers.clamp(1, usize::MAX / 2), ..self }
    }

    /// The size of the memory tier. 0 turns it off.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Starts the cache, and waits for the first attempt to reach Redis to end.
    ///
    /// # Errors
    ///
    /// [`Error::Settings`] for a bad URL, prefix or certificate file. A Redis that does not answer is not an error.
    pub async fn connect(self) -> Result<Cache, Error> {
        RedisSettings::check_prefix(&self.prefix).map_err(Error::settings)?;
        let url =
            self.redis.map(|url| url.trim().parse::<RedisUrl>()).transpose().map_err(Error::settings)?;
        let ca = self
            .ca
            .as_deref()
            .map(tls::certificates)
            .transpose()
            .map_err(Error::settings)?
            .unwrap_or_default();
        let identity = self
            .identity
            .map(|(cert, key)| Identity::load(&cert, &key))
            .transpose()
            .map_err(Error::settings)?;
        let redis = url.map(|url| RedisSettings {
            url,
            prefix: self.prefix,
            timeout: self.timeout,
            purge_log: self.purge_log,
            purge_wait: self.purge_wait,
            tls: ClientTls { ca, identity },
        });
        let routes = Routes::new(Route::plain(Route::DEFAULT_NAME, Rules::default(), [""]));
        let cache = Cache::new(Engine::start(self.memory, redis), Arc::new(routes));
        cache.engine().fleet.link.tried().await;
        Ok(cache)
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache")
            .field("redis", &self.engine().fleet.link.health().state)
            .finish_non_exhaustive()
    }
}

/// Without the URL, which may have a password.
impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("prefix", &self.prefix)
            .field("memory", &self.memory)
            .finish_non_exhaustive()
    }
}
