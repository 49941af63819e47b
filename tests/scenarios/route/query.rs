//! `key.only_query`, and the QUERY method.

use serde_json::json;

use crate::harness::{Reply, Rig};

const ONLY_PAGE: &str = "defaults.key.only_query = ['page']";
const QUERY: &str = "defaults.cache_methods = ['GET', 'QUERY']";

#[tokio::test]
async fn only_the_listed_parameters_make_a_key_in_whatever_spelling() {
    let rig = Rig::with(ONLY_PAGE).await;
    rig.origin.on("*", |seen| Reply::ok(&seen.target));

    for (sent, fetched) in [
        ("/list?p%61ge=2", "/list?p%61ge=2"),
        ("/list?Page=2", "/list?Page=2"),
        ("/list?utm=1", "/list?utm=1"),
        ("/list", "/list?utm=1"),
        ("/list?a=1&page=2", "/list?a=1&page=2"),
        ("/list?page=2&b=2", "/list?a=1&page=2"),
    ] {
        assert_eq!(rig.get(sent).await.text(), fetched);
    }
    rig.purge(json!({ "url": "/list?page=2&c=3" })).await;
    assert_eq!(
        (rig.get("/list?page=2").await.detail(), rig.get("/list").await.detail()),
        ("origin", "memory")
    );
}

#[tokio::test]
async fn a_redirect_that_drops_an_unlisted_parameter_is_not_stored() {
    let rig = Rig::with(ONLY_PAGE).await;
    rig.origin.on("/list", |seen| match &*seen.target {
        "/list" => Reply::ok("soup"),
        _ => Reply::status(301).header("location", "/list"),
    });

    assert_eq!(rig.get("/list?utm=1").await.status, 301);
    assert_eq!(rig.get("/list").await.text(), "soup");
}

#[tokio::test]
async fn a_route_may_replace_only_query_and_graphql_keeps_its_own_parameters() {
    let routes = "route = [{ path = '/all', key.ignore_query = [] }, { path = '/graphql', graphql = true }]";
    let rig = Rig::with(&format!("{ONLY_PAGE}\n{routes}")).await;

    for url in ["/all?a=", "/graphql?query=", "/graphql?query=a&variables="] {
        assert_ne!(rig.redis_key(&format!("{url}1")).await, rig.redis_key(&format!("{url}2")).await);
    }
}

#[tokio::test]
async fn a_query_is_keyed_on_its_body_and_type_until_its_url_is_written_to() {
    let rig = Rig::with(QUERY).await;
    let query =
        |media, body: &'static str| rig.call("QUERY", "/search").header("content-type", media).body(body);

    assert_eq!(query("text/sql", "a").await.text(), "v1");
    let seen = rig.origin.last("/search");
    assert_eq!((seen.method.as_str(), &seen.body[..]), ("QUERY", &b"a"[..]));
    assert_eq!(query("text/sql", "b").await.text(), "v2");
    assert_eq!(query("text/plain", "a").await.text(), "v3");
    assert_eq!(rig.get("/search").await.text(), "v4");
    assert_eq!(query("text/sql", "a").await.text(), "v1");

    rig.call("POST", "/search").await;
    assert_eq!(query("text/sql", "a").await.text(), "v6");
}

#[tokio::test]
async fn a_query_is_never_a_write_even_where_it_is_not_cached() {
    let rig = Rig::with("defaults = { tags = ['all'], invalidates.tags = ['all'] }").await;
    rig.get("/search").await;

    assert_eq!(rig.call("QUERY", "/search").body("a").await.detail(), "method");

    assert_eq!(rig.get("/search").await.text(), "v1");
}

#[tokio::test]
async fn a_conditional_query_gets_a_304() {
    let rig = Rig::with(QUERY).await;
    rig.origin.set("/search", Reply::ok("soup").header("etag", "\"1\""));

    for _ in ["miss", "hit"] {
        assert_eq!(rig.call("QUERY", "/search").body("a").header("if-none-match", "\"1\"").await.status, 304);
    }
    assert_eq!(rig.origin.calls("/search"), 1);
}
