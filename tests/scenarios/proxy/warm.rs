//! Filling entries before anyone asks: `[warm]`, `keep_fresh` and `POST /warm`.

mod sources;

use serde_json::json;

use crate::harness::{Reply, Rig, until};

fn shops(count: usize) -> Vec<String> {
    (0..count).map(|id| format!("/shop/{id}")).collect()
}

#[tokio::test]
async fn an_instance_is_alive_but_not_ready_until_it_has_warmed() {
    let rig = Rig::fleet(0, "").await;
    let mut held = rig.origin.hold("/menu");
    let proxy = rig.setup().toml("warm.urls = ['/menu']").launch().await;
    let fetch = held.next().await;

    assert_eq!(proxy.admin_get("/healthz").await.status, 200);
    assert_eq!(proxy.admin_get("/readyz").await.status, 503);
    fetch.reply("soup");
    proxy.until_ready().await;

    let hit = proxy.get("/menu").await;
    assert_eq!((hit.text(), hit.detail()), ("soup", "memory"));
}

#[tokio::test]
async fn a_url_that_fails_to_warm_holds_up_neither_the_rest_nor_readiness() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/broken", Reply::status(500));

    rig.add("warm.urls = ['/broken', '/menu']").await;

    assert_eq!(rig.get("/menu").await.detail(), "memory");
}

#[tokio::test]
async fn instances_that_start_together_warm_each_url_once_between_them() {
    let rig = Rig::fleet(3, &format!("warm.urls = {:?}", shops(30))).await;

    assert!(shops(30).iter().all(|url| rig.origin.calls(url) == 1));
}

#[tokio::test]
async fn warming_looks_like_a_client_from_outside() {
    let rig = Rig::with("warm.urls = ['/menu']").await;

    assert_eq!(rig.origin.last("/menu").header("x-forwarded-for"), Some("192.0.2.1"));
}

#[tokio::test]
async fn a_url_that_redirects_is_listed_as_failed() {
    let rig = Rig::start().await;
    rig.origin.set("/old", Reply::status(301).header("location", "/new"));

    let report = rig.admin_post("/warm", json!({ "urls": ["/old"] })).await;

    assert!(report.text().contains("the origin answered 301"), "{}", report.text());
}

#[tokio::test]
async fn a_url_file_is_read_as_people_save_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}/a\r\n\r\n  /b?page=1 \r\nhttps://shop.test/c").unwrap();

    let rig = Rig::with(&format!("warm.file = '{}'", file.path().display())).await;

    for target in ["/a", "/b?page=1", "/c"] {
        assert_eq!(rig.get(target).await.detail(), "memory", "{target}");
    }
}

#[tokio::test]
async fn keep_fresh_refreshes_with_no_traffic() {
    let rig = Rig::with("defaults.refresh = '300ms'\nwarm = { urls = ['/menu'], keep_fresh = true }").await;

    rig.origin.until_calls("/menu", 3).await;
}

#[tokio::test]
async fn the_warm_api_skips_fresh_entries_and_lists_failures() {
    let rig = Rig::start().await;
    rig.get("/fresh").await;
    rig.get("/stale").await;
    rig.make_stale("/stale").await;
    rig.origin.set("/broken", Reply::status(500));
    rig.origin.set("/private", Reply::ok("").header("cache-control", "private"));

    let urls = ["/cold", "/fresh", "/stale", "/broken", "/private"];
    let report = rig.admin_post("/warm", json!({ "urls": urls })).await.json();

    assert_eq!([&report["warmed"], &report["fresh"]], [2, 1]);
    let mut failed: Vec<_> = report["failed"].as_array().unwrap().iter().map(|f| f["url"].as_str()).collect();
    failed.sort_unstable();
    assert_eq!(failed, [Some("/broken"), Some("/private")]);
    assert_eq!((rig.origin.calls("/fresh"), rig.origin.calls("/stale")), (1, 2));
}

#[tokio::test]
async fn warming_is_parallel_but_does_not_flood_the_origin() {
    let rig = Rig::start().await;
    let held = rig.origin.hold("*");
    let warming = rig.admin_post("/warm", json!({ "urls": shops(200) })).spawn();

    until("several are in flight", async || rig.origin.peak() > 1).await;
    let in_flight = rig.stat("/fills").await;
    drop(held);

    assert_eq!(warming.await.unwrap().json()["warmed"], 200);
    assert!(in_flight <= 64 && rig.origin.peak() <= 64, "{in_flight}, {}", rig.origin.peak());
}

#[tokio::test]
async fn a_slow_url_does_not_keep_the_others_from_being_kept_fresh() {
    let rig =
        Rig::with("defaults.refresh = '100ms'\nwarm = { urls = ['/slow', '/quick'], keep_fresh = true }")
            .await;
    let mut held = rig.origin.hold("/slow");
    let _stuck = held.next().await;

    let before = rig.origin.calls("/quick");

    until("the other goes on", async || rig.origin.calls("/quick") > before + 2).await;
}
