//! A running instance: its wiring, its reloads and its shutdown.

pub(crate) mod admin;
pub(crate) mod advice;
pub(crate) mod cli;
pub(crate) mod demo;
mod error;
mod health_path;
mod listener;
#[cfg(feature = "opentelemetry")]
pub(crate) mod otlp;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::admin::{Instance, Readiness, Reloaded};
use self::error::ServerError;
use self::health_path::HealthPath;
pub(crate) use self::listener::{ConnectionSettings, Listener, bind, for_every_peer};
use crate::address::Address;
use crate::clock::Moment;
use crate::fleet::Reach;
use crate::fleet::redis::RedisSettings;
use crate::proxy::config::{AdminSettings, Config, Inputs, ServerSettings};
use crate::proxy::running::RunningProxy;

const ADMIN_CONNECTIONS: usize = 512;
/// How long a shutdown waits for Redis to come back, if purges are queued for it.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

pub(crate) struct Server {
    inputs: Inputs,
    fixed: Fixed,
    settings: ServerSettings,
    instance: Arc<Instance>,
    health_path: Arc<HealthPath>,
    listener: Listener,
    admin_listener: Listener,
    signals: Signals,
    reloads: mpsc::Receiver<Reloaded>,
}

/// The settings that a reload cannot change.
struct Fixed {
    listen: Address,
    max_connections: usize,
    admin: AdminSettings,
    redis: Option<RedisSettings>,
    memory: u64,
}

struct Signals {
    hang_up: Signal,
    interrupt: Signal,
    terminate: Signal,
}

impl Server {
    /// Returns once both listeners are open.
    pub(crate) fn start(inputs: Inputs) -> Result<Self, ServerError> {
        let config = inputs.load()?;
        let fixed = Fixed::of(&config);
        let signals = Signals::watch().map_err(ServerError::Signals)?;
        // The limit on open files is often only 1024. If it cannot be raised, the proxy runs within it.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let socket = bind(&fixed.listen, "--listen, or `listen` in [server]")?;
        let admin_socket = bind(&fixed.admin.listen.into(), "--admin-listen, or `listen` in [admin]")?;

        let (settings, token) = (config.server.clone(), config.admin.token.clone());
        let proxy = RunningProxy::start(config)?;
        let health_path = Arc::new(HealthPath::new(settings.health_path.clone()));
        let for_peer = {
            let (health_path, frontend) = (health_path.clone(), proxy.frontend());
            move |peer| health_path.before(frontend.for_connection(peer))
        };
        let listener =
            Listener::start(socket, for_peer, fixed.max_connections, connection_settings(&settings));
        let (reload, reloads) = mpsc::channel(1);
        let instance = Arc::new(Instance::new(
            proxy,
            &listener.address,
            token,
            listener.counter(),
            reload,
            health_path.readiness.clone(),
        ));
        let admin_listener = Listener::start(
            admin_socket,
            for_every_peer(admin::router(instance.clone())),
            ADMIN_CONNECTIONS,
            ConnectionSettings::default(),
        );
        tracing::info!(proxy = %listener.address, admin = %admin_listener.address, "listening");

        instance.site().engine.tasks.spawn_service(admin::keep_reporting(instance.clone()));
        tokio::spawn(become_ready(instance.clone()));
        Ok(Self {
            inputs,
            fixed,
            settings,
            instance,
            health_path,
            listener,
            admin_listener,
            signals,
            reloads,
        })
    }

    /// The addresses of the proxy's listener and of the admin listener.
    pub(crate) fn addresses(&self) -> (&Address, &Address) {
        (&self.listener.address, &self.admin_listener.address)
    }

    /// Serves until it is told to stop.
    pub(crate) async fn run(mut self) {
        loop {
            tokio::select! {
                _ = self.signals.terminate.recv() => break,
                _ = self.signals.interrupt.recv() => break,
                _ = self.signals.hang_up.recv() => drop(self.reload().await),
                Some(reply) = self.reloads.recv() => drop(reply.send(self.reload().await)),
            }
        }
        self.shut_down().await;
    }

    /// Returns the settings that have changed in the file but not here.
    async fn reload(&mut self) -> Result<Vec<&'static str>, ServerError> {
        let result = self.swap().await;
        self.instance.reload_failed.store(result.is_err(), Ordering::Relaxed);
        match &result {
            Ok(kept) if kept.is_empty() => tracing::info!("reloaded"),
            Ok(kept) => tracing::warn!(restart_needed = kept.join(", "), "reloaded"),
            Err(error) => tracing::error!(error = error.to_string(), "reload failed, so nothing has changed"),
        }
        result
    }

    async fn swap(&mut self) -> Result<Vec<&'static str>, ServerError> {
        let inputs = self.inputs.clone();
        let config = tokio::task::spawn_blocking(move || inputs.load()).await??;
        let restart_needed = self.fixed.differences(&Fixed::of(&config));
        let settings = config.server.clone();
        self.instance.proxy.reload(config)?;
        self.instance.site().engine.metrics.reloaded();
        self.listener.configure(connection_settings(&settings));
        self.health_path.set(settings.health_path.clone());
        self.settings = settings;
        Ok(restart_needed)
    }

    async fn shut_down(mut self) {
        tracing::info!("draining");
        self.instance.set_readiness(Readiness::Draining);
        self.reloads.close();
        self.instance.proxy.stop_warming();
        let engine = self.instance.site().engine.clone();
        let ServerSettings { drain_delay, drain_timeout, .. } = self.settings;
        let deadline = Moment::now() + drain_delay + drain_timeout;
        let drain = async {
            sleep(drain_delay).await;
            let finishing = async {
                self.listener.drain().await;
                engine.tasks.finished().await;
            };
            timeout(drain_timeout, finishing).await.is_ok()
        };
        let drained = tokio::select! {
            drained = drain => drained,
            // A second Ctrl-C skips the wait.
            _ = self.signals.interrupt.recv() => false,
        };
        if !drained {
            tracing::warn!("giving up on what is still in flight");
        }
        let time_left =
            if drained { deadline.since(Moment::now()).min(LONGEST_FLUSH) } else { Duration::ZERO };
        if engine.shut_down(time_left).await == Reach::Queued {
            tracing::warn!(
                "Redis is away, so other instances will not hear of the purges that were queued here"
            );
        }
        tracing::info!("stopped");
    }
}

fn connection_settings(server: &ServerSettings) -> ConnectionSettings {
    ConnectionSettings { tls: server.tls.clone(), idle_timeout: server.idle_timeout }
}

async fn become_ready(instance: Arc<Instance>) {
    instance.proxy.ready().await;
    instance.set_readiness(Readiness::Ready);
}

impl Fixed {
    fn of(config: &Config) -> Self {
        Self {
            listen: config.server.listen.clone(),
            max_connections: config.server.max_connections,
            admin: config.admin.clone(),
            redis: config.redis.clone(),
            memory: config.memory,
        }
    }

    fn differences(&self, other: &Self) -> Vec<&'static str> {
        let compared = [
            ("server.listen", self.listen == other.listen),
            ("server.max_connections", self.max_connections == other.max_connections),
            ("admin.listen", self.admin.listen == other.admin.listen),
            ("admin.token", self.admin.token == other.admin.token),
            ("redis", self.redis == other.redis),
            ("memory.size", self.memory == other.memory),
        ];
        compared.into_iter().filter_map(|(name, same)| (!same).then_some(name)).collect()
    }
}

impl Signals {
    fn watch() -> std::io::Result<Self> {
        Ok(Self {
            hang_up: signal(SignalKind::hangup())?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }
}
