//! The life of an entry: cold, fresh, stale and gone, in each mode.

mod health_path;

use std::collections::HashSet;

use crate::harness::{Origin, Reply, Rig, Setup, until, until_some};

#[tokio::test]
async fn the_ttl_header_says_none_then_seconds_then_void() {
    let rig = Rig::start().await;

    let cold = rig.get("/menu").await;
    let fresh = rig.get("/menu").await;
    rig.make_stale("/menu").await;
    let refreshed = rig.get("/menu").await;

    assert_eq!((cold.text(), cold.ttl()), ("v1", "None"));
    assert_eq!((fresh.text(), fresh.cache_status()), ("v1", "herdless; hit; detail=memory"));
    assert!((3570..=3600).contains(&fresh.seconds_left()));
    assert_eq!((refreshed.text(), refreshed.ttl()), ("v2", "Void"));
    assert!(cold.cache_status().starts_with("herdless; fwd=uri-miss;"), "{cold:?}");
    assert!(refreshed.cache_status().starts_with("herdless; fwd=stale;"), "{refreshed:?}");
}

#[tokio::test]
async fn an_entry_is_refreshed_once_its_window_has_passed() {
    let rig = Rig::with("defaults.refresh = '300ms'").await;
    rig.get("/menu").await;

    rig.until_entry("/menu", "stale").await;
    let refreshed = rig.get("/menu").await;

    assert_eq!((refreshed.text(), refreshed.ttl()), ("v2", "Void"));
}

#[tokio::test]
async fn an_entry_is_gone_from_both_tiers_after_its_ttl() {
    let rig = Rig::with("defaults.ttl = '400ms'").await;
    rig.get("/menu").await;

    rig.until_entry("/menu", "missing").await;
    until("Redis has let it go", async || rig.redis.keys("herdless:{*").await.is_empty()).await;
    let cold = rig.get("/menu").await;

    assert_eq!((cold.text(), cold.ttl()), ("v2", "None"));
}

#[tokio::test]
async fn without_redis_one_instance_does_it_all_in_memory() {
    let origin = Origin::start().await;
    let proxy = Setup::new(&origin.url()).start().await;
    let held = origin.hold("/menu");
    let crowd = proxy.spawn_gets("/menu", 10);

    proxy.until_stat("/waiters", 9).await;
    held.reply("soup");

    assert_eq!(crowd.bodies().await, ["soup"; 10]);
    assert_eq!(proxy.get("/menu").await.detail(), "memory");
    assert_eq!(origin.calls("/menu"), 1);
    assert_eq!(proxy.stats().await["redis"]["state"], "off");
}

#[tokio::test]
async fn another_instance_reads_redis_once_and_memory_after_that() {
    let rig = Rig::fleet(2, "").await;
    rig[0].get("/menu").await;
    rig[1].until_entry("/menu", "fresh").await;

    let (first, second) = (rig[1].get("/menu").await, rig[1].get("/menu").await);

    assert_eq!((first.text(), first.cache_status()), ("v1", "herdless; hit; detail=redis"));
    assert_eq!((second.text(), second.cache_status()), ("v1", "herdless; hit; detail=memory"));
}

#[tokio::test]
async fn with_the_memory_tier_off_every_hit_comes_from_redis() {
    let rig = Rig::with("memory.size = 0").await;
    rig.get("/menu").await;

    for _ in 0..3 {
        let hit = rig.get("/menu").await;
        assert_eq!((hit.text(), hit.detail()), ("v1", "redis"));
    }
}

#[tokio::test]
async fn inline_mode_lets_one_request_refresh_while_the_rest_get_stale() {
    let rig = Rig::fleet(2, "").await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    let mut held = rig.origin.hold("/menu");
    let first = rig.get("/menu").spawn();
    let refresh = held.next().await;

    for stale in rig.spawn_gets("/menu", 10).answers().await {
        assert_eq!(stale.text(), "v1");
        assert!(stale.seconds_left() > 0);
    }
    refresh.reply("stew");

    let refreshed = first.await.unwrap();
    assert_eq!((refreshed.text(), refreshed.ttl()), ("stew", "Void"));
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn background_mode_gives_everyone_stale_and_refreshes_behind_them() {
    let rig = Rig::fleet(2, "defaults.mode = 'background'").await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    let held = rig.origin.hold("/menu");

    for stale in rig.spawn_gets("/menu", 10).answers().await {
        assert_eq!(stale.text(), "v1");
        assert!(stale.seconds_left() > 0);
    }
    held.reply("stew");

    until("the new copy is served", async || rig[1].get("/menu").await.text() == "stew").await;
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn wait_mode_never_serves_stale() {
    let rig = Rig::fleet(2, "defaults.mode = 'wait'").await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 10);

    rig.until_waiters(9).await;
    held.reply("stew");

    let answers = crowd.answers().await;
    assert!(answers.iter().all(|answer| answer.text() == "stew"));
    assert_eq!(answers.iter().filter(|answer| answer.ttl() == "Void").count(), 1);
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn the_ttl_is_the_expiry_in_redis_and_never_means_none() {
    let rig =
        Rig::with("route = [{ path = '/menu', ttl = '10m' }, { path = '/history', ttl = 'never' }]").await;

    for (path, expected) in [("/menu", 570..=600), ("/history", -1..=-1)] {
        rig.get(path).await;
        rig.until_stat("/fills", 0).await;
        let key = rig.explain(path).await["key"].clone();
        let in_redis = rig.redis.run(&["TTL", key.as_str().unwrap()]).await.as_i64().unwrap();
        assert!(expected.contains(&in_redis), "{path}: {in_redis}");
        assert!(expected.contains(&rig.get(path).await.seconds_left()), "{path}");
    }
}

#[tokio::test]
async fn a_stored_copy_ages_and_keeps_the_origins_headers() {
    let rig = Rig::start().await;
    let links = Reply::ok("soup").header("link", "</a>").header("link", "</b>");
    rig.origin.set("/menu", links.header("cache-control", "public, max-age=5"));
    rig.get("/menu").await;

    let aged = until_some("the copy is a second old", async || {
        Some(rig.get("/menu").await).filter(|hit| hit.header("age").unwrap() != "0")
    })
    .await;

    assert!(aged.seconds_left() < 3600);
    assert_eq!(aged.header("cache-control"), Some("public, max-age=5"));
    assert_eq!(aged.headers.get_all("link").iter().collect::<Vec<_>>(), ["</a>", "</b>"]);
}

#[tokio::test]
async fn scripts_can_read_the_cache_headers_where_the_origin_allows_cors() {
    let rig = Rig::start().await;
    let open = Reply::ok("soup").header("access-control-allow-origin", "*");
    rig.origin.set("/open", open.header("access-control-expose-headers", "x-total"));

    for answer in [rig.get("/open").await, rig.get("/open").await] {
        let exposed = answer.listed("access-control-expose-headers");
        for name in ["x-total", "x-cache-ttl", "cache-status", "age"] {
            assert!(exposed.contains(&name.to_owned()), "{name} is not in {exposed:?}");
        }
    }
    assert_eq!(rig.get("/closed").await.header("access-control-expose-headers"), None);
}

#[tokio::test]
async fn jitter_spreads_entries_that_were_stored_together() {
    let rig = Rig::with("defaults = { ttl = '10000s', jitter = 0.2 }").await;

    let mut ttls = HashSet::new();
    for id in 0..20 {
        rig.get(&format!("/shop/{id}")).await;
        ttls.insert(rig.get(&format!("/shop/{id}")).await.seconds_left());
    }

    assert!(ttls.iter().all(|ttl| (7970..=10_000).contains(ttl)), "{ttls:?}");
    assert!(ttls.iter().max().unwrap() - ttls.iter().min().unwrap() > 500, "{ttls:?}");
}

#[tokio::test]
async fn only_the_listed_statuses_are_stored() {
    let rig = Rig::start().await;
    rig.origin.on("*", |seen| Reply::status(seen.path()[1..].parse().unwrap()));
    let stored = [200, 203, 204, 300, 301, 308, 404, 410].map(|status| (status, 1));
    let relayed = [201, 202, 302, 307, 400, 401, 403].map(|status| (status, 2));

    for (status, calls) in stored.into_iter().chain(relayed) {
        let path = format!("/{status}");
        assert_eq!([rig.get(&path).await.status, rig.get(&path).await.status], [status; 2]);
        assert_eq!(rig.origin.calls(&path), calls, "{status}");
    }
}

#[tokio::test]
async fn a_missing_row_is_remembered_for_the_negative_ttl() {
    let rig = Rig::fleet(2, "defaults.negative_ttl = '90s'").await;
    rig.origin.set("/shop/0", Reply::status(404).body("no such shop"));
    rig[0].get("/shop/0").await;

    let hit = rig[1].get("/shop/0").await;

    assert_eq!((hit.status, hit.text()), (404, "no such shop"));
    assert!((60..=90).contains(&hit.seconds_left()));
    assert_eq!(rig.origin.calls("/shop/0"), 1);
}

#[tokio::test]
async fn a_refresh_that_finds_the_row_gone_replaces_it_and_is_refreshed_in_turn() {
    let rig = Rig::with("defaults.refresh = '300ms'").await;
    rig.origin.on("/shop/1", |seen| if seen.call == 2 { Reply::status(410) } else { seen.version() });
    rig.get("/shop/1").await;

    rig.until_entry("/shop/1", "stale").await;
    assert_eq!(rig.get("/shop/1").await.status, 410);
    rig.until_entry("/shop/1", "stale").await;

    assert_eq!(rig.explain("/shop/1").await["entry"]["status"], 410);
    assert_eq!(rig.get("/shop/1").await.text(), "v3");
}

#[tokio::test]
async fn a_refresh_that_may_not_be_stored_removes_the_entry() {
    let rig = Rig::start().await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig.origin.set("/menu", Reply::ok("yours").header("cache-control", "private"));
    assert_eq!(rig.get("/menu").await.text(), "yours");

    rig.origin.set("/menu", Reply::status(500));

    assert_eq!(rig.get("/menu").await.status, 500, "there should be no stale copy to fall back on");
}

#[tokio::test]
async fn memory_levels_off_and_nothing_in_redis_outlives_its_entry() {
    let rig = Rig::with("memory.size = '1MiB'\ndefaults.ttl = '2s'").await;
    rig.origin.set("*", Reply::ok([b'x'; 8192]).header("surrogate-key", "shops"));
    let idle = rig.redis.keys("*").await;

    for id in 0..400 {
        rig.get(&format!("/shop/{id}")).await;
    }

    assert!(rig.stat("/memory/bytes").await <= 1 << 20);
    assert!(rig.stat("/memory/entries").await <= 128);
    until("only the fleet's own keys are left", async || {
        rig.redis
            .keys("*")
            .await
            .iter()
            .all(|key| idle.contains(key) || ["herdless:sweeper", "herdless:instances"].contains(&&**key))
    })
    .await;
}
