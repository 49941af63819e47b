//! Upgrading from the last release: its ACL, what it left in Redis, and a fleet that is half upgraded.

use serde_json::json;
use tokio::net::TcpListener;

use crate::harness::{Origin, Redis, Reply, Rig, free_port, until};

/// The user that the last release's manual described.
const RELEASED_ACL: &str = "ACL SETUSER herdless on >secret ~herdless:* &herdless:*
    +eval +evalsha +ping +select +info +client|id +subscribe +publish +time +scan +type +pttl +pexpire
    +get +getrange +strlen +set +setrange +del +unlink +hmget +lindex +lpush +ltrim
    +zadd +zcard +zscore +zmscore +zrange +zremrangebyrank";

#[tokio::test]
async fn the_released_acl_still_works() {
    let mut rig = Rig::fleet(0, "").await;
    rig.redis.run(&RELEASED_ACL.split_whitespace().collect::<Vec<_>>()).await;
    for _ in 0..2 {
        rig.add(&format!("redis.url = 'redis://herdless:secret@127.0.0.1:{}'", rig.redis.port)).await;
    }
    rig.origin.set("/report", "x".repeat(100_000));

    rig.assert_united().await;
    rig[0].call("HEAD", "/report").await;

    assert_eq!(rig[1].get("/report").await.detail(), "redis");
    assert_eq!([rig.stat("/redis/outages").await, rig.stat("/purge_log/unacknowledged").await], [0, 0]);
}

/// Starts on a snapshot of every key that the release had written, with their expiries removed.
/// Its origin's response to each request was `stored`, apart from the cases that the test names.
async fn on_the_released_snapshot() -> Rig {
    // The upstream's URL is part of every key, so the origin has to be where the release's was.
    const PORT: u16 = 10_419;
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/redis");
    until("the origin's port is free", async || TcpListener::bind(("127.0.0.1", PORT)).await.is_ok()).await;
    let origin = Origin::start_on(PORT).await;
    origin.set("/ids", "1\n");
    let redis = Redis::start_on(free_port(), &["--dir", folder]).await;
    let mut rig = Rig { instances: vec![], origin, redis };
    rig.add(include_str!("../../fixtures/v1/redis/herdless.toml")).await;
    rig
}

#[tokio::test]
async fn what_the_release_left_in_redis_still_holds() {
    let rig = on_the_released_snapshot().await;
    // Of `{ shop { __typename id } }`.
    let hash = "87b05a5df1dceffb2fddb2cbe05ad0a8c25844e13198d950bab6ddff6433d619";
    // The key has the body's spaces in it.
    let persisted =
        format!(r#"{{"extensions": {{"persistedQuery": {{"version": 1, "sha256Hash": "{hash}"}}}}}}"#);

    for (call, body) in [
        (rig.get("/plain?x=1"), "stored".to_owned()),
        (rig.get("/large"), "stored".repeat(10_000)),
        (rig.get("/varies").header("x-shape", "round"), "stored round".into()),
        (
            rig.get("/keyed?page=2&other=1").header("x-tenant", "a").header("cookie", "theme=dark"),
            "stored".into(),
        ),
        (rig.get("/mine").header("authorization", "Bearer a"), "stored".into()),
        (rig.get("/tagged/1"), "stored".into()),
        (
            rig.call("POST", "/graphql").header("content-type", "application/json").body(persisted),
            r#"{"data":{"shop":{"__typename":"Shop","id":1}}}"#.into(),
        ),
    ] {
        assert_eq!(call.await.text(), body);
    }

    // The release purged this after storing it, and its entry is still there.
    assert_eq!(rig.get("/purged").await.text(), "v1");
    rig.purge(json!({ "tag": "item:1" })).await;
    assert_eq!(rig.get("/tagged/1").await.text(), "v1");

    // The release learned id 2 from a write.
    rig.process.until_log("bloom filter loaded").await;
    assert_eq!([rig.get("/shop/2").await.status, rig.get("/shop/3").await.status], [200, 404]);

    // The release got 503 for this from two unlike clients.
    let backoff = format!("{}:lock", rig.redis_key("/failing").await);
    rig.redis.run(&["EXPIRE", &backoff, "60"]).await;
    assert_eq!((rig.get("/failing").await.status, rig.origin.calls("/failing")), (503, 0));

    assert_eq!(rig.get("/limited").await.status, 200);
    assert_eq!(rig.stat("/redis/outages").await, 0);
}

#[tokio::test]
#[ignore = "needs the released binary, so scripts/test-upgrade runs it"]
async fn a_released_instance_and_a_new_one_share_entries_locks_and_purges() {
    // The release cannot read an entry whose trust is limited, as that of one fetched just after a purge is.
    let mut rig = Rig::with("defaults.settle = 0").await;
    let released =
        std::env::var_os("HERDLESS_TEST_RELEASED").expect("HERDLESS_TEST_RELEASED names the released binary");
    rig.instances.push(rig.setup().program(released).start().await);

    for (writer, reader) in [(0, 1), (1, 0)] {
        for (id, aim) in [("url", "/shop/url"), ("prefix", "/shop/pre"), ("tag", "shops")] {
            let path = format!("/shop/{id}");
            for version in ["old", "new"] {
                let body = format!("{writer} {version}").repeat(20_000);
                rig.origin.set(&path, Reply::ok(&body).header("surrogate-key", "shops"));

                assert_eq!(rig[writer].purge(json!({ id: aim })).await.status, 200);

                rig[reader].until_purged(&path).await;
                rig[writer].call("HEAD", &path).await;
                let answer = rig[reader].get(&path).await;
                assert!(answer.detail() == "redis" && answer.text() == body, "{id}, from {writer}");
            }
        }

        let path = format!("/menu/{writer}");
        let mut held = rig.origin.hold(&path);
        let leader = rig[writer].get(&path).spawn();
        let fetch = held.next().await;
        let waiter = rig[reader].get(&path).spawn();
        until("the other instance waits", async || rig[reader].stat("/waiters").await == 1).await;
        fetch.reply("soup");
        assert_eq!([leader.await.unwrap().text(), waiter.await.unwrap().text()], ["soup"; 2]);
        assert_eq!(rig[writer].get(&path).await.detail(), "memory");
    }
}
