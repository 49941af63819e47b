//! Keeps a connection to Redis up, and says once when it goes and once when it returns.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fred::prelude::*;
use fred::types::config::Server;
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::error::RedisError;
use super::sentinel;
use super::settings::RedisSettings;
use crate::clock::Moment;

const RETRY: Duration = Duration::from_millis(200);
/// A Redis at its limit takes some writes as keys expire, which is not yet room.
const ROOM_AFTER: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub(crate) struct Health {
    pub(crate) state: &'static str,
    pub(crate) outages: u64,
}

pub(crate) struct Link {
    settings: Option<RedisSettings>,
    /// Made at the first attempt, and kept up to date with a cluster's nodes.
    config: Mutex<Option<Config>>,
    current: ArcSwapOption<Connection>,
    away: AtomicBool,
    outages: AtomicU64,
    last_full: Mutex<Option<Moment>>,
    tried: CancellationToken,
}

impl Link {
    pub(crate) fn new(settings: Option<RedisSettings>) -> Self {
        Self {
            settings,
            config: Mutex::default(),
            current: ArcSwapOption::empty(),
            away: AtomicBool::new(false),
            outages: AtomicU64::new(0),
            last_full: Mutex::default(),
            tried: CancellationToken::new(),
        }
    }

    pub(crate) fn is_off(&self) -> bool {
        self.settings.is_none()
    }

    pub(crate) fn connection(&self) -> Result<Arc<Connection>, RedisError> {
        self.current
            .load_full()
            .filter(|connection| connection.is_sound())
            .ok_or(RedisError::Away("away".into()))
    }

    /// Just after start, this waits a little for the first attempt, which is likely to succeed.
    pub(crate) async fn first_connection(&self) -> Result<Arc<Connection>, RedisError> {
        match (self.connection(), &self.settings) {
            (Err(_), Some(settings)) if !self.tried.is_cancelled() => {
                let _ = Box::pin(tokio::time::timeout(settings.timeout, self.tried())).await;
                self.connection()
            }
            (connection, _) => connection,
        }
    }

    pub(crate) async fn tried(&self) {
        if !self.is_off() {
            self.tried.cancelled().await;
        }
    }

    pub(crate) fn health(&self) -> Health {
        let state = match self.connection() {
            _ if self.is_off() => "off",
            Err(_) => "away",
            Ok(_) if self.last_full.lock().is_some() => "full",
            Ok(_) => "up",
        };
        Health { state, outages: self.outages.load(Relaxed) }
    }

    /// Hands each new connection to `attend`, which calls [`Self::open`] when requests may use it.
    pub(crate) async fn supervise<F>(&self, attend: impl Fn(Arc<Connection>) -> F)
    where
        F: Future<Output = Result<Infallible, RedisError>>,
    {
        let Some(settings) = &self.settings else { return };
        loop {
            let error = match self.connect().await.map(Arc::new) {
                Ok(connection) => {
                    let error = tokio::select! {
                        Err(error) = attend(connection.clone()) => error,
                        error = connection.closed() => error,
                        error = sentinel::deposed(&connection, settings.timeout) => error,
                    };
                    connection.close(error.clone());
                    error
                }
                Err(error) => error,
            };
            self.current.store(None);
            if !self.away.swap(true, Relaxed) {
                self.outages.fetch_add(1, Relaxed);
                tracing::warn!(redis = %settings.url, "Redis is away, so this instance goes on alone: {error}");
            }
            self.tried.cancel();
            tokio::time::sleep(RETRY).await;
        }
    }

    pub(crate) async fn connect(&self) -> Result<Connection, RedisError> {
        let settings = self.settings.as_ref().ok_or(RedisError::Away("not configured".into()))?;
        let known = self.config.lock().clone();
        let mut config =
            known.map_or_else(|| settings.config(), Ok).map_err(|e| RedisError::Away(e.into()))?;
        // Another node goes first next time, in case this one hangs.
        if let ServerConfig::Clustered { hosts, .. } | ServerConfig::Sentinel { hosts, .. } =
            &mut config.server
        {
            hosts.rotate_left(1);
        }
        *self.config.lock() = Some(config.clone());
        let connection = Connection::open(config, settings.timeout).await?;
        self.remember(connection.primaries());
        Ok(connection)
    }

    /// The nodes in the URL may be the ones that die.
    fn remember(&self, primaries: Vec<Server>) {
        if let Some(Config { server: ServerConfig::Clustered { hosts, .. }, .. }) = &mut *self.config.lock() {
            for primary in primaries {
                if !hosts.contains(&primary) {
                    hosts.push(primary);
                }
            }
        }
    }

    pub(crate) fn open(&self, connection: &Arc<Connection>) {
        self.current.store(Some(connection.clone()));
        if let Some(settings) = &self.settings {
            let news = if self.away.swap(false, Relaxed) { "Redis is back" } else { "Redis is connected" };
            tracing::info!(redis = %settings.url, "{news}");
        }
        self.tried.cancel();
    }

    /// Learns from a write whether Redis has room.
    pub(crate) fn wrote<T>(&self, result: Result<T, RedisError>) -> Result<T, RedisError> {
        let mut last_full = self.last_full.lock();
        match (&result, *last_full) {
            (Err(RedisError::Full), since) => {
                *last_full = Some(Moment::now());
                if since.is_none() {
                    tracing::warn!(
                        "Redis is full, so this instance fills for itself; raise maxmemory or let it evict"
                    );
                }
            }
            (Ok(_), Some(at)) if at.elapsed() > ROOM_AFTER => {
                *last_full = None;
                tracing::info!("Redis has room again");
            }
            _ => {}
        }
        result
    }
}
