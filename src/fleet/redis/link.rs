//! Keeps a connection to Redis up, and logs once when Redis goes away and once when it returns.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Purpose};
use super::dial::Dialer;
use super::error::RedisError;
use super::sentinel;
use super::settings::RedisSettings;
use crate::clock::Moment;

/// The least time between the starts of two attempts to connect.
const RETRY: Duration = Duration::from_millis(200);
/// How often a brief attempt to connect is made, and how long it lasts.
const BRIEF_ATTEMPT: Duration = Duration::from_secs(1);
/// A Redis at its memory limit takes some writes as keys expire. It has room only once it has
/// refused none for this long.
const ROOM_AFTER: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub(crate) struct Health {
    pub(crate) state: &'static str,
    pub(crate) outages: u64,
}

pub(crate) struct Link {
    /// `None` if no Redis is configured.
    dialer: Option<Dialer>,
    current: ArcSwapOption<Connection>,
    is_away: AtomicBool,
    /// The connection stands, but this instance has stopped hearing purges through it.
    is_stalled: AtomicBool,
    outages: AtomicU64,
    /// When the last connection was given up.
    lost: Mutex<Moment>,
    /// Notified when a connection opens, or answers again after a silence.
    back: Notify,
    last_full: Mutex<Option<Moment>>,
    tried: CancellationToken,
}

impl Link {
    pub(crate) fn new(settings: Option<RedisSettings>, purpose: Purpose) -> Self {
        Self {
            dialer: settings.map(|settings| Dialer::new(settings, purpose)),
            current: ArcSwapOption::empty(),
            is_away: AtomicBool::new(false),
            is_stalled: AtomicBool::new(false),
            outages: AtomicU64::new(0),
            lost: Mutex::new(Moment::now()),
            back: Notify::new(),
            last_full: Mutex::default(),
            tried: CancellationToken::new(),
        }
    }

    /// Whether no Redis is configured, so that this instance is the whole fleet.
    pub(crate) fn is_off(&self) -> bool {
        self.dialer.is_none()
    }

    pub(crate) fn connection(&self) -> Result<Arc<Connection>, RedisError> {
        let current = self.current.load_full();
        current.filter(|connection| !connection.liveness.is_away()).ok_or(RedisError::Away("away".into()))
    }

    /// Just after the start, this waits a little for the first attempt, which is likely to succeed.
    pub(crate) async fn first_connection(&self) -> Result<Arc<Connection>, RedisError> {
        match (self.connection(), &self.dialer) {
            (Err(_), Some(dialer)) if !self.tried.is_cancelled() => {
                let _ = Box::pin(timeout(dialer.settings.timeout, self.tried())).await;
                self.connection()
            }
            (connection, _) => connection,
        }
    }

    /// If a connection was lost less than `limit` ago, this waits out the rest of that time for the
    /// next. A planned failover takes no longer. A Redis that has fallen silent is not waited for.
    pub(crate) async fn connection_within(&self, limit: Duration) -> Result<Arc<Connection>, RedisError> {
        let back = pin!(self.back.notified());
        let lost = match &*self.current.load() {
            Some(connection) if connection.liveness.has_failed() => Moment::now(),
            Some(_) => return self.connection(),
            None => *self.lost.lock(),
        };
        if lost.elapsed() < limit {
            let _ = timeout(limit.saturating_sub(lost.elapsed()), back).await;
        }
        self.connection()
    }

    /// Waits for as long as Redis is away.
    pub(crate) async fn until_connected(&self) {
        loop {
            let back = pin!(self.back.notified());
            if self.connection().is_ok() {
                return;
            }
            back.await;
        }
    }

    /// Waits for the first attempt to reach Redis to end, either way.
    pub(crate) async fn tried(&self) {
        if !self.is_off() {
            self.tried.cancelled().await;
        }
    }

    /// Whether Redis has lately refused a write for lack of memory.
    pub(crate) fn is_full(&self) -> bool {
        self.last_full.lock().is_some()
    }

    pub(crate) fn health(&self) -> Health {
        let state = match self.connection() {
            _ if self.is_off() => "off",
            Err(_) => "away",
            Ok(_) if self.is_stalled.load(Relaxed) => "stalled",
            Ok(_) if self.is_full() => "full",
            Ok(_) => "up",
        };
        Health { state, outages: self.outages.load(Relaxed) }
    }

    /// Hands each new connection to `attend`, which calls [`Self::open`] when requests may use it.
    pub(crate) async fn supervise<F>(&self, attend: impl Fn(Arc<Connection>) -> F)
    where
        F: Future<Output = Result<Infallible, RedisError>>,
    {
        let Some(dialer) = &self.dialer else { return };
        let mut connection = self.connect(dialer).await;
        loop {
            let opened = Moment::now();
            let ended = tokio::select! {
                biased;
                error = connection.until_failed() => Err(error),
                error = sentinel::deposed(&connection, &dialer.settings) => Err(error),
                replacement = self.outlast_silences(&connection, dialer) => Ok(replacement),
                Err(error) = attend(connection.clone()) => Err(error),
                never = self.watch_for_room(&connection) => match never {},
            };
            connection.close(RedisError::Away("the connection closed".into()));
            if self.current.load().is_some() {
                *self.lost.lock() = Moment::now();
            }
            self.current.store(None);
            connection = match ended {
                Ok(replacement) => replacement,
                Err(error) => {
                    self.note_away(dialer, &error);
                    sleep(RETRY.saturating_sub(opened.elapsed())).await;
                    self.connect(dialer).await
                }
            };
        }
    }

    /// An attempt can be stuck for long on an address that has gone silent, so brief ones run beside it.
    async fn connect(&self, dialer: &Dialer) -> Arc<Connection> {
        let full_attempts = async {
            loop {
                match Box::pin(dialer.dial()).await {
                    Ok(connection) => return connection,
                    Err(error) => self.note_away(dialer, &error),
                }
                sleep(RETRY).await;
            }
        };
        let brief_attempts = async {
            let mut due = interval_at(Instant::now() + BRIEF_ATTEMPT, BRIEF_ATTEMPT);
            due.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                due.tick().await;
                if let Ok(Ok(connection)) = Box::pin(timeout(BRIEF_ATTEMPT, dialer.dial())).await {
                    return connection;
                }
            }
        };
        Arc::new(tokio::select! {
            biased;
            connection = full_attempts => connection,
            connection = brief_attempts => connection,
        })
    }

    /// A silent Redis may be paused, or it may have been replaced. So this waits for both: for the
    /// old connection to answer again, and for a new one, which it returns if that comes first.
    async fn outlast_silences(&self, connection: &Connection, dialer: &Dialer) -> Arc<Connection> {
        let Connection { liveness, control, .. } = connection;
        loop {
            liveness.until_silent(control).await;
            self.note_away(dialer, &liveness.error());
            tokio::select! {
                biased;
                () = liveness.until_answering(control) => self.note_back(),
                replacement = self.connect(dialer) => return replacement,
            }
        }
    }

    /// Without this, an instance that has nothing to store would take Redis to be full for ever.
    async fn watch_for_room(&self, connection: &Connection) -> Infallible {
        loop {
            sleep(ROOM_AFTER).await;
            if self.is_full() {
                let _ = self.wrote(connection.control().check_room().await);
            }
        }
    }

    pub(crate) fn open(&self, connection: &Arc<Connection>) {
        self.current.store(Some(connection.clone()));
        self.note_back();
        self.tried.cancel();
    }

    /// Counts an outage that the connection has not shown yet, and may be too short to.
    pub(crate) fn note_stall(&self) {
        if self.connection().is_ok() && !self.is_stalled.swap(true, Relaxed) {
            self.outages.fetch_add(1, Relaxed);
            tracing::warn!("Redis has stalled, so this instance serves without hearing purges");
        }
    }

    pub(crate) fn note_end_of_stall(&self) {
        if self.is_stalled.swap(false, Relaxed) {
            tracing::info!("Redis is heard again");
        }
    }

    fn note_away(&self, dialer: &Dialer, error: &RedisError) {
        if !self.is_away.swap(true, Relaxed) {
            // A stall that has come to this is one outage, not two.
            self.outages.fetch_add((!self.is_stalled.swap(false, Relaxed)).into(), Relaxed);
            tracing::warn!(redis = %dialer.settings.url, "Redis is away, so this instance goes on alone: {error}");
        }
        self.tried.cancel();
    }

    fn note_back(&self) {
        if let (Some(dialer), Ok(_)) = (&self.dialer, self.connection()) {
            let news = if self.is_away.swap(false, Relaxed) { "Redis is back" } else { "Redis is connected" };
            tracing::info!(redis = %dialer.settings.url, "{news}");
            self.back.notify_waiters();
        }
    }

    /// Learns from a write whether Redis has room.
    pub(crate) fn wrote<T>(&self, result: Result<T, RedisError>) -> Result<T, RedisError> {
        let mut last_full = self.last_full.lock();
        match (&result, *last_full) {
            (Err(RedisError::Full), since) => {
                *last_full = Some(Moment::now());
                if since.is_none() {
                    tracing::warn!(
                        "Redis is full, so this instance fetches for itself; raise maxmemory or let it evict"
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
