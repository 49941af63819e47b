//! What scenarios about purges and Redis ask of a whole fleet.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use super::{Instance, Rig, until};

impl Instance {
    /// Waits, without requesting it, until an entry is dead or has been deleted.
    pub(crate) async fn until_purged(&self, target: &str) {
        until(&format!("{target} is purged"), async || {
            matches!(self.explain(target).await["entry"]["state"].as_str(), Some("purged" | "missing"))
        })
        .await;
    }

    /// The entry's key in Redis.
    pub(crate) async fn redis_key(&self, target: &str) -> String {
        self.explain(target).await["key"].as_str().unwrap().to_owned()
    }
}

impl Rig {
    /// Asks each instance in turn, and returns the body that they must all agree on.
    pub(crate) async fn read_everywhere(&self, target: &str) -> String {
        let body = self.get(target).await.text().to_owned();
        for (index, instance) in self.instances.iter().enumerate().skip(1) {
            assert_eq!(instance.get(target).await.text(), body, "{target} on instance {index}");
        }
        body
    }

    pub(crate) async fn until_purged_everywhere(&self, target: &str) {
        for instance in &self.instances {
            instance.until_purged(target).await;
        }
    }

    /// Purges unused tags, enough to fill over a quarter of a log that has `redis.purge_log = 100`.
    pub(crate) async fn make_a_sweep_due(&self) {
        let tags: Vec<_> = (0..30).map(|tag| format!("unused-{tag}")).collect();
        self.purge(json!({ "tags": tags })).await;
    }

    /// Waits until every instance says that Redis is `up`, `full` or `away`.
    pub(crate) async fn until_redis(&self, state: &str) {
        for instance in &self.instances {
            instance.until_stat("/redis/state", state).await;
        }
    }

    /// Checks that the fleet acts as one: a crowd costs one origin call, and a purge reaches everyone.
    pub(crate) async fn assert_united(&self) {
        static PROBES: AtomicU32 = AtomicU32::new(0);
        let path = format!("/probe/{}", PROBES.fetch_add(1, Ordering::Relaxed));
        self.until_redis("up").await;

        let held = self.origin.hold(&path);
        let crowd = self.spawn_gets(&path, 6);
        self.until_waiters(5).await;
        held.reply("old");
        assert_eq!(crowd.bodies().await, ["old"; 6]);
        assert_eq!(self.origin.calls(&path), 1);

        self.origin.set(&path, "new");
        assert_eq!(self.purge(json!({ "url": path })).await.status, 200);
        self.until_purged_everywhere(&path).await;
        assert_eq!(self.read_everywhere(&path).await, "new");
    }

    /// Checks that each instance logged the start of a fault once, and its end once.
    pub(crate) async fn assert_logged_once(&self, start: &str, end: &str) {
        for instance in &self.instances {
            instance.process.until_log(end).await;
            let counts = [start, end].map(|text| instance.process.logs(text).len());
            assert_eq!(counts, [1, 1], "{:#?}", instance.process.logs("Redis"));
        }
    }
}
