//! Changing the settings of a running instance.

use serde_json::json;

use crate::harness::{Origin, Rig, Wire};

const LIVE_IS_NOT_CACHED: &str = "route = [{ path = '/live', cache = false }]";

#[tokio::test]
async fn sighup_swaps_routes_and_keeps_entries_and_open_connections() {
    let rig = Rig::start().await;
    let mut client = Wire::open(rig.address).await;
    client.send("GET /menu HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    client.read_until("v1").await;

    rig.rewrite_config(LIVE_IS_NOT_CACHED);
    rig.process.signal("HUP");
    rig.process.until_log("reloaded").await;

    client.send("GET /live HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    assert!(client.read_until("v1").await.contains("detail=cache-off"));
    assert_eq!(rig.get("/menu").await.detail(), "memory");
}

#[tokio::test]
async fn a_new_upstream_takes_over_while_requests_to_the_old_one_finish() {
    let (rig, successor) = (Rig::start().await, Origin::start().await);
    successor.set("/menu", "stew");
    let mut held = rig.origin.hold("/menu");
    let in_flight = rig.get("/menu").spawn();
    let fetch = held.next().await;

    rig.rewrite_config(&format!("upstream.url = '{}'", successor.url()));
    assert_eq!(rig.reload().await.status, 200);
    fetch.reply("soup");

    assert_eq!(in_flight.await.unwrap().text(), "soup");
    assert_eq!(rig.get("/menu").await.text(), "stew");
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let rig = Rig::with(LIVE_IS_NOT_CACHED).await;
    rig.rewrite_config("route = []\ndefaults.tll = '1m'");

    rig.process.signal("HUP");
    rig.process.until_log("reload failed").await;
    let refused = rig.reload().await;

    assert_eq!(refused.status, 400);
    assert!(refused.json()["error"].as_str().unwrap().contains("herdless.toml:"));
    assert_eq!(rig.get("/live").await.detail(), "cache-off");
}

#[tokio::test]
async fn a_reload_names_the_settings_that_need_a_restart() {
    let rig = Rig::start().await;

    rig.rewrite_config("memory.size = '1MiB'\ndefaults.ttl = '1m'");

    assert_eq!(rig.reload().await.json(), json!({ "restart_needed": ["memory.size"] }));
}

#[tokio::test]
async fn a_shorter_ttl_applies_to_entries_already_stored() {
    let rig = Rig::start().await;
    rig.get("/menu").await;

    rig.rewrite_config("defaults.ttl = '1m'");
    rig.reload().await;

    assert!(rig.get("/menu").await.seconds_left() <= 60);
}

#[tokio::test]
async fn a_reload_does_not_lift_the_cap_on_an_upstream_that_stays() {
    let rig = Rig::with("upstream = { max_concurrency = 1, max_queue = 0 }").await;
    let mut held = rig.origin.hold("/slow");
    let _slow = rig.get("/slow").spawn();
    let _fetch = held.next().await;

    rig.rewrite_config(LIVE_IS_NOT_CACHED);
    rig.reload().await;

    assert_eq!(rig.get("/live").await.status, 503);
}
