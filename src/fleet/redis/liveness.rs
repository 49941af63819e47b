//! Tells a slow moment from an outage.
//!
//! A call that outlasts `redis.timeout` only raises a suspicion. Redis counts as away once a ping has
//! gone unanswered for a grace period after that. The sockets stay open even then, so calls resume
//! the moment that a paused Redis does.

use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::error::RedisError;

const HEARTBEAT: Duration = Duration::from_secs(1);
const SHORTEST_GRACE: Duration = Duration::from_millis(500);

pub(super) struct Liveness {
    pub(super) timeout: Duration,
    suspicion: Notify,
    is_away: AtomicBool,
    gone_away: Notify,
    /// Why the connection is beyond use, if it is.
    fault: OnceLock<RedisError>,
    failed: CancellationToken,
}

impl Liveness {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            suspicion: Notify::new(),
            is_away: AtomicBool::new(false),
            gone_away: Notify::new(),
            fault: OnceLock::new(),
            failed: CancellationToken::new(),
        }
    }

    /// How long a silence may go on after the timeout before it is an outage.
    pub(super) fn grace(&self) -> Duration {
        self.timeout.max(SHORTEST_GRACE)
    }

    /// Says that a call has outlasted the timeout.
    pub(super) fn suspect(&self) {
        self.suspicion.notify_one();
    }

    pub(super) fn is_away(&self) -> bool {
        self.is_away.load(SeqCst)
    }

    pub(super) async fn until_away(&self) {
        loop {
            let gone_away = pin!(self.gone_away.notified());
            if self.is_away() {
                return;
            }
            gone_away.await;
        }
    }

    fn go_away(&self) {
        self.is_away.store(true, SeqCst);
        self.gone_away.notify_waiters();
    }

    /// Gives the connection up for good.
    pub(super) fn fail(&self, why: RedisError) {
        self.fault.get_or_init(|| why);
        self.go_away();
        self.failed.cancel();
    }

    pub(super) fn has_failed(&self) -> bool {
        self.fault.get().is_some()
    }

    pub(super) async fn until_failed(&self) -> RedisError {
        self.failed.cancelled().await;
        self.error()
    }

    /// What a call fails with when Redis does not answer it.
    pub(super) fn error(&self) -> RedisError {
        self.fault.get().cloned().unwrap_or(RedisError::Away("no reply within redis.timeout".into()))
    }

    /// Pings now and then, and on every suspicion. Returns when a ping goes unanswered.
    pub(super) async fn until_silent(&self, client: &Client) {
        loop {
            let limit = match timeout(HEARTBEAT, self.suspicion.notified()).await {
                Ok(()) => self.grace(),
                Err(_) => self.timeout + self.grace(),
            };
            // The wait is in two halves, because a pause of this process ends a timer before the
            // reply has been read. It cannot end a timer that has yet to start.
            let mut ping = pin!(self.ping(client));
            if timeout(limit / 2, &mut ping).await.is_err() && timeout(limit / 2, ping).await.is_err() {
                self.go_away();
                return;
            }
        }
    }

    pub(super) async fn until_answering(&self, client: &Client) {
        self.ping(client).await;
        self.is_away.store(self.has_failed(), SeqCst);
    }

    /// Never returns if the ping fails, since that is the end of the connection.
    async fn ping(&self, client: &Client) {
        if let Err(error) = client.ping().await {
            self.fail(RedisError::of(&error));
            std::future::pending::<()>().await;
        }
    }
}
