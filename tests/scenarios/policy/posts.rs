//! Read-only POSTs and GraphQL queries, cached by their body.

use serde_json::json;

use crate::harness::{Crowd, Reply, Rig, Wire};

const SEARCH: &str = "route = [{ path = '/search', cache_methods = ['GET', 'POST'], max_body = 1000 }]";
const GRAPHQL: &str = "route = [{ path = '/graphql', graphql = true }]";

async fn graphql_rig() -> Rig {
    let rig = Rig::with(GRAPHQL).await;
    rig.origin.on("/graphql", |seen| Reply::json(&json!({ "data": { "call": seen.call } }).to_string()));
    rig
}

#[tokio::test]
async fn posts_are_not_cached_unless_the_route_says_so() {
    let rig = Rig::start().await;
    rig.call("POST", "/search").body("soup").await;

    let again = rig.call("POST", "/search").body("soup").await;

    assert_eq!((again.text(), again.ttl(), again.detail()), ("v2", "None", "method"));
}

#[tokio::test]
async fn posts_that_differ_in_body_query_or_type_are_separate_entries() {
    let rig = Rig::fleet(2, SEARCH).await;
    let requests = [
        ("POST", "/search", "text/plain", "soup"),
        ("POST", "/search", "text/plain", "stew"),
        ("POST", "/search?page=2", "text/plain", "soup"),
        ("POST", "/search", "text/csv", "soup"),
        ("POST", "/search", "text/plain", ""),
        ("GET", "/search", "text/plain", ""),
    ];

    for instance in &rig.instances {
        for (n, (method, target, kind, body)) in (1..).zip(requests) {
            let answer = instance.call(method, target).header("content-type", kind).body(body).await;
            assert_eq!(answer.text(), format!("v{n}"));
        }
    }
}

#[tokio::test]
async fn a_herd_of_equal_posts_costs_one_origin_request_with_that_body() {
    let rig = Rig::fleet(2, SEARCH).await;
    let held = rig.origin.hold("/search");
    let crowd: Crowd = (0..6).map(|n| rig[n % 2].call("POST", "/search").body("soup")).collect();

    rig.until_waiters(5).await;
    held.reply("3 soups");

    assert_eq!(crowd.bodies().await, ["3 soups"; 6]);
    let fill = rig.origin.last("/search");
    assert_eq!((fill.call, fill.method.as_str(), &fill.body[..]), (1, "POST", &b"soup"[..]));
}

#[tokio::test]
async fn a_post_too_large_to_key_passes_through_whole() {
    let rig = Rig::with(SEARCH).await;
    let body = "soup ".repeat(500_000);

    let answer = rig.call("POST", "/search").body(body.clone()).await;

    assert_eq!((answer.status, answer.detail()), (200, "request-too-large"));
    assert!(rig.origin.last("/search").body == body.as_bytes());
}

#[tokio::test]
async fn graphql_queries_are_cached_by_their_variables() {
    let rig = graphql_rig().await;

    for (id, call) in [(1, 1), (2, 2), (1, 1)] {
        let query =
            json!({ "query": "query ($id: ID) { shop(id: $id) { name } }", "variables": { "id": id } });
        assert_eq!(rig.call("POST", "/graphql").json(&query).await.json()["data"]["call"], call);
    }
}

#[tokio::test]
async fn only_operations_that_parse_as_a_query_are_cached() {
    let rig = graphql_rig().await;
    let both = "query Read { shop } mutation Write { close }";

    for (request, cached) in [
        (json!({ "query": "{ mutation }" }), true),
        (json!({ "query": "# mutation\nfragment F on Query { shop } query { ...F }" }), true),
        (json!({ "query": both, "operationName": "Read" }), true),
        (json!({ "query": both, "operationName": "Write" }), false),
        (json!({ "query": both }), false),
        (json!({ "query": "# query\nmutation { close }" }), false),
        (json!({ "query": "subscription { orders }" }), false),
        (json!({ "query": "{ shop" }), false),
        (json!({ "extensions": { "persistedQuery": { "sha256Hash": "abc" } } }), false),
        (json!([{ "query": "{ shop }" }, { "query": "mutation { close }" }]), false),
    ] {
        rig.call("POST", "/graphql").json(&request).await;
        let again = rig.call("POST", "/graphql").json(&request).await;
        assert_eq!(again.detail(), if cached { "memory" } else { "not-a-query" }, "{request}");
    }
}

#[tokio::test]
async fn a_mutation_sent_by_get_is_not_cached() {
    let rig = graphql_rig().await;

    for (query, detail) in [("%7Bshop%7D", "memory"), ("mutation%7Bclose%7D", "not-a-query")] {
        let target = format!("/graphql?query={query}");
        rig.get(&target).await;
        assert_eq!(rig.get(&target).await.detail(), detail);
    }
}

#[tokio::test]
async fn graphql_errors_are_a_failed_fetch() {
    let rig = graphql_rig().await;
    let ask = |query| rig.call("POST", "/graphql").json(&json!({ "query": query }));
    ask("{ known }").await;
    rig.purge(json!({ "all": true, "soft": true })).await;
    rig.origin.set("/graphql", Reply::json(r#"{"data": null, "errors": [{"message": "database down"}]}"#));

    let (stale, cold) = (ask("{ known }").await, ask("{ unknown }").await);

    assert_eq!(stale.json()["data"]["call"], 1);
    assert_eq!((cold.detail(), rig.origin.calls("/graphql")), ("error-if", 3));
    assert!(cold.text().contains("database down"));
}

#[tokio::test]
async fn bodies_that_are_announced_and_never_sent_take_no_room_from_other_answers() {
    let rig = Rig::with("defaults.cache_methods = ['GET', 'POST']").await;
    rig.origin.set("/film", Reply::ok(vec![7; 1 << 20]));
    let mut stalled = Vec::new();
    for _ in 0..8 {
        let mut client = Wire::open(rig.address).await;
        let length = 8 << 20;
        client
            .send(format!("POST /search HTTP/1.1\r\nhost: shop\r\ncontent-length: {length}\r\nexpect: 100-continue\r\n\r\n"))
            .await;
        client.read_until("100 Continue").await;
        stalled.push(client);
    }

    assert_eq!(rig.get("/film").await.detail(), "origin");
}
