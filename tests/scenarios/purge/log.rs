//! The purge log: its bound, its loss, lost notifications, and the sweep of what it has killed.

use serde_json::json;

use crate::harness::{Origin, Reply, Rig, Setup, until};

const LOG: &str = "herdless:purges";

#[tokio::test]
async fn the_log_stays_bounded_and_what_it_forgets_stays_purged() {
    let mut rig = Rig::with("redis.purge_log = 100").await;
    rig.get("/menu").await;
    rig.purge(json!({ "url": "/menu" })).await;

    for tag in 0..200 {
        rig.purge(json!({ "tag": tag.to_string() })).await;
    }

    // The mirror is pruned in batches, so it may run a quarter over.
    until("the mirror is trimmed", async || rig.stat("/purge_log/markers").await <= 125).await;
    // The log also holds a few members of its own, such as its head and floor.
    assert!(rig.redis.run(&["ZCARD", LOG]).await.as_u64().unwrap() <= 105);
    rig.add("redis.purge_log = 100").await;
    assert_eq!(rig[1].get("/menu").await.text(), "v2");
    assert_eq!(rig[0].get("/menu").await.text(), "v2");
}

/// Purges 2,000 tags that no entry has, four times what these tests' logs hold. After every
/// hundred, it waits until Redis's copy of `path` is no older than half the log.
async fn turn_the_log_over(rig: &Rig, path: Option<&str>) {
    let mut stored = serde_json::Value::Null;
    for batch in 0..20 {
        let tags: Vec<_> = (0..100).map(|tag| format!("{batch}-{tag}")).collect();
        rig.purge(json!({ "tags": tags })).await;
        if let Some(path) = path.filter(|_| batch % 2 == 1) {
            let key = rig.redis_key(path).await;
            let read = async || {
                rig.redis.run(&["EVAL", "return redis.sha1hex(redis.call('GET', KEYS[1]))", "1", &key]).await
            };
            until("the sweep has checked the entry", async || {
                rig.redis.calls("setrange").await > 0 && read().await != stored
            })
            .await;
            stored = read().await;
        }
    }
}

#[tokio::test]
async fn unrelated_purges_cost_no_entry_in_memory_or_in_redis() {
    let mut rig = Rig::with("redis.purge_log = 500").await;
    rig.get("/bystander").await;

    turn_the_log_over(&rig, Some("/bystander")).await;

    let answer = rig.get("/bystander").await;
    assert_eq!((answer.text(), answer.detail()), ("v1", "memory"));
    rig.add("redis.purge_log = 500").await;
    let answer = rig[1].get("/bystander").await;
    assert_eq!((answer.text(), answer.detail()), ("v1", "redis"));
}

#[tokio::test]
async fn unrelated_purges_cost_no_entry_without_redis_and_what_was_purged_stays_so() {
    let origin = Origin::start().await;
    let alone = Setup::new(&origin.url()).start().await;
    for path in ["/bystander", "/menu"] {
        alone.get(path).await;
    }
    alone.purge(json!({ "url": "/menu" })).await;

    for batch in 0..13 {
        let tags: Vec<_> = (0..10_000).map(|tag| format!("{batch}-{tag}")).collect();
        alone.purge(json!({ "tags": tags })).await;
    }

    alone.until_stat("/purge_log/markers", 100_000).await;
    assert_eq!(alone.get("/bystander").await.text(), "v1");
    assert_eq!(alone.get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn an_entry_that_could_not_be_checked_in_time_is_fetched_again_counted_and_logged() {
    let rig = Rig::with("redis.purge_log = 500").await;
    let mut held = rig.origin.hold("/slow");
    let slow = rig.get("/slow").spawn();
    let fetch = held.next().await;
    held.reply("new");

    turn_the_log_over(&rig, None).await;
    fetch.reply("old");

    slow.await.unwrap();
    assert_eq!(rig.get("/slow").await.text(), "new");
    assert!(rig.stat("/purge_log/cut_short").await > 0);
    rig.process.until_log("raise redis.purge_log").await;
}

#[tokio::test]
async fn purging_one_thing_again_and_again_takes_one_marker() {
    let rig = Rig::with("redis.purge_log = 100").await;
    rig.get("/bystander").await;

    for _ in 0..120 {
        rig.purge(json!({ "url": "/busy" })).await;
    }

    assert_eq!(rig.stat("/purge_log/markers").await, 1);
    assert_eq!(rig.get("/bystander").await.text(), "v1");
}

#[tokio::test]
async fn an_instance_that_slept_through_more_purges_than_the_log_holds_misses_none() {
    let rig = Rig::fleet(2, "redis.purge_log = 100").await;
    rig.read_everywhere("/menu").await;

    rig[1].process.signal("STOP");
    rig[0].purge(json!({ "url": "/menu" })).await;
    for tag in 0..200 {
        rig[0].purge(json!({ "tag": tag.to_string() })).await;
    }
    rig[1].process.signal("CONT");

    assert_eq!(rig[1].get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn a_purge_arrives_even_if_its_notification_is_lost() {
    let rig = Rig::fleet(2, "").await;
    rig.read_everywhere("/menu").await;

    rig.redis.run(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    rig[0].purge(json!({ "url": "/menu" })).await;

    rig[1].until_purged("/menu").await;
}

#[tokio::test]
async fn a_lost_log_is_written_again_so_a_newcomer_still_knows_what_was_purged() {
    let mut rig = Rig::start().await;
    rig.get("/menu").await;
    let key = rig.redis_key("/menu").await;
    rig.redis.run(&["COPY", &key, "saved"]).await;
    rig.purge(json!({ "url": "/menu" })).await;
    let members = rig.redis.run(&["ZCARD", LOG]).await.as_u64();

    rig.redis.run(&["DEL", LOG]).await;
    until("the log is back", async || rig.redis.run(&["ZCARD", LOG]).await.as_u64() >= members).await;

    // Whether or not the sweep has been by, the purged copy is in Redis.
    rig.redis.run(&["RENAME", "saved", &key]).await;
    rig.add("").await;
    assert_eq!(rig[1].get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn a_lost_log_turns_copies_in_memory_stale_and_not_missing() {
    let rig = Rig::with("defaults.refresh = '1h'").await;
    rig.purge(json!({ "url": "/other" })).await;
    rig.get("/menu").await;

    rig.redis.run(&["DEL", LOG]).await;

    rig.until_entry("/menu", "stale").await;
    rig.origin.set("/menu", Reply::status(500));
    assert_eq!(rig.get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn the_sweep_deletes_purged_entries_from_redis_and_nothing_else() {
    let rig = Rig::fleet(2, "redis.purge_log = 100").await;
    rig.redis.run(&["SET", "someone-elses", "key"]).await;
    for path in ["/shop/1", "/shop/2", "/stale", "/kept"] {
        rig.get(path).await;
    }
    let mut kept = vec![rig.redis_key("/stale").await, rig.redis_key("/kept").await];
    kept.sort();

    rig.purge(json!({ "url": "/stale", "soft": true })).await;
    rig.purge(json!({ "prefix": "/shop/" })).await;
    rig.make_a_sweep_due().await;

    until("the sweep has been by", async || rig.redis.keys("herdless:{*}").await.len() <= 2).await;
    let mut left = rig.redis.keys("herdless:{*}").await;
    left.sort();
    assert_eq!(left, kept);
    assert_eq!(rig.redis.run(&["GET", "someone-elses"]).await, "key");
}

async fn until_swept(rig: &Rig) {
    until("a pass is done", async || {
        rig.redis
            .run(&["GET", "herdless:sweeper"])
            .await
            .as_str()
            .is_some_and(|turn| turn.starts_with("done"))
    })
    .await;
}

#[tokio::test]
async fn one_pass_is_made_for_the_fleet_and_only_once_the_log_needs_it() {
    let mut rig = Rig::fleet(2, "redis.purge_log = 100").await;
    rig.get("/menu").await;
    // Instances look at the log every 50 ms, and read it from Redis less often than that.
    let let_them_look = async |rig: &Rig| {
        let reads = rig.redis.calls("zmscore").await;
        until("time has passed", async || rig.redis.calls("zmscore").await > reads + 30).await;
    };

    rig.purge(json!({ "url": "/other" })).await;
    let_them_look(&rig).await;
    assert_eq!(rig.redis.calls("scan").await, 0);

    rig.make_a_sweep_due().await;
    until_swept(&rig).await;
    rig.add("redis.purge_log = 100").await;
    let_them_look(&rig).await;
    assert_eq!(rig.redis.calls("scan").await, 1);
}

#[tokio::test]
async fn the_sweep_leaves_idle_times_and_expiries_as_they_were() {
    let rig = Rig::with("redis.purge_log = 100\nroute = [{ path = '/forever', ttl = 'never' }]").await;
    let mut keys = Vec::new();
    for path in ["/hour", "/forever"] {
        rig.get(path).await;
        keys.push(rig.redis_key(path).await);
    }
    rig.until_stat("/fills", 0).await;
    let age = "local left = math.max(redis.call('PTTL', KEYS[1]), 0)
        redis.call('RESTORE', KEYS[1], left, redis.call('DUMP', KEYS[1]), 'REPLACE', 'IDLETIME', 5000)";
    for key in &keys {
        rig.redis.run(&["EVAL", age, "1", key]).await;
    }

    rig.make_a_sweep_due().await;
    until_swept(&rig).await;

    assert_eq!(rig.redis.calls("setrange").await, 2);
    for (key, seconds_left) in keys.iter().zip([3500..=3600, -1..=-1]) {
        assert!(rig.redis.run(&["OBJECT", "IDLETIME", key]).await.as_u64().unwrap() >= 4999);
        assert!(seconds_left.contains(&rig.redis.run(&["TTL", key]).await.as_i64().unwrap()));
    }
}

#[tokio::test]
async fn a_purge_frees_the_memory_of_a_redis_that_evicts_nothing() {
    let rig = Rig::start().await;
    rig.get("/menu").await;
    rig.until_stat("/fills", 0).await;
    rig.redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    rig.get("/cold").await;
    rig.until_redis("full").await;

    rig.purge(json!({ "all": true })).await;

    until("the sweep has been by", async || rig.redis.keys("herdless:{*}").await.is_empty()).await;
}
