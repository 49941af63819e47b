//! `verify`, `volatile` and learned refresh: what comes of comparing an entry with a newer answer.

mod explained;
mod learning;

use std::sync::atomic::{AtomicU32, Ordering};

use crate::harness::{Reply, Rig, Seen};

/// An answer that is the same every time but for `/at`.
fn stamped() -> impl Fn(&Seen) -> Reply {
    let calls = AtomicU32::new(0);
    move |_| Reply::json(&format!(r#"{{"dish":"soup","at":{}}}"#, calls.fetch_add(1, Ordering::Relaxed)))
}

#[tokio::test]
async fn a_hit_is_verified_behind_its_client_and_as_that_client() {
    let rig = Rig::with("[defaults]\nverify = 1\nvolatile = '/at'\ncredentials = 'ignore'").await;
    rig.origin.on("/menu", stamped());
    rig.get("/menu").await;
    let mut held = rig.origin.hold("/menu");

    let hit = rig.get("/menu").header("authorization", "ann").header("range", "bytes=0-1").await;
    drop((held.next().await, held));

    rig.until_stat("/routes/0/verified/same", 1).await;
    let seen = rig.origin.last("/menu");
    assert_eq!(
        (hit.detail(), seen.header("authorization"), seen.header("range")),
        ("memory", Some("ann"), None)
    );
    assert_eq!(rig.explain("/menu").await["entry"]["state"], "fresh");
}

#[tokio::test]
async fn a_wrong_hit_is_counted_and_turns_stale_on_every_instance() {
    let rig = Rig::fleet(2, "[defaults]\nverify = 1").await;
    rig.origin.set("/menu", Reply::ok("soup"));
    rig[0].get("/menu").await;
    rig.origin.set("/menu", Reply::ok("stew"));

    assert_eq!(rig[1].get("/menu").await.text(), "soup");

    rig[1].until_stat("/routes/0/verified/different", 1).await;
    rig[0].until_entry("/menu", "stale").await;
    assert_eq!(rig[0].get("/menu").await.text(), "stew");
    let metrics = rig[1].admin_get("/metrics").await;
    assert!(metrics.text().contains(r#"herdless_verified_total{route="(default)",result="different"} 1"#));
}

#[tokio::test]
async fn a_failing_origin_makes_no_hit_wrong() {
    let rig = Rig::with("[defaults]\nverify = 1").await;
    rig.origin.set("/menu", Reply::ok("soup"));
    rig.get("/menu").await;

    rig.origin.set("/menu", Reply::status(500));
    rig.get("/menu").await;
    rig.origin.until_calls("/menu", 2).await;
    rig.origin.set("/menu", Reply::ok("soup"));
    rig.get("/menu").await;

    rig.until_stat("/routes/0/verified/same", 1).await;
    assert_eq!(rig.stat("/routes/0/verified/different").await, 0);
}

#[tokio::test]
async fn refreshes_are_counted_by_whether_they_found_a_change() {
    let rig = Rig::with("[defaults]\nvolatile = ['/at']").await;
    rig.origin.on("/menu", stamped());
    rig.get("/menu").await;

    rig.make_stale("/menu").await;
    rig.get("/menu").await;
    rig.origin.set("/menu", Reply::json(r#"{"dish":"stew"}"#));
    rig.make_stale("/menu").await;
    rig.get("/menu").await;

    let metrics = rig.admin_get("/metrics").await;
    for changed in [true, false] {
        let line = format!(r#"herdless_refreshes_total{{route="(default)",changed="{changed}"}} 1"#);
        assert!(metrics.text().contains(&line), "{line}");
    }
}
