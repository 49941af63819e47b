//! Purging through the admin API: what each kind covers, in both tiers and on every instance.

mod entities;
mod families;
mod lists;
mod log;
mod races;
mod request_bodies;
mod tags;
mod trust;
mod varnish_plugins;
mod waiting;
mod write_ends;
mod writes;

use serde_json::{Value, json};

use crate::harness::{Origin, Reply, Rig, Setup, until};

fn every_kind() -> [Value; 4] {
    [
        json!({ "url": "/shop/1" }),
        json!({ "prefix": "/shop/" }),
        json!({ "tag": "lunch" }),
        json!({ "all": true }),
    ]
}

fn tag_with(rig: &Rig, path: &str, header: &'static str, tags: &'static str) {
    rig.origin.on(path, move |seen| seen.version().header(header, tags));
}

/// Fills `targets`, runs `purge`, and returns those that the first instance then fetches again.
pub(crate) async fn purged_by<'a, T>(
    rig: &Rig,
    targets: &[&'a str],
    purge: impl IntoFuture<Output = T>,
) -> Vec<&'a str> {
    for target in targets {
        rig.get(target).await;
    }
    purge.await;
    let mut purged = vec![];
    for target in targets {
        let calls = rig.origin.calls("*");
        rig.get(target).await;
        if rig.origin.calls("*") > calls {
            purged.push(*target);
        }
    }
    purged
}

async fn every_kind_reaches_every_instance(settings: &str) {
    let rig = Rig::fleet(2, settings).await;
    tag_with(&rig, "/shop/1", "surrogate-key", "menu lunch");
    assert_eq!(rig.read_everywhere("/shop/1").await, "v1");

    for (purge, version) in every_kind().into_iter().zip(["v2", "v3", "v4", "v5"]) {
        let answer = rig[1].purge(purge).await;
        assert_eq!((answer.status, answer.json()), (200, json!({ "purged": "fleet" })));

        rig[0].until_purged("/shop/1").await;
        assert_eq!(rig.read_everywhere("/shop/1").await, version);
    }
}

#[tokio::test]
async fn every_kind_of_purge_reaches_every_instance() {
    every_kind_reaches_every_instance("").await;
}

#[tokio::test]
async fn every_kind_of_purge_works_with_memory_off() {
    every_kind_reaches_every_instance("memory.size = 0").await;
}

#[tokio::test]
async fn every_kind_of_purge_works_without_redis() {
    let origin = Origin::start().await;
    origin.on("/shop/1", |seen| seen.version().header("surrogate-key", "lunch"));
    let alone = Setup::new(&origin.url()).start().await;
    alone.get("/shop/1").await;

    for (purge, version) in every_kind().into_iter().zip(["v2", "v3", "v4", "v5"]) {
        assert_eq!(alone.purge(purge).await.status, 200);
        assert_eq!(alone.get("/shop/1").await.text(), version);
        assert_eq!(alone.get("/shop/1").await.text(), version);
    }
}

#[tokio::test]
async fn an_instance_started_after_a_purge_does_not_serve_the_copy_in_redis() {
    let mut rig = Rig::start().await;
    rig.get("/gone").await;
    rig.get("/kept").await;
    rig.purge(json!({ "url": "/gone" })).await;

    rig.add("").await;

    assert_eq!(rig[1].get("/gone").await.text(), "v2");
    assert_eq!(rig[1].get("/kept").await.detail(), "redis");
}

#[tokio::test]
async fn a_url_covers_every_query_of_that_path_and_no_other_path() {
    let rig = Rig::start().await;
    let targets = ["/shop/1", "/shop/1?page=2", "/shop/10", "/shop/1/reviews", "/shop"];

    let purged = purged_by(&rig, &targets, rig.purge(json!({ "url": "/shop/1" }))).await;

    assert_eq!(purged, ["/shop/1", "/shop/1?page=2"]);
}

#[tokio::test]
async fn a_url_with_a_query_covers_that_query_only() {
    let rig = Rig::start().await;
    let targets = ["/search", "/search?q=tea", "/search?q=teapot"];

    let purged = purged_by(&rig, &targets, rig.purge(json!({ "url": "/search?q=tea" }))).await;

    assert_eq!(purged, ["/search?q=tea"]);
}

#[tokio::test]
async fn a_purged_query_is_read_as_the_key_reads_it() {
    let rig =
        Rig::with("[[route]]\npath = '/search'\nkey = { sort_query = true, ignore_query = ['utm_*'] }").await;
    let targets = ["/search?a=1&b=2", "/search?a=1"];

    let purged = purged_by(&rig, &targets, rig.purge(json!({ "url": "/search?b=2&utm_id=7&a=1" }))).await;

    assert_eq!(purged, ["/search?a=1&b=2"]);
}

#[tokio::test]
async fn a_url_covers_every_host_and_variant() {
    let rig = Rig::with("upstream.preserve_host = true").await;
    rig.origin.on("/menu", |seen| seen.version().header("vary", "x-diet"));
    let read_all = async || {
        for (host, diet) in [("a.test", "vegan"), ("a.test", "any"), ("b.test", "any")] {
            rig.get("/menu").header("host", host).header("x-diet", diet).await;
        }
        rig.origin.calls("/menu")
    };
    assert_eq!([read_all().await, read_all().await], [3, 3]);

    rig.purge(json!({ "url": "http://a.test/menu" })).await;

    assert_eq!(read_all().await, 6);
}

#[tokio::test]
async fn another_spelling_of_the_path_does_not_escape_a_purge() {
    let rig = Rig::start().await;
    let spellings = ["/shop/1", "/sh%6Fp/%31", "//shop//1"];

    for purge in [json!({ "url": "/shop/1" }), json!({ "url": "/%73hop//1" }), json!({ "prefix": "/shop/" })]
    {
        assert_eq!(purged_by(&rig, &spellings, rig.purge(purge)).await, spellings);
    }
}

#[tokio::test]
async fn a_prefix_covers_the_paths_that_start_with_it() {
    let rig = Rig::start().await;
    let targets = ["/shop/1", "/shop/1/reviews?page=2", "/shopping", "/my/shop/1"];

    let purged = purged_by(&rig, &targets, rig.purge(json!({ "prefix": "/shop/" }))).await;

    assert_eq!(purged, ["/shop/1", "/shop/1/reviews?page=2"]);
}

#[tokio::test]
async fn tags_come_from_the_route_and_from_either_header() {
    let rig = Rig::with("[[route]]\npath = '/shop/{id}'\ntags = ['shop:{id}']").await;
    tag_with(&rig, "/fastly", "surrogate-key", "menu shop:1");
    tag_with(&rig, "/cloudflare", "cache-tag", "menu,shop:1, other");
    let targets = ["/shop/1", "/shop/2", "/fastly", "/cloudflare", "/untagged"];

    let purged = purged_by(&rig, &targets, rig.purge(json!({ "tag": "shop:1" }))).await;

    assert_eq!(purged, ["/shop/1", "/fastly", "/cloudflare"]);
}

#[tokio::test]
async fn purging_a_tag_spares_longer_tags_which_can_still_be_purged() {
    let rig = Rig::start().await;
    tag_with(&rig, "/list", "surrogate-key", "/items");
    tag_with(&rig, "/one", "surrogate-key", "/items/1");
    let targets = ["/list", "/one", "/items"];

    assert_eq!(purged_by(&rig, &targets, rig.purge(json!({ "tag": "/items" }))).await, ["/list"]);
    assert_eq!(purged_by(&rig, &targets, rig.purge(json!({ "tag": "/items/1" }))).await, ["/one"]);
}

#[tokio::test]
async fn fleets_with_different_prefixes_do_not_purge_each_other() {
    let mut rig = Rig::start().await;
    rig.add("redis.prefix = 'other'").await;

    let purged = purged_by(&rig, &["/menu"], rig[1].purge(json!({ "all": true }))).await;

    assert!(purged.is_empty());
}

#[tokio::test]
async fn every_kind_of_soft_purge_leaves_a_stale_copy_to_serve_during_the_refresh() {
    let rig = Rig::fleet(2, "").await;
    tag_with(&rig, "/shop/1", "surrogate-key", "lunch");

    for mut purge in every_kind() {
        let old = rig.read_everywhere("/shop/1").await;
        purge["soft"] = json!(true);
        rig[0].purge(purge).await;
        rig[1].until_entry("/shop/1", "stale").await;

        let mut held = rig.origin.hold("/shop/1");
        let refresher = rig[0].get("/shop/1").spawn();
        let refresh = held.next().await;
        assert_eq!(rig.read_everywhere("/shop/1").await, old);
        drop(refresh);

        let new = refresher.await.unwrap();
        assert_eq!(new.ttl(), "Void");
        until("the other instance has the new copy", async || {
            rig[1].get("/shop/1").await.text() == new.text()
        })
        .await;
    }
    assert_eq!(rig.origin.calls("/shop/1"), 5);
}

#[tokio::test]
async fn a_soft_purge_keeps_the_fallback_and_the_validators() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::ok("soup").header("etag", "\"1\""));
    rig.get("/menu").await;
    rig.origin.set("/menu", Reply::status(500));

    rig.purge(json!({ "url": "/menu", "soft": true })).await;

    assert_eq!(rig.get("/menu").await.text(), "soup");
    assert_eq!(rig.origin.last("/menu").header("if-none-match"), Some("\"1\""));
}

#[tokio::test]
async fn purged_content_is_no_fallback_and_lends_no_validators() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::ok("soup").header("etag", "\"1\""));
    rig.get("/menu").await;
    rig.origin.set("/menu", Reply::status(500));

    rig.purge(json!({ "url": "/menu" })).await;

    assert_eq!(rig.get("/menu").await.status, 500);
    assert_eq!(rig.origin.last("/menu").header("if-none-match"), None);
}

#[tokio::test]
async fn a_soft_purge_does_not_soften_an_earlier_hard_one() {
    let rig = Rig::start().await;
    rig.get("/menu").await;
    rig.origin.set("/menu", Reply::status(500));

    rig.purge(json!({ "url": "/menu" })).await;
    rig.purge(json!({ "url": "/menu", "soft": true })).await;

    assert_eq!(rig.get("/menu").await.status, 500);
}

#[tokio::test]
async fn a_forced_refresh_replaces_a_fresh_copy_on_every_instance() {
    let rig = Rig::fleet(2, "").await;
    rig.read_everywhere("/menu").await;

    let answer = rig[0].admin_post("/refresh", json!({ "url": "/menu" })).await;

    assert_eq!((answer.status, rig.origin.calls("/menu")), (200, 2));
    assert_eq!(rig[0].get("/menu").await.text(), "v2");
    until("the other instance serves it", async || rig[1].get("/menu").await.text() == "v2").await;
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn a_forced_refresh_that_fails_says_so_and_keeps_the_copy() {
    let rig = Rig::start().await;
    rig.get("/menu").await;
    rig.origin.set("/menu", Reply::status(500));

    assert_eq!(rig.admin_post("/refresh", json!({ "url": "/menu" })).await.status, 502);

    assert_eq!(rig.get("/menu").await.text(), "v1");
}
