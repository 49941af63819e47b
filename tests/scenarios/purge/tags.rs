//! Tags that come from the query, from JSON bodies and from the origin's headers.

use serde_json::json;

use crate::harness::{Reply, Rig, gzip};

const PRODUCTS: &str = "
    [[route]]
    path = '/products'
    tags = ['product:{$.results[*].id}', 'shelf:{query.shelf}']
    [[route]]
    path = '/products/{id}'
    max_body = 100_000
    invalidates = { tags = ['product:{id}', 'shelf:{$.shelves[*]}'] }";
const SHELVES: [&str; 3] = ["/products?shelf=1", "/products?shelf=2", "/products?shelf=3"];

/// Shelf 1 holds products 10 and 11, and so on.
async fn shop() -> Rig {
    let rig = Rig::with(PRODUCTS).await;
    rig.origin.on("/products", |seen| {
        let shelf = &seen.target[seen.target.len() - 1..];
        Reply::json(&format!(r#"{{"results": [{{"id": {shelf}0}}, {{"id": "{shelf}1"}}]}}"#))
    });
    assert_eq!(refetched(&rig).await, SHELVES);
    rig
}

async fn refetched(rig: &Rig) -> Vec<&'static str> {
    let mut missed = Vec::new();
    for url in SHELVES {
        missed.extend((rig.get(url).await.ttl() == "None").then_some(url));
    }
    missed
}

#[tokio::test]
async fn a_write_purges_the_lists_that_hold_its_row_and_those_that_its_response_names() {
    let rig = shop().await;
    rig.origin.set("*", Reply::json(r#"{"shelves": [3]}"#));

    let written = rig.call("PUT", "/products/11").header("accept-encoding", "deflate").await;

    assert_eq!(written.json(), json!({ "shelves": [3] }));
    assert_eq!(rig.origin.last("/products/11").header("accept-encoding"), Some("identity"));
    assert_eq!(refetched(&rig).await, [SHELVES[0], SHELVES[2]]);
}

#[tokio::test]
async fn a_response_that_is_compressed_unasked_is_still_read() {
    let rig = shop().await;
    let body = gzip("\u{feff}{\"shelves\": [2]}");
    rig.origin.set("*", Reply::ok(&body).header("content-encoding", "gzip"));

    assert_eq!(rig.call("POST", "/products/new").await.body, body);

    assert_eq!(refetched(&rig).await, [SHELVES[1]]);
}

#[tokio::test]
async fn a_write_whose_response_cannot_be_read_purges_the_family_and_warns() {
    let rig = shop().await;
    let large = format!(r#"{{"shelves": [3], "padding": "{}"}}"#, "x".repeat(200_000));

    for (reply, status, length) in [
        (Reply::status(204), 204, Some(0)),
        (Reply::json(&large), 200, Some(large.len())),
        (Reply::raw("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{\"shelves\": [3]}"), 502, None),
    ] {
        rig.origin.set("*", reply);
        let written = rig.call("PATCH", "/products/20").await;
        assert!(written.status == status && length.is_none_or(|length| length == written.body.len()));
        assert_eq!(refetched(&rig).await, SHELVES);
    }
    rig.process.until_log("could not be read as JSON").await;
}

#[tokio::test]
async fn a_purge_during_a_fetch_kills_the_entry_by_a_tag_that_only_its_body_gives() {
    let rig = Rig::fleet(2, PRODUCTS).await;
    let mut held = rig.origin.hold("/products");
    let slow = rig.get("/products").spawn();
    let fetch = held.next().await;

    rig.purge(json!({ "tag": "product:7" })).await;
    fetch.reply(r#"{"results": [{"id": 7, "price": "old"}]}"#);
    slow.await.unwrap();
    held.reply(r#"{"results": [{"id": 7, "price": "new"}]}"#);

    assert!(rig.get("/products").await.text().contains("new"));
    assert!(rig[1].get("/products").await.text().contains("new"));
}

#[tokio::test]
async fn an_entry_keeps_the_tags_of_its_body_through_a_304() {
    let rig = Rig::with(PRODUCTS).await;
    rig.origin.set("/products", Reply::json(r#"{"results": [{"id": 7}]}"#).header("etag", "\"a\""));
    rig.get("/products").await;
    rig.make_stale("/products").await;
    rig.origin.set("/products", Reply::status(304).header("etag", "\"a\""));
    assert_eq!(rig.get("/products").await.ttl(), "Void");

    rig.purge(json!({ "tag": "product:7" })).await;

    rig.until_purged("/products").await;
}

#[tokio::test]
async fn a_success_is_stored_only_if_all_its_tags_can_be_known() {
    let rig = Rig::with(PRODUCTS).await;
    let rows = |count| {
        json!({ "results": (0..count).map(|id| json!({ "id": id })).collect::<Vec<_>>() }).to_string()
    };

    for (n, (status, body, detail)) in [
        (200, "<html>".to_owned(), "not-json"),
        (200, rows(10_001), "too-many-tags"),
        (200, rows(10_000), "memory"),
        (200, "{}".to_owned(), "memory"),
        (404, "<html>".to_owned(), "memory"),
    ]
    .into_iter()
    .enumerate()
    {
        rig.origin.set("/products", Reply::status(status).body(&body));
        assert!(rig.get(&format!("/products?{n}")).await.text() == body);
        assert_eq!(rig.get(&format!("/products?{n}")).await.detail(), detail);
    }
}

#[tokio::test]
async fn every_vendors_header_gives_tags_that_explain_shows_and_a_purge_finds() {
    let rig = Rig::with("route = [{ path = '/{name}', tags = ['{name}:{$.id}'] }]").await;

    for (name, value) in [
        ("surrogate-key", "a b"),
        ("cache-tag", "a,b"),
        ("cache-tags", "a b"),
        ("x-cache-tags", "a,b"),
        ("xkey", "a, b"),
        ("x-magento-tags", "a,b"),
        ("cache-groups", r#""a", "b""#),
    ] {
        let url = format!("/{name}");
        rig.origin.set(&url, Reply::json(r#"{"id": 7}"#).header(name, value));
        rig.get(&url).await;
        assert_eq!(rig.explain(&url).await["entry"]["tags"], json!(["a", "b", format!("{name}:7")]));
        rig.purge(json!({ "tag": "b" })).await;
        assert_eq!(rig.get(&url).await.ttl(), "None", "{name}");
    }
}

#[tokio::test]
async fn cache_group_invalidation_counts_on_a_write_and_not_on_a_read() {
    let rig = shop().await;
    let names =
        |status| Reply::status(status).header("cache-group-invalidation", r#""shelf:1", "product:30""#);

    for (method, status, purged) in [
        ("GET", 200, &[][..]),
        ("POST", 200, &[SHELVES[0], SHELVES[2]]),
        ("DELETE", 409, &[SHELVES[0], SHELVES[2]]),
    ] {
        rig.origin.set("/elsewhere", names(status));
        rig.call(method, "/elsewhere").await;
        assert_eq!(refetched(&rig).await, purged, "{method}");
    }
}
