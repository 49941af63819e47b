//! Purges that Redis missed or forgot, and how they reach the fleet afterwards.

use serde_json::json;

use crate::harness::{Reply, Rig};

/// Stops Redis such that a restart brings its data back.
async fn shut_down(rig: &Rig) {
    rig.until_stat("/fills", 0).await;
    rig.redis.run(&["SAVE"]).await;
    rig.redis.process.kill();
    rig.until_redis("away").await;
}

#[tokio::test]
async fn a_purge_while_redis_is_away_holds_here_at_once_and_elsewhere_on_its_return() {
    let mut rig = Rig::fleet(2, "").await;
    rig.read_everywhere("/menu").await;
    rig.read_everywhere("/kept").await;
    shut_down(&rig).await;
    rig.origin.set("/menu", "new");

    let answer = rig[0].purge(json!({ "url": "/menu" })).await;

    assert_eq!((answer.status, answer.json()), (202, json!({ "purged": "queued" })));
    assert_eq!(rig[0].stat("/purge_log/queued").await, 1);
    assert_eq!(rig[0].get("/menu").await.text(), "new");

    rig.redis.restart().await;
    rig.until_redis("up").await;

    assert_eq!(rig[0].stat("/purge_log/queued").await, 0);
    rig[1].until_purged("/menu").await;
    assert_eq!(rig.read_everywhere("/menu").await, "new");
    assert_eq!(rig.read_everywhere("/kept").await, "v1");
}

#[tokio::test]
async fn a_write_while_redis_is_away_succeeds_and_its_purge_is_queued() {
    let mut rig = Rig::fleet(2, "").await;
    rig.read_everywhere("/shop/1").await;
    shut_down(&rig).await;
    rig.origin.set("/shop/1", "new");

    assert_eq!(rig[0].call("PUT", "/shop/1").await.status, 200);
    rig.redis.restart().await;

    rig[1].until_purged("/shop/1").await;
    assert_eq!(rig.read_everywhere("/shop/1").await, "new");
}

#[tokio::test]
async fn a_queued_purge_beats_a_fill_in_flight() {
    let rig = Rig::start().await;
    shut_down(&rig).await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig.get("/menu").spawn();
    let fill = held.next().await;
    held.reply("new");

    rig.purge(json!({ "url": "/menu" })).await;
    fill.reply("old");

    slow.await.unwrap();
    assert_eq!(rig.get("/menu").await.text(), "new");
    assert_eq!(rig.get("/menu").await.detail(), "memory");
}

#[tokio::test]
async fn a_queued_purge_also_kills_what_others_stored_during_the_outage() {
    let mut rig = Rig::fleet(2, "").await;
    shut_down(&rig).await;
    for tag in ["a", "b", "c"] {
        rig[1].purge(json!({ "tag": tag })).await;
    }
    rig[1].get("/menu").await;

    rig[0].purge(json!({ "url": "/menu" })).await;
    rig.redis.restart().await;

    rig[1].until_purged("/menu").await;
}

#[tokio::test]
async fn a_queued_soft_purge_stays_soft() {
    let mut rig = Rig::fleet(2, "defaults.refresh = '1h'").await;
    rig.read_everywhere("/menu").await;
    shut_down(&rig).await;
    rig.origin.set("/menu", Reply::status(500));

    rig[0].purge(json!({ "url": "/menu", "soft": true })).await;
    rig.redis.restart().await;

    rig[1].until_entry("/menu", "stale").await;
    assert_eq!(rig.read_everywhere("/menu").await, "v1");
}

#[tokio::test]
async fn a_queue_that_overflows_purges_everything() {
    let mut rig = Rig::fleet(2, "redis.purge_log = 100").await;
    rig.read_everywhere("/bystander").await;
    shut_down(&rig).await;

    for tag in 0..150 {
        assert_eq!(rig[0].purge(json!({ "tag": tag.to_string() })).await.status, 202);
    }

    assert!(rig[0].stat("/purge_log/queued").await <= 100);
    rig.redis.restart().await;
    rig.until_purged_everywhere("/bystander").await;
}

#[tokio::test]
async fn a_purge_survives_redis_going_back_to_a_snapshot_from_before_it() {
    let mut rig = Rig::start().await;
    rig.get("/menu").await;
    rig.until_stat("/fills", 0).await;
    rig.redis.run(&["SAVE"]).await;
    assert_eq!(rig.purge(json!({ "url": "/menu" })).await.status, 200);

    rig.redis.process.kill();
    rig.until_redis("away").await;
    rig.redis.restart().await;
    rig.until_redis("up").await;

    rig.add("").await;
    assert_eq!(rig[1].get("/menu").await.text(), "v2");
}
