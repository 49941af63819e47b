//! A purge returns when the fleet has applied it: whom it waits for, and what that costs Redis.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Relay, Rig, until};

const UNANSWERED: &str = "/purge_log/unacknowledged";

#[tokio::test]
async fn a_write_is_read_at_once_on_an_instance_that_is_far_from_redis() {
    let mut rig = Rig::start().await;
    let relay = Relay::distant(&rig.redis, Duration::from_millis(20));
    rig.add(&format!("redis.url = '{}'", relay.url())).await;

    for version in 0..20 {
        rig[1].get("/menu").await;
        rig.origin.set("/menu", version.to_string());
        rig[0].call("PUT", "/menu").await;

        assert_eq!(rig[1].get("/menu").await.text(), version.to_string());
    }
    assert_eq!(rig.stat(UNANSWERED).await, 0);
}

/// A fleet whose second instance is stuck in an append until the relay resumes, so that its next purges queue.
async fn fleet_with_a_busy_writer() -> (Rig, Relay) {
    let mut rig = Rig::start().await;
    let relay = Relay::distant(&rig.redis, Duration::from_millis(100));
    rig.add(&format!("redis.url = '{}'", relay.url())).await;
    rig.read_everywhere("/menu").await;
    relay.set_paused(true);
    rig[1].call("PUT", "/other").spawn();
    rig[1].until_stat("/purge_log/queued", 1).await;
    (rig, relay)
}

#[tokio::test]
async fn a_write_waits_for_its_purge_although_a_later_write_has_queued_the_same_one() {
    let (rig, relay) = fleet_with_a_busy_writer().await;
    let first = rig[1].call("PUT", "/menu").spawn();
    until("the first write has purged", async || rig[1].stat("/purges").await == 2).await;
    rig[1].call("PUT", "/menu").spawn();
    until("the second write has purged", async || rig[1].stat("/purges").await == 3).await;
    rig.origin.set("/menu", "new");

    relay.set_paused(false);
    first.await.unwrap();

    assert_eq!(rig[0].get("/menu").await.text(), "new");
}

#[tokio::test]
async fn a_purge_reaches_the_fleet_although_its_client_has_hung_up() {
    let (rig, relay) = fleet_with_a_busy_writer().await;
    let purge = rig[1].admin_post("/purge", json!({ "url": "/menu" })).spawn();
    rig[1].until_stat("/purge_log/queued", 2).await;

    purge.abort();
    relay.set_paused(false);

    rig[0].until_purged("/menu").await;
    rig[1].until_stat("/purge_log/queued", 0).await;
}

#[tokio::test]
async fn a_paused_instance_is_not_waited_for_long_and_catches_up_before_its_next_hit() {
    let rig = Rig::fleet(2, "").await;
    rig.read_everywhere("/menu").await;
    rig[1].process.signal("STOP");

    assert_eq!(rig[0].purge(json!({ "url": "/menu" })).await.status, 200);
    assert_eq!(rig[0].stat(UNANSWERED).await, 1);
    let queued = rig[1].spawn_gets("/menu", 20);
    rig[0].get("/menu").await;
    rig[1].process.signal("CONT");

    assert_eq!(queued.bodies().await, ["v2"; 20]);
}

#[tokio::test]
async fn a_dead_instance_is_forgotten() {
    let rig = Rig::fleet(2, "").await;

    rig[1].process.kill();

    until("a purge waits for nobody", async || {
        let before = rig.stat(UNANSWERED).await;
        rig.purge(json!({ "url": "/menu" })).await;
        rig.stat(UNANSWERED).await == before
    })
    .await;
    assert!((1..=4).contains(&rig.stat(UNANSWERED).await));
}

#[tokio::test]
async fn nobody_waits_for_an_instance_that_has_shut_down_or_has_purge_wait_off() {
    let mut rig = Rig::fleet(2, "").await;
    rig.add("redis.purge_wait = false").await;

    rig[1].process.signal("TERM");
    rig[1].process.until_exit().await;
    rig[2].process.signal("STOP");
    rig.purge(json!({ "url": "/menu" })).await;

    assert_eq!(rig.stat(UNANSWERED).await, 0);
}

#[tokio::test]
async fn with_purge_wait_off_a_purge_waits_for_nobody_and_still_arrives() {
    let mut rig = Rig::with("redis.purge_wait = false").await;
    rig.add("").await;
    rig.read_everywhere("/menu").await;
    rig[1].process.signal("STOP");

    rig.purge(json!({ "url": "/menu" })).await;

    assert_eq!(rig.stat(UNANSWERED).await, 0);
    rig[1].process.signal("CONT");
    rig[1].until_purged("/menu").await;
}

#[tokio::test]
async fn other_instances_take_a_write_from_its_notice_and_do_not_read_the_log() {
    let rig = Rig::fleet(6, "").await;
    let (began, before) = (Instant::now(), rig.redis.calls("evalsha").await);

    for id in 0..100 {
        rig.call("PUT", &format!("/shop/{id}")).await;
    }

    // Each instance also renews its lease ten times a second, and reports and sweeps less often.
    let scripts = rig.redis.calls("evalsha").await - before;
    let in_the_background = 6 * 13 * (began.elapsed().as_secs() + 1);
    assert!(scripts <= 100 + in_the_background, "{scripts} scripts in {:?}", began.elapsed());
}
