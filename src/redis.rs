//! The fleet's shared state in Redis. The only user of fred.
//!
//! Every operation either answers within `redis.timeout` or says that Redis cannot help, and then
//! its caller goes on alone.

mod connection;
mod detour;
mod limits;
mod link;
mod log;
mod sentinel;
mod sessions;
mod settings;
mod store;
mod sweep;
mod wakeups;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fred::prelude::*;
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;

use self::connection::Connection;
pub(crate) use self::connection::RedisError;
pub(crate) use self::link::Health;
use self::link::Link;
use self::log::Log;
pub use self::log::Reach;
pub(crate) use self::sessions::SessionStore;
pub(crate) use self::settings::{RedisSettings, RedisUrl};
pub(crate) use self::store::{Address, Attempt, LEASE, Lock, Release, Wanting};
use self::wakeups::Wakeups;
use crate::policy::marker::Marker;
use crate::policy::mirror::Mirror;
use crate::tasks::Tasks;

/// The safety net under pub/sub, which may lose messages.
const POLL: Duration = Duration::from_secs(1);
/// How many learned ids the fleet remembers.
pub(crate) const LEARNED_IDS: usize = 200_000;

pub(crate) struct Redis {
    link: Link,
    prefix: String,
    channel: String,
    purges: Log,
    ids: Log,
    /// Only a fleet with Bloom filters keeps the log of ids.
    follows_ids: AtomicBool,
    nudge: Notify,
    wakeups: Wakeups,
    tasks: Tasks,
}

impl Redis {
    /// With no settings, this instance is the whole fleet.
    pub(crate) fn start(settings: Option<RedisSettings>, tasks: &Tasks) -> Arc<Self> {
        let prefix = settings.as_ref().map_or(RedisSettings::PREFIX, |settings| &settings.prefix).to_owned();
        let markers = settings.as_ref().map_or(RedisSettings::PURGE_LOG, |settings| settings.purge_log);
        // Pub/sub ignores the database number.
        let channel =
            format!("{prefix}:{}:events", settings.as_ref().map_or(0, |settings| settings.url.database()));
        let redis = Arc::new(Self {
            link: Link::new(settings),
            purges: Log::new(format!("{prefix}:purges"), channel.clone(), markers),
            ids: Log::new(format!("{prefix}:ids"), channel.clone(), LEARNED_IDS),
            follows_ids: AtomicBool::new(false),
            nudge: Notify::new(),
            wakeups: Wakeups::default(),
            tasks: tasks.clone(),
            prefix,
            channel,
        });
        let this = redis.clone();
        tasks.spawn_service(async move { this.link.supervise(|connection| this.attend(connection)).await });
        redis
    }

    pub(crate) fn purges(&self) -> &Mirror {
        &self.purges.mirror
    }

    pub(crate) fn ids(&self) -> &Mirror {
        &self.ids.mirror
    }

    pub(crate) async fn purge(&self, markers: &[Marker]) -> Reach {
        self.append(&self.purges, markers).await
    }

    /// Reads the purges that have been made but not yet heard of, if Redis can tell them.
    pub(crate) async fn catch_up(&self) {
        if let Ok(connection) = self.link.connection() {
            let _ = self.purges.sync(&connection).await;
        }
    }

    pub(crate) async fn learn_ids(&self, markers: &[Marker]) -> Reach {
        self.append(&self.ids, markers).await
    }

    /// Returns once the ids that the fleet has learned so far are here, if Redis can tell them.
    pub(crate) async fn follow_ids(&self) {
        self.follows_ids.store(true, Ordering::Relaxed);
        self.tried().await;
        if let Ok(connection) = self.link.connection() {
            let _ = self.ids.sync(&connection).await;
        }
    }

    /// Whether this instance is the whole fleet.
    pub(crate) fn is_off(&self) -> bool {
        self.link.is_off()
    }

    /// How far this instance's purges have got.
    pub(crate) fn reach(&self) -> Reach {
        if self.link.connection().is_err() && self.purges().owes(u64::MAX) {
            Reach::Queued
        } else {
            Reach::Fleet
        }
    }

    pub(crate) fn health(&self) -> Health {
        self.link.health()
    }

    /// Waits for the first attempt to reach Redis to end, either way.
    pub(crate) async fn tried(&self) {
        self.link.tried().await;
    }

    async fn append(&self, log: &Log, markers: &[Marker]) -> Reach {
        if markers.is_empty() {
            return Reach::Fleet;
        }
        if self.link.is_off() {
            log.mirror.append(markers);
            return Reach::Fleet;
        }
        let ticket = log.mirror.enqueue(markers);
        if let Ok(connection) = self.link.connection()
            && log.deliver(&connection, ticket).await.is_ok()
        {
            return Reach::Fleet;
        }
        log.mirror.promise(ticket);
        self.nudge.notify_one();
        Reach::Queued
    }

    /// Everything that is done over one connection, until it is lost.
    async fn attend(&self, connection: Arc<Connection>) -> Result<Infallible, RedisError> {
        let subscriber = self.link.connect().await?;
        let messages = subscriber.client.message_rx();
        subscriber.run(subscriber.client.subscribe(&self.channel)).await?;
        // `subscribe` returns before the server has agreed.
        subscriber.ping().await?;
        // A new connection may be to a server that has lost some of the log.
        self.ids.suspect();
        self.purges.suspect();
        self.purges.sync(&connection).await?;
        self.link.open(&connection);
        tokio::select! {
            error = self.listen(messages) => error,
            error = self.mirror(&connection) => error,
            error = subscriber.heartbeat() => error,
            error = self.sweep(&connection) => error,
        }
    }

    async fn listen(
        &self,
        mut messages: tokio::sync::broadcast::Receiver<fred::types::Message>,
    ) -> Result<Infallible, RedisError> {
        loop {
            match messages.recv().await {
                Ok(message) => match message.value.as_bytes() {
                    Some(b"log") | None => self.nudge.notify_one(),
                    Some(key) => self.wakeups.wake(key),
                },
                Err(RecvError::Lagged(_)) => {
                    self.nudge.notify_one();
                    self.wakeups.wake_all();
                }
                Err(RecvError::Closed) => return Err(RedisError::Away("the subscription ended".into())),
            }
        }
    }

    async fn mirror(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        loop {
            self.purges.sync(connection).await.or_else(RedisError::unless_passing)?;
            if self.follows_ids.load(Ordering::Relaxed) {
                self.ids.sync(connection).await.or_else(RedisError::unless_passing)?;
            }
            let _ = tokio::time::timeout(POLL, self.nudge.notified()).await;
        }
    }
}
