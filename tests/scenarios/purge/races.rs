//! Purges that race with fills, waiters and copies between tiers.

use serde_json::json;

use super::every_kind;
use crate::harness::{Reply, Rig};

/// Returns once the second instance has heard of every purge that the first has made so far.
async fn until_heard(rig: &Rig) {
    rig.read_everywhere("/beacon").await;
    rig[0].purge(json!({ "url": "/beacon" })).await;
    rig[1].until_purged("/beacon").await;
}

#[tokio::test]
async fn a_fill_in_flight_cannot_undo_any_kind_of_purge() {
    for purge in every_kind() {
        let rig = Rig::fleet(2, "").await;
        let mut held = rig.origin.hold("/shop/1");
        let slow = rig[1].get("/shop/1").spawn();
        let fill = held.next().await;
        held.reply("new");

        rig[0].purge(purge).await;
        fill.reply(Reply::ok("old").header("surrogate-key", "lunch"));

        assert_eq!(slow.await.unwrap().status, 200);
        assert_eq!(rig[0].get("/shop/1").await.text(), "new");
        until_heard(&rig).await;
        assert_eq!(rig[1].get("/shop/1").await.text(), "new");
    }
}

#[tokio::test]
async fn a_slow_read_cannot_undo_a_write() {
    let rig = Rig::fleet(2, "").await;
    let mut held = rig.origin.hold("/shop/1");
    let slow = rig[1].get("/shop/1").spawn();
    let fill = held.next().await;
    held.reply("new");

    rig[0].call("PUT", "/shop/1").await;
    until_heard(&rig).await;
    fill.reply("old");

    slow.await.unwrap();
    assert_eq!(rig.read_everywhere("/shop/1").await, "new");
}

#[tokio::test]
async fn requests_that_come_after_a_purge_are_not_handed_the_fill_from_before_it() {
    let rig = Rig::fleet(2, "").await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig[0].get("/menu").spawn();
    let fill = held.next().await;
    rig[0].purge(json!({ "url": "/menu" })).await;
    until_heard(&rig).await;

    let latecomers = rig.spawn_gets("/menu", 10);
    rig.until_waiters(10).await;
    held.reply("new");
    fill.reply("old");

    assert_eq!(latecomers.bodies().await, ["new"; 10]);
    assert_eq!(slow.await.unwrap().status, 200);
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn under_constant_purges_nobody_waits_for_more_than_two_fills() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig.get("/menu").spawn();
    let first = held.next().await;
    rig.purge(json!({ "url": "/menu" })).await;
    let latecomers = rig.spawn_gets("/menu", 5);
    rig.until_waiters(5).await;
    first.reply("first");

    let second = held.next().await;
    rig.purge(json!({ "url": "/menu" })).await;
    second.reply("second");

    assert_eq!(latecomers.bodies().await, ["second"; 5]);
    assert_eq!(slow.await.unwrap().text(), "first");
    held.reply("third");
    assert_eq!(rig.get("/menu").await.text(), "third");
}

#[tokio::test]
async fn a_purge_while_the_body_streams_keeps_it_out_of_the_cache() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig.get("/menu").spawn();
    let body = held.next().await.stream(Reply::status(200));
    held.reply("new");
    body.send("o").await;

    rig.purge(json!({ "url": "/menu" })).await;
    body.send("ld").await;
    body.finish().await;

    assert_eq!(slow.await.unwrap().text(), "old");
    assert_eq!(rig.get("/menu").await.text(), "new");
}

#[tokio::test]
async fn a_revalidation_in_flight_cannot_bring_purged_content_back() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::ok("old").header("etag", "\"1\""));
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig.get("/menu").spawn();
    let revalidation = held.next().await;
    held.reply("new");

    rig.purge(json!({ "url": "/menu" })).await;
    revalidation.reply(Reply::status(304).header("etag", "\"1\""));

    slow.await.unwrap();
    assert_eq!(rig.get("/menu").await.text(), "new");
}

#[tokio::test]
async fn a_fill_overtaken_by_a_soft_purge_arrives_stale() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig.get("/menu").spawn();
    let fill = held.next().await;
    held.reply("new");

    rig.purge(json!({ "url": "/menu", "soft": true })).await;
    fill.reply("old");

    slow.await.unwrap();
    rig.until_stat("/fills", 0).await;
    assert_eq!(rig.get("/menu").await.text(), "new");
}

#[tokio::test]
async fn a_purge_of_something_else_does_not_waste_a_fill() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig.get("/menu").spawn();
    let fill = held.next().await;
    drop(held);

    rig.purge(json!({ "prefix": "/shop" })).await;
    fill.reply("soup");

    slow.await.unwrap();
    assert_eq!(rig.get("/menu").await.text(), "soup");
}

#[tokio::test]
async fn a_copy_from_redis_to_memory_during_a_purge_does_not_bring_the_old_value_back() {
    let rig = Rig::fleet(2, "").await;

    for round in 0..30 {
        let path = format!("/shop/{round}");
        rig[0].get(&path).await;

        tokio::join!(rig[1].get(&path).into_future(), rig[1].purge(json!({ "url": path })));

        assert_ne!(rig[1].get(&path).await.text(), "v1");
    }
}

#[tokio::test]
async fn a_forced_refresh_does_not_settle_for_a_fill_that_began_before_it() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let slow = rig.get("/menu").spawn();
    let fill = held.next().await;

    let refresh = rig.admin_post("/refresh", json!({ "url": "/menu" })).spawn();
    rig.until_waiters(1).await;
    held.reply("new");
    fill.reply("old");

    assert_eq!(refresh.await.unwrap().status, 200);
    assert_eq!(rig.get("/menu").await.text(), "new");
    slow.await.unwrap();
}

#[tokio::test]
async fn forced_refreshes_share_a_fetch_that_began_after_they_came() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let refreshes: Vec<_> =
        (0..20).map(|_| rig.admin_post("/refresh", json!({ "url": "/menu" })).spawn()).collect();
    let first = held.next().await;
    rig.until_waiters(19).await;

    first.reply("soup");
    let second = held.next().await;
    rig.until_waiters(18).await;
    second.reply("stew");

    for refresh in refreshes {
        assert_eq!(refresh.await.unwrap().status, 200);
    }
    assert_eq!((rig.get("/menu").await.text(), rig.origin.calls("/menu")), ("stew", 2));
}

#[tokio::test]
async fn without_a_lock_a_slow_forced_refresh_does_not_undo_a_later_one() {
    let rig = Rig::fleet(2, "").await;
    rig.redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let mut held = rig.origin.hold("/menu");
    let refresh = |index: usize| rig[index].admin_post("/refresh", json!({ "url": "/menu" })).spawn();
    let (slow, slow_fetch) = (refresh(0), held.next().await);

    let (quick, quick_fetch) = (refresh(1), held.next().await);
    quick_fetch.reply("new");
    quick.await.unwrap();
    rig[0].until_stat("/purge_log/markers", 1).await;
    slow_fetch.reply("old");
    slow.await.unwrap();
    drop(held);

    assert_ne!(rig[0].get("/menu").await.text(), "old");
}

#[tokio::test]
async fn forced_refreshes_on_two_instances_at_once_leave_an_entry() {
    let rig = Rig::fleet(2, "").await;

    for round in 0..30 {
        let path = format!("/shop/{round}");
        let refresh = |index: usize| rig[index].admin_post("/refresh", json!({ "url": path })).into_future();
        tokio::join!(refresh(0), refresh(1));

        rig[0].until_entry(&path, "fresh").await;
    }
}
