//! Upgrading from version 0.1: its ACL, and a fleet that is half upgraded.

use serde_json::json;

use crate::harness::{Reply, Rig, until};

/// The user that the manual of version 0.1 described.
const RELEASED_ACL: &str = "ACL SETUSER herdless on >secret ~herdless:* &herdless:*
    +eval +evalsha +ping +select +info +client|id +subscribe +publish +time +scan +type +pttl +pexpire
    +get +getrange +set +del +unlink +hmget +lindex +lpush +ltrim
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

#[tokio::test]
#[ignore = "needs the released binary, so scripts/test-upgrade runs it"]
async fn a_released_instance_and_a_new_one_share_entries_locks_and_purges() {
    let mut rig = Rig::start().await;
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
