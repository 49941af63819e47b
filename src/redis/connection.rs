//! One fred client, used until its first fault and then thrown away.
//!
//! fred never reconnects or retries here. Left to itself it queues commands without bound, runs
//! them long after their callers have gone, and does not notice a frozen server.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use fred::prelude::*;
use fred::types::config::PerformanceConfig;
use futures_util::FutureExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::POLL;
use super::detour::Detour;
use crate::clock::Moment;

/// What fred says of `MOVED` and `ASK` when it may follow neither. After `MOVED` it has the new map.
const REDIRECTED: &str = "Too many redirections.";
/// How many more timeouts a command gets while the replies to others keep coming.
const MOST_REPRIEVES: u8 = 3;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RedisError {
    #[error("{0}")]
    Away(std::borrow::Cow<'static, str>),
    /// The ACL forbids this one call.
    #[error("{0}")]
    Denied(String),
    #[error("out of memory")]
    Full,
    /// The key holds another type.
    #[error("a key holds a value of the wrong type")]
    Junk,
    /// The key's slot is on the move.
    #[error("the cluster is resharding")]
    Moving,
}

impl RedisError {
    /// Forgives a fault that will pass by itself.
    pub(super) fn unless_passing(self) -> Result<(), Self> {
        if matches!(self, Self::Away(_) | Self::Denied(_)) { Err(self) } else { Ok(()) }
    }
}

impl From<Error> for RedisError {
    fn from(error: Error) -> Self {
        let details = error.details();
        match details.split(' ').next() {
            Some("OOM") => Self::Full,
            Some("WRONGTYPE") => Self::Junk,
            Some("NOPERM") => Self::Denied(details.into()),
            Some("TRYAGAIN") => Self::Moving,
            _ if details == REDIRECTED => Self::Moving,
            Some(code @ ("NOAUTH" | "WRONGPASS")) => Self::Away(
                format!("{code}: Redis refused the password; give it as redis://USER:PASSWORD@HOST").into(),
            ),
            _ => Self::Away(details.to_owned().into()),
        }
    }
}

/// A Lua script and its SHA-1.
pub(super) type Script = LazyLock<(&'static str, fred::bytes_utils::Str)>;

macro_rules! script {
    ($file:literal) => {
        std::sync::LazyLock::new(|| (include_str!($file), fred::util::sha1_hash(include_str!($file)).into()))
    };
}
pub(super) use script;

pub(super) struct Connection {
    pub(super) client: Client,
    timeout: Duration,
    /// Redis's clock less ours, in microseconds.
    offset: AtomicI64,
    replies: AtomicU64,
    fault: OnceLock<RedisError>,
    ended: CancellationToken,
    router: AbortOnDropHandle<()>,
    detour: OnceLock<Detour>,
}

impl Connection {
    pub(super) async fn open(config: Config, patience: Duration) -> Result<Self, RedisError> {
        let step = (patience * 2).max(Duration::from_millis(500));
        let tuning = ConnectionConfig {
            connection_timeout: step,
            internal_command_timeout: step,
            max_redirections: 0,
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let performance =
            PerformanceConfig { broadcast_channel_capacity: 1024, ..PerformanceConfig::default() };
        let client = Client::new(config, Some(performance), Some(tuning), None);

        let ended = CancellationToken::new();
        // Polled once before connecting, because it hears only of what happens after that.
        let watcher = client.clone();
        let mut connected = pin!(watcher.wait_for_connect());
        let _ = connected.as_mut().now_or_never();
        let (router, ends) = (AbortOnDropHandle::new(client.connect()), ended.clone().drop_guard());
        let router = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = router.await;
            drop(ends);
        }));
        timeout(step * 6, connected).await.map_err(|_| RedisError::Away("connecting timed out".into()))??;
        Ok(Self {
            client,
            timeout: patience,
            offset: AtomicI64::new(0),
            replies: AtomicU64::new(0),
            fault: OnceLock::new(),
            ended,
            router,
            detour: OnceLock::new(),
        })
    }

    pub(super) fn is_sound(&self) -> bool {
        self.fault.get().is_none()
    }

    /// Fails every command that is waiting, and any that comes later.
    pub(super) fn close(&self, why: RedisError) {
        self.fault.get_or_init(|| why);
        self.router.abort();
    }

    pub(super) async fn closed(&self) -> RedisError {
        self.ended.cancelled().await;
        self.fault.get_or_init(|| RedisError::Away("the connection closed".into())).clone()
    }

    /// Boxes `command`, since fred's futures take kilobytes and every caller's would grow by three of them.
    pub(super) fn run<T>(
        &self,
        command: impl Future<Output = FredResult<T>>,
    ) -> impl Future<Output = Result<T, RedisError>> {
        self.watch(Box::pin(command))
    }

    async fn watch<T>(
        &self,
        mut command: impl Future<Output = FredResult<T>> + Unpin,
    ) -> Result<T, RedisError> {
        if let Some(fault) = self.fault.get() {
            return Err(fault.clone());
        }
        // A reply may be queued behind large ones. On a cluster, those would say nothing of its own node.
        let mut reprieves = if self.client.is_clustered() { 0 } else { MOST_REPRIEVES };
        let error = loop {
            let replies = self.replies.load(Ordering::Relaxed);
            match timeout(self.timeout, &mut command).await {
                Ok(Ok(value)) => {
                    self.replies.fetch_add(1, Ordering::Relaxed);
                    return Ok(value);
                }
                Ok(Err(error)) => break error.into(),
                Err(_) if reprieves > 0 && self.replies.load(Ordering::Relaxed) > replies + 1 => {
                    reprieves -= 1;
                }
                Err(_) => break RedisError::Away("no answer within redis.timeout".into()),
            }
        };
        if let RedisError::Away(_) = error {
            self.close(error.clone());
        }
        Err(error)
    }

    pub(super) async fn eval<T: FromValue>(
        &self,
        script: &Script,
        keys: &[&str],
        args: Vec<Value>,
    ) -> Result<T, RedisError> {
        let (source, sha) = &**script;
        let keys: Vec<Key> = keys.iter().map(|&key| key.into()).collect();
        let reply = self.run(async {
            match self.client.evalsha(sha.clone(), keys.clone(), args.clone()).await {
                Err(error) if error.details().starts_with("NOSCRIPT") || error.details() == REDIRECTED => {
                    Box::pin(self.eval_in_full(source, keys, args)).await
                }
                result => result,
            }
        });
        Ok(reply.await?.convert()?)
    }

    /// Sends a script's source, since loading it on every node would wait for a dead one.
    async fn eval_in_full(
        &self,
        source: &'static str,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> FredResult<Value> {
        match self.client.eval(source, keys.clone(), args.clone()).await {
            Err(error) if error.details() == REDIRECTED => {
                let detoured =
                    self.detour.get_or_init(|| Detour::beside(&self.client)).eval(source, keys, args).await;
                // Trouble on the detour says nothing about this connection.
                detoured.map_err(
                    |fault| if let RedisError::Away(_) = fault.clone().into() { error } else { fault },
                )
            }
            result => result,
        }
    }

    pub(super) async fn ping(&self) -> Result<(), RedisError> {
        self.run(self.client.ping::<Value>(None)).await.map(drop)
    }

    /// Notices a silent server on a connection that has nothing else to say.
    pub(super) async fn heartbeat(&self) -> Result<Infallible, RedisError> {
        loop {
            if let Ok(error) = timeout(POLL, self.closed()).await {
                return Err(error);
            }
            self.ping().await.or_else(RedisError::unless_passing)?;
        }
    }

    pub(super) fn clock_offset(&self) -> i64 {
        self.offset.load(Ordering::Relaxed)
    }

    /// Redis's clock read `time` at some instant between `sent` and now.
    pub(super) fn set_clock(&self, time: i64, sent: Moment) {
        let (earliest, latest) = (time - Moment::now().0, time - sent.0);
        // A slow round trip says little, so the offset moves only as far as it must.
        self.offset.store(self.clock_offset().clamp(earliest, latest), Ordering::Relaxed);
    }
}

/// An integer argument.
pub(super) fn number(value: impl TryInto<i64>) -> Value {
    Value::Integer(value.try_into().unwrap_or(i64::MAX))
}
