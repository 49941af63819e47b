//! `refresh = { min, max }`: each entry's window follows how often it changes.

use std::time::Duration;

use tokio::time::sleep;

use crate::harness::{Instance, Reply, Rig};

const LEARNED: &str = "[defaults]\nrefresh = { min = '10ms', max = '1h' }";
const MIN: f64 = 0.01;
/// An entry that is found unchanged after this long has at least four times the shortest window.
const STILL: Duration = Duration::from_millis(170);

async fn window(instance: &Instance, path: &str) -> f64 {
    instance.explain(path).await["entry"]["refresh_seconds"].as_f64().unwrap()
}

#[tokio::test]
async fn an_entry_that_stays_the_same_stays_fresh_for_longer_than_one_that_changes() {
    let rig = Rig::with(LEARNED).await;
    rig.origin.set("/still", Reply::ok("soup"));
    rig.origin.set("/busy", Reply::ok("soup"));
    rig.get("/still").await;
    rig.get("/busy").await;
    assert!(window(&rig, "/still").await <= MIN);

    rig.origin.set("/busy", Reply::ok("stew"));
    sleep(STILL).await;
    rig.get("/still").await;
    rig.get("/busy").await;

    assert!(window(&rig, "/still").await > 4.0 * MIN);
    assert!(window(&rig, "/busy").await <= MIN);
}

#[tokio::test]
async fn an_instance_goes_on_from_what_another_has_learned() {
    let rig = Rig::fleet(2, LEARNED).await;
    rig.origin.set("/menu", Reply::ok("soup"));
    rig[0].get("/menu").await;
    sleep(STILL).await;
    rig[0].get("/menu").await;
    rig[1].until_entry("/menu", "stale").await;

    // With no history, a change would leave the entry at the shortest window.
    rig.origin.set("/menu", Reply::ok("stew"));
    assert_eq!(rig[1].get("/menu").await.text(), "stew");

    assert!(window(&rig[1], "/menu").await > 4.0 * MIN);
}

#[tokio::test]
async fn a_purge_starts_the_learning_over() {
    let rig = Rig::with(LEARNED).await;
    rig.origin.set("/menu", Reply::ok("soup"));
    rig.get("/menu").await;
    sleep(STILL).await;
    rig.get("/menu").await;

    rig.purge(serde_json::json!({ "url": "/menu" })).await;
    rig.get("/menu").await;

    assert!(window(&rig, "/menu").await <= MIN);
}
