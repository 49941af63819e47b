//! What scenarios are built from: a rig of one origin, one Redis and a fleet of instances.

mod access;
mod bodies;
mod certificate;
mod client;
mod commands;
mod fleet;
mod instance;
mod ledger;
mod load;
mod origin;
mod postgres;
mod process;
mod redis;
mod relay;
mod reply;
mod topology;

use std::ops::{Deref, Index};
use std::time::{Duration, Instant};

use serde_json::json;

pub(crate) use access::Access;
pub(crate) use bodies::{gzip, noise};
pub(crate) use certificate::Certificate;
pub(crate) use client::{Answer, Call, Crowd, Wire};
pub(crate) use commands::{check, run};
pub(crate) use instance::{Instance, Setup, herdless};
pub(crate) use load::Load;
pub(crate) use origin::{Origin, Seen};
pub(crate) use postgres::Postgres;
pub(crate) use process::{Process, free_port};
pub(crate) use redis::Redis;
pub(crate) use relay::Relay;
pub(crate) use reply::Reply;
pub(crate) use topology::{Cluster, Node, Sentinel};

/// How long any one event may take. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// Polls until `probe` finds something, and returns it.
pub(crate) async fn until_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        let pause = (began.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_millis(40));
        tokio::time::sleep(pause).await;
    }
}

/// Polls until `holds` does.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until_some(what, async || holds().await.then_some(())).await;
}

/// Awaits `event`, failing the test instead of hanging it.
pub(crate) async fn patiently<T>(what: &str, event: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, event).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// A fleet with its Redis and origin. `rig[n]` is an instance, and `rig` alone stands for the first.
pub(crate) struct Rig {
    pub(crate) instances: Vec<Instance>,
    pub(crate) origin: Origin,
    pub(crate) redis: Redis,
}

impl Rig {
    /// One instance with default settings.
    pub(crate) async fn start() -> Self {
        Self::with("").await
    }

    /// One instance with these settings.
    pub(crate) async fn with(toml: &str) -> Self {
        Self::fleet(1, toml).await
    }

    /// `size` instances with the same settings. With none, script the origin and then [`Rig::add`] them.
    pub(crate) async fn fleet(size: usize, toml: &str) -> Self {
        let mut rig = Self { instances: vec![], origin: Origin::start().await, redis: Redis::start().await };
        let setup = rig.setup().toml(toml);
        rig.instances = futures_util::future::join_all((0..size).map(|_| setup.start())).await;
        rig
    }

    /// The settings that make an instance part of this fleet.
    pub(crate) fn setup(&self) -> Setup {
        Setup::new(&self.origin.url()).redis(&self.redis.url())
    }

    /// Starts one more instance, with settings of its own.
    pub(crate) async fn add(&mut self, toml: &str) {
        self.instances.push(self.setup().toml(toml).start().await);
    }

    /// Sends `count` requests at once, dealt out over the fleet.
    pub(crate) fn spawn_gets(&self, target: &str, count: usize) -> Crowd {
        self.instances.iter().cycle().take(count).map(|instance| instance.get(target)).collect()
    }

    /// Waits until exactly `count` requests in the fleet are waiting on someone else's fill.
    pub(crate) async fn until_waiters(&self, count: u64) {
        until(&format!("{count} requests are waiting"), async || {
            let mut waiters = 0;
            for instance in &self.instances {
                waiters += instance.stat("/waiters").await;
            }
            waiters == count
        })
        .await;
    }

    /// Ages a stored entry past its refresh window, on every instance, by a soft purge.
    pub(crate) async fn make_stale(&self, target: &str) {
        assert_eq!(self.purge(json!({ "url": target, "soft": true })).await.status, 200);
        for instance in &self.instances {
            instance.until_entry(target, "stale").await;
        }
    }
}

impl Index<usize> for Rig {
    type Output = Instance;

    fn index(&self, index: usize) -> &Instance {
        &self.instances[index]
    }
}

impl Deref for Rig {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instances[0]
    }
}
