//! One fred client: a socket to each primary, used until its first fault and then thrown away.
//!
//! fred never reconnects or retries here. Left to itself it queues commands without bound, runs
//! them long after their callers have gone, and does not notice a frozen server.

mod detour;

use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use fred::prelude::*;
use fred::types::config::{Options, PerformanceConfig, Server};
use fred::types::{ClusterHash, CustomCommand, Message};
use fred::util::redis_keyslot;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::broadcast::Receiver;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::detour::Detour;
use super::error::RedisError;
use super::script::Script;

/// How many pub/sub messages may wait to be read.
const MESSAGES: usize = 1024;

/// A primary of a cluster, or the only server.
pub(crate) struct Node(pub(super) Option<Server>);

pub(super) struct Client {
    fred: fred::clients::Client,
    ended: CancellationToken,
    router: AbortOnDropHandle<()>,
    detour: OnceLock<Detour>,
}

impl Client {
    /// `timeout` is that of one command. Connecting takes several round trips, and gets longer.
    pub(super) async fn open(config: Config, timeout: Duration) -> Result<Self, RedisError> {
        let step = (timeout * 3).max(Duration::from_millis(500));
        let tuning = ConnectionConfig {
            connection_timeout: step,
            // This one covers all the commands that fred sends on a new socket.
            internal_command_timeout: step * 2,
            max_redirections: 0,
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let performance =
            PerformanceConfig { broadcast_channel_capacity: MESSAGES, ..PerformanceConfig::default() };
        let fred = fred::clients::Client::new(config, Some(performance), Some(tuning), None);

        // This is polled once before connecting, because it hears only of what happens after its first poll.
        let watcher = fred.clone();
        let mut connected = pin!(watcher.wait_for_connect());
        let _ = connected.as_mut().now_or_never();
        let ended = CancellationToken::new();
        let (router, ends) = (AbortOnDropHandle::new(fred.connect()), ended.clone().drop_guard());
        let router = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = router.await;
            drop(ends);
        }));
        match tokio::time::timeout(step * 6, connected).await {
            Ok(Ok(())) => Ok(Self { fred, ended, router, detour: OnceLock::new() }),
            Ok(Err(error)) => Err(RedisError::of(&error)),
            Err(_) => Err(RedisError::Away("connecting timed out".into())),
        }
    }

    /// Fails every command that is waiting, and any that comes later.
    pub(super) fn close(&self) {
        self.router.abort();
    }

    pub(super) async fn closed(&self) {
        self.ended.cancelled().await;
    }

    pub(super) fn config(&self) -> Config {
        self.fred.client_config()
    }

    /// The servers that it has a socket to.
    pub(super) fn servers(&self) -> Vec<Server> {
        self.fred.active_connections()
    }

    /// Empty unless this is a cluster.
    pub(super) fn primaries(&self) -> Vec<Server> {
        self.fred.cached_cluster_state().map(|state| state.unique_primary_nodes()).unwrap_or_default()
    }

    pub(super) fn nodes(&self) -> Vec<Node> {
        let mut nodes: Vec<_> = self.primaries().into_iter().map(|server| Node(Some(server))).collect();
        nodes.resize_with(nodes.len().max(1), || Node(None));
        nodes
    }

    /// The messages of the channels that it subscribes to, from now on.
    pub(super) fn messages(&self) -> Receiver<Message> {
        self.fred.message_rx()
    }
}

/// Commands. None of them has a timeout.
impl Client {
    pub(super) fn evalsha(
        &self,
        script: &Script,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> impl Future<Output = FredResult<Value>> {
        self.fred.evalsha(script.sha(), keys, args)
    }

    pub(super) fn eval(
        &self,
        script: &Script,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> impl Future<Output = FredResult<Value>> {
        self.fred.eval(script.source, keys, args)
    }

    /// For a script whose slot is moving.
    pub(super) fn eval_by_detour(
        &self,
        script: &Script,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> impl Future<Output = FredResult<Value>> {
        self.detour.get_or_init(|| Detour::beside(&self.fred)).eval(script.source, keys, args)
    }

    pub(super) fn get_start(&self, key: &str, length: usize) -> impl Future<Output = FredResult<Value>> {
        self.fred.getrange(key, 0, length - 1)
    }

    /// Goes to the node that owns the channel's slot, for the services where `PUBLISH` is sharded.
    pub(super) async fn publish(&self, channel: &str, message: &str) -> FredResult<Value> {
        let command = CustomCommand::new_static("PUBLISH", ClusterHash::FirstValue, false);
        self.fred.custom(command, vec![channel, message]).await
    }

    /// On a cluster, a channel is heard on the node that owns its slot. That is where its messages
    /// are published, and where they stay on a service whose pub/sub is sharded.
    pub(super) async fn subscribe(&self, channel: &str) -> FredResult<()> {
        let slot = ClusterHash::Custom(redis_keyslot(channel.as_bytes()));
        let owner = self.fred.with_options(&Options { cluster_hash: Some(slot), ..Options::default() });
        owner.subscribe(channel).await
    }

    /// Runs a command that names no key on one node.
    pub(super) async fn run_on(
        &self,
        node: &Node,
        command: &'static str,
        args: Vec<String>,
    ) -> FredResult<Value> {
        let client = self.fred.with_options(&Options { cluster_node: node.0.clone(), ..Options::default() });
        client.custom(CustomCommand::new_static(command, ClusterHash::Random, false), args).await
    }

    /// Returns once every node has answered all that was sent before.
    pub(super) async fn ping(&self) -> FredResult<()> {
        let nodes = self.nodes();
        try_join_all(nodes.iter().map(|node| self.run_on(node, "PING", Vec::new()))).await.map(drop)
    }
}
