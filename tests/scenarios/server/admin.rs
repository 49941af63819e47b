//! The admin listener: who may use it, and what it tells.

use serde_json::json;

use crate::harness::{Call, Reply, Rig};

const SHOP: &str = "route = [{ path = '/shop/{id}', ttl = '30m', refresh = '1m' }]";

#[tokio::test]
async fn a_token_guards_everything_but_health_metrics_and_the_page() {
    let rig = Rig::with("admin.token = 'sesame'").await;
    let reads = ["/stats", "/history", "/explain?url=/a"].map(|path| ("GET", path));
    let writes = ["/purge", "/refresh", "/warm", "/bloom", "/reload"].map(|path| ("POST", path));

    for path in ["/healthz", "/readyz", "/metrics", "/", "/dashboard.css", "/dashboard.js"] {
        assert_eq!(rig.admin_get(path).await.status, 200, "{path}");
    }
    for (method, path) in reads.into_iter().chain(writes) {
        let call = || Call::new(rig.admin_address, method, path).json(&json!({}));
        assert_eq!(call().await.status, 401, "{path}");
        assert_eq!(call().header("authorization", "Bearer sesam").await.status, 401, "{path}");
        assert_ne!(call().header("authorization", "Bearer sesame").await.status, 401, "{path}");
    }
}

#[tokio::test]
async fn without_a_token_a_page_on_another_site_still_cannot_use_it() {
    let rig = Rig::start().await;
    rig.get("/menu").await;
    let all = json!({ "all": true });
    let post = |path| Call::new(rig.admin_address, "POST", path);

    let attempts = [
        ("a form", post("/purge").header("content-type", "text/plain").body(all.to_string())),
        ("a script", post("/purge").json(&all).header("origin", "https://other.test")),
        ("a bare POST", post("/reload").header("origin", "https://other.test")),
        ("a rebound name", post("/purge").json(&all).header("host", "other.test")),
        ("a rebound read", rig.admin_get("/stats").header("host", "other.test")),
    ];
    for (what, call) in attempts {
        let answer = call.await;
        assert!((400..500).contains(&answer.status), "{what}: {answer:?}");
        assert_eq!(answer.header("access-control-allow-origin"), None);
    }

    assert_eq!(rig.get("/menu").await.text(), "v1");
    let own_page = post("/purge").json(&all).header("origin", &format!("http://{}", rig.admin_address));
    assert_eq!(own_page.await.status, 200);
}

#[tokio::test]
async fn admin_paths_on_the_proxys_listener_belong_to_the_origin() {
    let rig = Rig::start().await;

    for path in ["/", "/healthz", "/metrics", "/stats"] {
        assert_eq!(rig.get(path).await.text(), "v1", "{path}");
    }
}

#[tokio::test]
async fn a_malformed_request_is_refused_with_a_reason() {
    let rig = Rig::start().await;

    for call in [
        rig.admin_post("/purge", json!({})),
        rig.admin_post("/purge", json!({ "all": false })),
        rig.admin_post("/purge", json!({ "url": "/a", "tag": "b" })),
        rig.admin_post("/purge", json!({ "url": "/a", "sotf": true })),
        rig.admin_post("/refresh", json!({ "url": 7 })),
        rig.admin_post("/warm", json!({})).body("{not JSON"),
        rig.admin_get("/explain"),
        rig.admin_get("/history?seconds=0"),
    ] {
        let answer = call.await;
        assert!((400..500).contains(&answer.status) && answer.json()["error"].is_string(), "{answer:?}");
    }
}

#[tokio::test]
async fn refreshes_that_fail_behind_a_stale_entry_are_counted_by_their_status() {
    let rig = Rig::with("defaults.error_backoff = 0").await;
    rig.origin.set("/menu", Reply::ok("soup").header("connection", "close"));
    rig.get("/menu").await;
    rig.make_stale("/menu").await;

    for failure in [Reply::raw(""), Reply::status(500)] {
        rig.origin.set("/menu", failure);
        assert_eq!(rig.get("/menu").await.text(), "soup");
    }

    let metrics = rig.admin_get("/metrics").await;
    for class in ["2xx", "5xx", "none"] {
        let line = format!(r#"herdless_origin_responses_total{{route="(default)",class="{class}"}} 1"#);
        assert!(metrics.text().contains(&line), "{class}: {}", metrics.text());
    }
}

#[tokio::test]
async fn metrics_are_labelled_by_route_and_never_by_url() {
    let rig = Rig::with(SHOP).await;
    for path in ["/shop/lentils", "/shop/lentils", "/unrouted-lentils"] {
        rig.get(path).await;
    }

    let metrics = rig.admin_get("/metrics").await;

    let mut samples = metrics.text().lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    assert_eq!(samples.find(|line| !line.starts_with("herdless_") || line.contains("lentils")), None);
    let counts_the_hit = |line: &str| {
        line.contains(r#"route="/shop/{id}""#) && line.contains(r#""memory""#) && line.ends_with(" 1")
    };
    assert!(metrics.text().lines().any(counts_the_hit), "{}", metrics.text());
}

#[tokio::test]
async fn stats_count_each_request_once_by_its_outcome() {
    let rig = Rig::with(SHOP).await;
    rig.origin.set("/shop/private", Reply::ok("").header("cache-control", "private"));
    let held = rig.origin.hold("/shop/1");
    let crowd = rig.spawn_gets("/shop/1", 3);
    rig.until_waiters(2).await;
    drop(held);
    crowd.answers().await;
    rig.get("/shop/1").await;
    rig.make_stale("/shop/1").await;
    rig.get("/shop/1").await;
    rig.get("/shop/private").await;

    let stats = rig.stats().await;

    let route =
        stats["routes"].as_array().unwrap().iter().find(|route| route["route"] == "/shop/{id}").unwrap();
    let outcomes = route["outcomes"].as_object().unwrap();
    assert_eq!([&outcomes["waited"], &outcomes["memory"], &outcomes["refresh"]], [2, 1, 1]);
    assert_eq!(outcomes.values().map(|count| count.as_u64().unwrap()).sum::<u64>(), 6);
    assert_eq!(route["origin_calls"], 3);
    assert_eq!(route["reasons"][0]["reason"], "private");
    assert!(route["reasons"][0]["advice"].as_str().unwrap().contains("freshness"));
}

#[tokio::test]
async fn explain_tells_the_route_key_settings_and_state_without_fetching() {
    let rig = Rig::with(SHOP).await;

    let before = rig.explain("/shop/1").await;
    assert_eq!([&before["route"], &before["entry"]["state"]], ["/shop/{id}", "missing"]);
    assert_eq!([&before["settings"]["ttl"], &before["settings"]["mode"]], ["30m", "inline"]);
    assert_eq!(rig.origin.calls("*"), 0);

    rig.get("/shop/1").await;
    rig.until_stat("/fills", 0).await;
    let after = rig.explain("/shop/1").await;
    assert_eq!([&after["entry"]["state"], &after["entry"]["tier"]], ["fresh", "memory"]);
    assert_eq!(after["entry"]["status"], 200);
    assert_eq!(rig.redis.keys("herdless:{*").await, [after["key"].as_str().unwrap()]);
}

#[tokio::test]
async fn explain_tells_why_a_request_would_not_be_cached() {
    let rig = Rig::start().await;
    rig.origin.set("/me", Reply::ok("").header("cache-control", "private"));
    rig.get("/me").await;

    let with_cookie = rig.admin_get("/explain?url=/menu&header=Cookie:%20sid%3D1").await.json();

    assert_eq!(with_cookie["reason"], "credentials");
    assert!(with_cookie["advice"].as_str().unwrap().contains("credentials"));
    assert_eq!(rig.explain("/me").await["entry"]["state"], "unstorable");
}

#[tokio::test]
async fn explain_shows_no_entry_that_the_request_would_not_get() {
    let rig = Rig::with("defaults.key.ignore_query = ['utm_*']").await;
    rig.origin.set("/old", Reply::status(301).header("location", "/new"));
    for path in ["/menu", "/old"] {
        rig.get(path).await;
        rig.until_entry(path, "fresh").await;
    }

    for query in ["/menu&header=Authorization:x", "/menu&header=Origin:https://a.test", "/old%3Futm_x=1"] {
        let entry = &rig.admin_get(&format!("/explain?url={query}")).await.json()["entry"];
        assert!(entry["status"].is_null() && entry["state"] != "fresh", "{query}: {entry}");
    }
}

#[tokio::test]
async fn the_dashboard_may_load_nothing_from_outside() {
    let rig = Rig::start().await;

    let page = rig.admin_get("/").await;

    assert!(page.header("content-type").unwrap().starts_with("text/html"));
    assert!(page.header("content-security-policy").unwrap().contains("default-src 'self'"));
}
