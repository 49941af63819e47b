//! Redis as it is deployed: alone, behind Sentinel or as a Cluster, in the open or with TLS and passwords.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use serde_json::Value;
use tempfile::TempDir;

use super::access::{Access, words};
use super::{Process, Redis, free_port, until, until_some};

/// One server. Tests look inside through `redis`, which needs neither TLS nor a password.
pub(crate) struct Node {
    pub(crate) redis: Redis,
    /// Where instances and other servers connect.
    port: u16,
}

impl Node {
    pub(crate) async fn start(access: &Access) -> Self {
        Self::start_with(access, "").await
    }

    async fn start_with(access: &Access, more: &str) -> Self {
        let plain = free_port();
        let mut args = words(&format!("--repl-diskless-sync-delay 0 {more}"));
        let port = if let Access::Open = access { plain } else { free_port() };
        if port != plain {
            args.extend(access.tls_args(port));
        }
        args.extend(Access::user_args());
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        Self { redis: Redis::start_on(plain, &args).await, port }
    }

    pub(crate) fn settings(&self, access: &Access) -> String {
        access.settings("", self.port, "")
    }

    /// Runs a command whose words are separated by spaces.
    pub(crate) async fn run(&self, command: &str) -> Value {
        self.redis.run(&command.split(' ').collect::<Vec<_>>()).await
    }

    async fn text(&self, command: &str) -> String {
        self.run(command).await.as_str().unwrap().to_owned()
    }

    async fn until_says(&self, command: &str, text: &str) {
        until(&format!("{command} says {text}"), async || self.text(command).await.contains(text)).await;
    }

    pub(crate) async fn follow(&self, primary: &Node) {
        self.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port)).await;
        self.until_says("INFO replication", "master_link_status:up").await;
    }

    /// Restarts a node of a cluster on another port, as a pod gets another address. Open access only.
    pub(crate) async fn change_port(&mut self) {
        self.port = free_port();
        self.redis.port = self.port;
        self.redis.restart().await;
    }

    pub(crate) async fn until_primary(&self) {
        self.until_says("INFO replication", "role:master").await;
    }
}

/// A primary, its replica, and the sentinels that watch them.
pub(crate) struct Sentinel {
    pub(crate) watchers: Vec<Watcher>,
    pub(crate) primary: Node,
    pub(crate) replica: Node,
    access: Access,
}

pub(crate) struct Watcher {
    pub(crate) process: Process,
    port: u16,
    _dir: TempDir,
}

impl Sentinel {
    /// With one sentinel, which needs no election to fail over.
    pub(crate) async fn start(access: Access) -> Self {
        let (primary, replica) = tokio::join!(Node::start(&access), Node::start(&access));
        replica.follow(&primary).await;
        let mut sentinel = Self { watchers: vec![], primary, replica, access };
        sentinel.add_watcher().await;
        sentinel
    }

    pub(crate) async fn add_watcher(&mut self) {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let listener = match self.access {
            Access::Open => format!("port {port}"),
            _ => "port 0\nrequirepass watchword".to_owned(),
        };
        let config = format!(
            "bind 127.0.0.1\n{listener}\nsentinel monitor cache 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds cache 1500\nsentinel failover-timeout cache 5000\n",
            self.primary.port
        );
        let file = dir.path().join("sentinel.conf");
        std::fs::write(&file, config).unwrap();
        let process = Process::spawn(
            Redis::program().arg(file).arg("--sentinel").args(self.access.tls_args(port)).current_dir(&dir),
        );
        process.until_log("+slave").await;
        self.watchers.push(Watcher { process, port, _dir: dir });
    }

    pub(crate) fn settings(&self) -> String {
        let mut rest = vec!["?sentinelServiceName=cache".to_owned()];
        rest.extend(self.watchers[1..].iter().map(|watcher| format!("node=127.0.0.1:{}", watcher.port)));
        if !matches!(self.access, Access::Open) {
            rest.push("sentinelPassword=watchword".to_owned());
        }
        self.access.settings("-sentinel", self.watchers[0].port, &rest.join("&"))
    }

    /// Promotes the replica while the primary is healthy. Open access only.
    pub(crate) async fn order_failover(&self) {
        until("the sentinel accepts the failover", async || {
            Redis::ask(self.watchers[0].port, &["SENTINEL", "FAILOVER", "cache"]).await.unwrap() == "OK"
        })
        .await;
    }

    pub(crate) async fn until_failed_over(&self) {
        self.watchers[0].process.until_log("+switch-master").await;
    }
}

/// Three primaries, each with a replica if asked. `replicas[n]` follows `primaries[n]`.
pub(crate) struct Cluster {
    pub(crate) primaries: Vec<Node>,
    pub(crate) replicas: Vec<Node>,
    access: Access,
}

impl Cluster {
    const SLOTS: [RangeInclusive<u64>; 3] = [0..=5460, 5461..=10_922, 10_923..=16_383];

    pub(crate) async fn start(access: Access) -> Self {
        Self::form(access, 3, "").await
    }

    /// `PUBLISH` and `SUBSCRIBE` act as their sharded forms, as they do on `ElastiCache` Serverless.
    pub(crate) async fn with_sharded_channels() -> Self {
        let renames = ["PUBLISH", "SUBSCRIBE"]
            .map(|name| format!("--rename-command {name} PLAIN{name} --rename-command S{name} {name}"));
        Self::form(Access::Open, 3, &renames.join(" ")).await
    }

    pub(crate) async fn with_replicas(access: Access) -> Self {
        Self::form(access, 6, "").await
    }

    async fn form(access: Access, size: usize, more: &str) -> Self {
        let tls = if let Access::Open = access { "no" } else { "yes" };
        // Only a cluster that is to fail over need be quick to take a slow node for dead.
        let node_timeout = if size > 3 { 1500 } else { 15_000 };
        let buses: Vec<u16> = (0..size).map(|_| free_port()).collect();
        let mut primaries = join_all(buses.iter().map(async |bus| {
            let args = format!(
                "--cluster-enabled yes --cluster-port {bus} --tls-cluster {tls} --cluster-node-timeout {node_timeout} \
                 --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no {more}"
            );
            Node::start_with(&access, &args).await
        }))
        .await;
        for (node, slots) in primaries.iter().zip(Self::SLOTS) {
            node.run(&format!("CLUSTER ADDSLOTSRANGE {} {}", slots.start(), slots.end())).await;
        }
        // Distinct epochs, and introducing every pair, spare the cluster seconds of gossip.
        for (index, node) in primaries.iter().enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await;
            for (earlier, bus) in primaries[..index].iter().zip(&buses) {
                node.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", earlier.port)).await;
            }
        }
        let replicas = primaries.split_off(3);
        for (replica, primary) in replicas.iter().zip(&primaries) {
            let id = primary.text("CLUSTER MYID").await;
            replica.until_says("CLUSTER NODES", &id).await;
            replica.run(&format!("CLUSTER REPLICATE {id}")).await;
        }
        for replica in &replicas {
            replica.until_says("INFO replication", "master_link_status:up").await;
        }
        for node in primaries.iter().chain(&replicas) {
            node.until_says("CLUSTER INFO", "cluster_state:ok").await;
            until("every replica is known", async || {
                node.text("CLUSTER NODES").await.matches("slave").count() == replicas.len()
            })
            .await;
        }
        Self { primaries, replicas, access }
    }

    /// Settings whose URL names only `primaries[seed]`.
    pub(crate) fn settings(&self, seed: usize) -> String {
        self.access.settings("-cluster", self.primaries[seed].port, "")
    }

    pub(crate) async fn slot(&self, key: &str) -> u64 {
        self.primaries[0].run(&format!("CLUSTER KEYSLOT {key}")).await.as_u64().unwrap()
    }

    /// Which primary was given the slot when the cluster formed.
    pub(crate) fn first_owner(slot: u64) -> usize {
        Self::SLOTS.iter().position(|slots| slots.contains(&slot)).unwrap()
    }

    /// Moves a slot's keys as `redis-cli --cluster reshard` does. Until [`Cluster::assign`], they get `ASK`.
    pub(crate) async fn migrate(&self, slot: u64, from: usize, to: usize) {
        let (from, to) = (&self.primaries[from], &self.primaries[to]);
        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.text("CLUSTER MYID").await)).await;
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.text("CLUSTER MYID").await)).await;
        until_some("the slot is empty", async || {
            let keys = from.run(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).await;
            let Some(key) = keys[0].as_str() else { return Some(()) };
            from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000 REPLACE", to.port)).await;
            None
        })
        .await;
    }

    /// Ends a migration. From here on the former owner answers `MOVED`.
    pub(crate) async fn assign(&self, slot: u64, to: usize) {
        let command =
            format!("CLUSTER SETSLOT {slot} NODE {}", self.primaries[to].text("CLUSTER MYID").await);
        for node in self.primaries.iter().cycle().skip(to).take(3) {
            node.run(&command).await;
        }
    }
}
