//! One fred client, used until its first fault and then thrown away.
//!
//! fred never reconnects or retries here. Left to itself it queues commands without bound, runs
//! them long after their callers have gone, and does not notice a frozen server.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fred::prelude::*;
use fred::types::config::{Options, PerformanceConfig, Server};
use fred::types::{ClusterHash, CustomCommand, Value as Raw};
use futures_util::FutureExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::detour::Detour;
use super::error::{REDIRECTED, RedisError};
use super::script::Script;
use super::value::Value;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How many more timeouts a command gets while the replies to others keep coming.
const MOST_REPRIEVES: u8 = 3;

static GET: Script = Script::new(include_str!("get.lua"));

/// A primary of a cluster, or the only server.
pub(crate) struct Node(Option<Server>);

pub(crate) struct Connection {
    pub(super) client: Client,
    timeout: Duration,
    replies: AtomicU64,
    fault: OnceLock<RedisError>,
    ended: CancellationToken,
    router: AbortOnDropHandle<()>,
    detour: OnceLock<Detour>,
}

impl Connection {
    pub(super) async fn open(config: Config, limit: Duration) -> Result<Self, RedisError> {
        let step = (limit * 2).max(Duration::from_millis(500));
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
        timeout(step * 6, connected)
            .await
            .map_err(|_| RedisError::Away("connecting timed out".into()))?
            .map_err(|error| RedisError::of(&error))?;
        Ok(Self {
            client,
            timeout: limit,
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
                Ok(Err(error)) => break RedisError::of(&error),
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

    pub(crate) async fn eval(
        &self,
        script: &Script,
        keys: &[&str],
        args: Vec<Value>,
    ) -> Result<Value, RedisError> {
        let args: Vec<Raw> = args.into_iter().map(|arg| arg.0).collect();
        let keys: Vec<Key> = keys.iter().map(|&key| key.into()).collect();
        let reply = self.run(async {
            match self.client.evalsha(script.sha(), keys.clone(), args.clone()).await {
                Err(error) if error.details().starts_with("NOSCRIPT") || error.details() == REDIRECTED => {
                    Box::pin(self.eval_in_full(script.source, keys, args)).await
                }
                result => result,
            }
        });
        reply.await.map(Value)
    }

    /// Sends a script's source, since loading it on every node would wait for a dead one.
    async fn eval_in_full(&self, source: &'static str, keys: Vec<Key>, args: Vec<Raw>) -> FredResult<Raw> {
        match self.client.eval(source, keys.clone(), args.clone()).await {
            Err(error) if error.details() == REDIRECTED => {
                let detoured =
                    self.detour.get_or_init(|| Detour::beside(&self.client)).eval(source, keys, args).await;
                // Trouble on the detour says nothing about this connection.
                detoured.map_err(
                    |fault| if let RedisError::Away(_) = RedisError::of(&fault) { error } else { fault },
                )
            }
            result => result,
        }
    }

    pub(super) async fn ping(&self) -> Result<(), RedisError> {
        self.run(self.client.ping::<Raw>(None)).await.map(drop)
    }

    /// Notices a silent server on a connection that has nothing else to say.
    pub(crate) async fn heartbeat(&self) -> Result<Infallible, RedisError> {
        loop {
            if let Ok(error) = timeout(HEARTBEAT, self.closed()).await {
                return Err(error);
            }
            self.ping().await.or_else(RedisError::unless_transient)?;
        }
    }

    /// Empty unless this is a cluster.
    pub(super) fn primaries(&self) -> Vec<Server> {
        self.client.cached_cluster_state().map(|state| state.unique_primary_nodes()).unwrap_or_default()
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Value, RedisError> {
        match self.run(self.client.get(key)).await {
            Err(RedisError::Resharding) => Box::pin(self.eval(&GET, &[key], Vec::new())).await,
            reply => reply.map(Value),
        }
    }

    /// The first `length` bytes of a value.
    pub(crate) async fn get_start(&self, key: &str, length: usize) -> Result<Value, RedisError> {
        self.run(self.client.getrange(key, 0, length - 1)).await.map(Value)
    }

    pub(crate) fn nodes(&self) -> Vec<Node> {
        let mut nodes: Vec<_> = self.primaries().into_iter().map(|server| Node(Some(server))).collect();
        nodes.resize_with(nodes.len().max(1), || Node(None));
        nodes
    }

    /// One step of a `SCAN`. Returns the next cursor, which is 0 at the end, and the keys.
    pub(crate) async fn scan(
        &self,
        node: &Node,
        cursor: u64,
        pattern: &str,
        count: usize,
    ) -> Result<(u64, Vec<Value>), RedisError> {
        let client =
            self.client.with_options(&Options { cluster_node: node.0.clone(), ..Options::default() });
        let command = CustomCommand::new_static("SCAN", ClusterHash::Random, false);
        let args =
            vec![cursor.to_string(), "MATCH".into(), pattern.into(), "COUNT".into(), count.to_string()];
        let [cursor, keys] = Value(self.run(client.custom(command, args)).await?).into_tuple();
        Ok((cursor.number(), keys.into_list()))
    }
}
