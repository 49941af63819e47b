//! Purge on write: which requests count as writes, and what they purge.

use serde_json::json;
use tokio::net::TcpStream;

use super::{purged_by, tag_with};
use crate::harness::{Reply, Rig, Wire, until};

/// Writes to `path` get `reply`, and reads get versions as usual.
fn answer_writes(rig: &Rig, path: &str, reply: Reply) {
    rig.origin.on(path, move |seen| if seen.method == "GET" { seen.version() } else { reply.clone() });
}

#[tokio::test]
async fn a_write_purges_its_path_on_every_instance() {
    let rig = Rig::fleet(2, "").await;

    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        let old = rig.read_everywhere("/shop/1?fields=name").await;

        assert_eq!(rig[0].call(method, "/shop/1?notify=no").await.status, 200);

        rig[1].until_purged("/shop/1?fields=name").await;
        assert_ne!(rig.read_everywhere("/shop/1?fields=name").await, old);
    }
}

/// The state of an entry after a write to it that gets `status`, and the doubt about the next one.
async fn after_status(rig: &Rig, status: u16) -> (String, String) {
    let path = format!("/shop/{status}");
    let stored = Reply::ok("same").header("cache-control", "max-age=3600");
    rig.origin
        .on(&path, move |seen| if seen.method == "GET" { stored.clone() } else { Reply::status(status) });
    rig.get(&path).await;

    assert_eq!(rig.call("PUT", &path).await.status, status);

    let state = rig.explain(&path).await["entry"]["state"].as_str().unwrap().to_owned();
    (state, rig.get(&path).await.doubt().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn the_status_of_a_write_decides_how_it_purges() {
    let rig = Rig::with("defaults.settle = 0").await;

    for (statuses, state, doubt) in [
        (&[201, 204, 303][..], "purged", ""),
        (&[202], "purged", "unknown-outcome"),
        (&[403, 404], "fresh", ""),
        (&[409, 412], "stale", ""),
        (&[500, 502, 504], "stale", "unknown-outcome"),
    ] {
        for &status in statuses {
            assert_eq!(after_status(&rig, status).await, (state.into(), doubt.into()), "after {status}");
        }
    }
}

#[tokio::test]
async fn by_the_origins_freshness_an_error_purges_nothing() {
    let rig = Rig::with("defaults.freshness = 'origin'").await;

    for status in [409, 412, 500] {
        assert_eq!(after_status(&rig, status).await, ("fresh".into(), String::new()), "after {status}");
    }
}

#[tokio::test]
async fn a_write_or_a_purge_covers_its_path_with_and_without_a_trailing_slash() {
    let rig = Rig::with("defaults.settle = 0").await;
    let targets = ["/posts/7", "/posts/7/", "/posts/7/?a=1", "/posts/7/likes", "/posts/70"];

    for path in ["/posts/7", "/posts/7/"] {
        assert_eq!(purged_by(&rig, &targets, rig.call("PUT", path)).await, targets[..3]);
        assert_eq!(purged_by(&rig, &targets, rig.purge(json!({ "url": path }))).await, targets[..3]);
    }
    assert_eq!(purged_by(&rig, &targets, rig.purge(json!({ "url": "/posts/7?a=1" }))).await, [targets[2]]);
}

#[tokio::test]
async fn a_write_purges_the_other_spelling_of_its_path_even_if_only_that_is_cached() {
    for (cached, written) in [("/posts/7/", "/posts/7"), ("/posts/7", "/posts/7/")] {
        let path = cached.replace('7', "{id}");
        let rig =
            Rig::with(&format!("defaults.cache = false\n[[route]]\npath = '{path}'\ncache = true")).await;
        rig.get(cached).await;

        rig.call("PUT", written).await;

        assert_eq!(rig.explain(cached).await["entry"]["state"], "purged", "{cached}");
    }
}

#[tokio::test]
async fn safe_methods_and_cached_posts_are_not_writes() {
    let rig = Rig::with("defaults.cache_methods = ['GET', 'POST']").await;

    for method in ["HEAD", "OPTIONS", "POST"] {
        assert!(purged_by(&rig, &["/search"], rig.call(method, "/search")).await.is_empty(), "{method}");
    }
}

#[tokio::test]
async fn a_write_with_credentials_purges_the_shared_copy() {
    let rig = Rig::start().await;
    let write = rig.call("PUT", "/shop/1").header("authorization", "Bearer owner");

    assert_eq!(purged_by(&rig, &["/shop/1"], write).await, ["/shop/1"]);
}

#[tokio::test]
async fn a_write_purges_its_location_and_content_location() {
    let rig = Rig::start().await;
    let created =
        Reply::status(201).header("location", "http://shop.test/shop/7").header("content-location", "8");
    answer_writes(&rig, "/shop/new", created);
    let write = rig.call("POST", "/shop/new").header("host", "shop.test");

    let purged = purged_by(&rig, &["/shop/7", "/shop/8", "/shop/9"], write).await;

    assert_eq!(purged, ["/shop/7", "/shop/8"]);
}

#[tokio::test]
async fn a_location_that_names_the_origin_is_purged_but_one_on_another_host_is_not() {
    let rig = Rig::start().await;
    let created = Reply::status(201)
        .header("location", &format!("{}/shop/7", rig.origin.url()))
        .header("content-location", "http://elsewhere.test/shop/8");
    answer_writes(&rig, "/shop", created);

    let purged = purged_by(&rig, &["/shop/7", "/shop/8"], rig.call("POST", "/shop")).await;

    assert_eq!(purged, ["/shop/7"]);
}

#[tokio::test]
async fn a_location_on_the_forwarded_host_is_purged() {
    let rig = Rig::with("server.trusted_proxies = ['127.0.0.1']\nupstream.preserve_host = true").await;
    answer_writes(&rig, "/shop", Reply::status(201).header("location", "https://shop.test/shop/7"));

    let write = rig.call("POST", "/shop").header("x-forwarded-host", "shop.test");

    assert_eq!(purged_by(&rig, &["/shop/7"], write).await, ["/shop/7"]);
}

#[tokio::test]
async fn a_write_purges_what_its_route_invalidates_even_if_the_route_is_not_cached() {
    let rig = Rig::with(
        "[[route]]
         path = '/admin/shop/{id}'
         cache = false
         invalidates = { tags = ['shop:{id}'], prefixes = ['/search'] }
         [[route]]
         path = '/shop/{id}'
         tags = ['shop:{id}']",
    )
    .await;
    tag_with(&rig, "/top", "surrogate-key", "shop:1 shop:2");
    let targets = ["/shop/1", "/shop/2", "/top", "/search?q=tea", "/about"];

    let purged = purged_by(&rig, &targets, rig.call("PUT", "/admin/shop/1")).await;

    assert_eq!(purged, ["/shop/1", "/top", "/search?q=tea"]);
}

#[tokio::test]
async fn writes_to_paths_that_are_never_cached_do_not_fill_the_purge_log() {
    let rig = Rig::with("[[route]]\npath = '/events/{id}'\ncache = false").await;

    rig.call("POST", "/events/1").await;

    assert_eq!(rig.stat("/purge_log/markers").await, 0);
}

#[tokio::test]
async fn a_graphql_mutation_fires_invalidates_only() {
    let rig =
        Rig::with("[[route]]\npath = '/graphql'\ngraphql = true\ninvalidates.prefixes = ['/shop']").await;
    rig.origin.on("/graphql", |seen| Reply::ok(json!({ "data": seen.call }).to_string()));
    let send = |document: &str| rig.call("POST", "/graphql").json(&json!({ "query": document }));
    let before = send("{ shops }").await;

    let purged = purged_by(&rig, &["/shop/1"], send("mutation { rename }")).await;

    assert_eq!(purged, ["/shop/1"]);
    assert_eq!(send("{ shops }").await.body, before.body);
}

#[tokio::test]
async fn a_copy_filled_while_a_write_is_under_way_is_purged_when_it_ends() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/shop/1");
    let writer = rig.call("PUT", "/shop/1").spawn();
    let write = held.next().await;
    held.reply("old");
    assert_eq!(rig.get("/shop/1").await.text(), "old");

    rig.origin.set("/shop/1", "new");
    write.reply(Reply::status(204));

    writer.await.unwrap();
    assert_eq!(rig.get("/shop/1").await.text(), "new");
}

#[tokio::test]
async fn the_purge_is_done_before_the_client_sees_the_head_of_the_answer() {
    let rig = Rig::start().await;
    rig.get("/shop/1").await;
    let mut held = rig.origin.hold("/shop/1");
    let writer = tokio::spawn(rig.call("PUT", "/shop/1").open());
    let unfinished = held.next().await.stream(Reply::status(200));
    held.reply("new");
    unfinished.send("saved").await;

    let _head = writer.await.unwrap().unwrap();

    assert_eq!(rig.get("/shop/1").await.text(), "new");
}

#[tokio::test]
async fn a_writer_that_hangs_up_still_purges_when_the_origin_has_finished() {
    let rig = Rig::fleet(2, "").await;
    let mut held = rig.origin.hold("/shop/1");
    let mut writer = Wire::open(rig.address).await;
    writer.send("PUT /shop/1 HTTP/1.1\r\nhost: shop.test\r\ncontent-length: 3\r\n\r\nnew").await;
    let write = held.next().await;
    drop(writer);
    held.reply("old");
    assert_eq!(rig.read_everywhere("/shop/1").await, "old");

    rig.origin.set("/shop/1", "new");
    write.reply(Reply::status(204));

    rig.until_purged_everywhere("/shop/1").await;
    assert_eq!(rig.read_everywhere("/shop/1").await, "new");
}

#[tokio::test]
async fn a_write_that_the_origin_hangs_up_on_purges() {
    let rig = Rig::start().await;
    answer_writes(&rig, "/shop/1", Reply::raw(""));
    let write = async { assert_eq!(rig.call("POST", "/shop/1").body("new").await.status, 502) };

    assert_eq!(purged_by(&rig, &["/shop/1"], write).await, ["/shop/1"]);
}

#[tokio::test]
async fn a_write_that_times_out_purges() {
    let rig = Rig::with("upstream.timeout = '1s'").await;
    let write = async {
        let _never_answered = rig.origin.hold("/shop/1");
        assert_eq!(rig.call("PUT", "/shop/1").await.status, 504);
    };

    assert_eq!(purged_by(&rig, &["/shop/1"], write).await, ["/shop/1"]);
}

#[tokio::test]
async fn a_write_that_never_reached_the_origin_purges_nothing() {
    let Rig { instances, origin, redis: _redis } = Rig::start().await;
    // With no connection left open, the write cannot be sent into one that is closing.
    origin.set("/shop/1", Reply::ok("kept").header("connection", "close"));
    instances[0].get("/shop/1").await;
    let port = origin.port;
    drop(origin);
    until("the origin is gone", async || TcpStream::connect(("127.0.0.1", port)).await.is_err()).await;

    assert_eq!(instances[0].call("PUT", "/shop/1").await.status, 502);

    assert_eq!(instances[0].get("/shop/1").await.text(), "kept");
}

#[tokio::test]
async fn a_delete_that_is_sent_again_purges_whatever_the_second_answer() {
    let rig = Rig::start().await;
    rig.get("/shop/1").await;
    let mut held = rig.origin.hold("/shop/1");
    let delete = rig.call("DELETE", "/shop/1").spawn();

    held.next().await.reply(Reply::raw(""));
    held.next().await.reply(Reply::status(404));

    assert_eq!(delete.await.unwrap().status, 404);
    assert_eq!(rig.explain("/shop/1").await["entry"]["state"], "purged");
}
