//! GraphQL queries that are named by their hash, as Apollo Client sends them.

use std::fmt::Write;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::harness::{Call, Instance, Reply, Rig};

const QUERY: &str = "{ shop }";
const MUTATION: &str = "mutation { close }";

async fn fleet(size: usize, graphql: &str) -> Rig {
    let route = format!("path = '/graphql', graphql = {graphql}, tags = 'all', invalidates.tags = 'all'");
    let rig = Rig::fleet(size, &format!("route = [{{ {route} }}]")).await;
    rig.origin.on("/graphql", |seen| Reply::json(&json!({ "data": { "call": seen.call } }).to_string()));
    rig
}

fn hash(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().fold(String::new(), |mut hex, byte| {
        write!(hex, "{byte:02x}").unwrap();
        hex
    })
}

fn hashed(text: &str) -> Value {
    json!({ "extensions": { "persistedQuery": { "version": 1, "sha256Hash": hash(text) } } })
}

fn with_text(text: &str) -> Value {
    json!({ "query": text, "extensions": hashed(text)["extensions"] })
}

fn post(instance: &Instance, body: &Value) -> Call {
    instance.call("POST", "/graphql").json(body)
}

fn get(instance: &Instance, text: &str) -> Call {
    let extensions: String =
        url::form_urlencoded::byte_serialize(hashed(text)["extensions"].to_string().as_bytes()).collect();
    instance.get(&format!("/graphql?extensions={extensions}"))
}

async fn is_unknown(instance: &Instance, text: &str) -> bool {
    post(instance, &hashed(text)).await.json()["errors"][0]["message"] == "PersistedQueryNotFound"
}

#[tokio::test]
async fn an_unknown_hash_is_answered_by_the_proxy_in_a_way_that_a_browser_can_read() {
    let rig = fleet(1, "{ apq = true }").await;

    let single = post(&rig, &hashed(QUERY)).header("origin", "https://app.example").await;
    let batch = post(&rig, &json!([hashed(QUERY), with_text(MUTATION)])).await;

    assert_eq!(
        (single.status, single.header("access-control-allow-origin")),
        (200, Some("https://app.example"))
    );
    assert_eq!(single.json()["errors"][0]["extensions"]["code"], "PERSISTED_QUERY_NOT_FOUND");
    assert_eq!(batch.json(), json!([single.json(), single.json()]));
    assert_eq!(get(&rig, QUERY).await.json(), single.json());
    assert_eq!(rig.origin.calls("*"), 0);
}

#[tokio::test]
async fn the_origin_is_sent_the_text_and_only_a_mutation_purges() {
    let rig = fleet(1, "{ apq = true }").await;
    post(&rig, &with_text(MUTATION)).await;
    post(&rig, &with_text(QUERY)).await;

    post(&rig, &hashed(QUERY)).header("authorization", "Bearer a").await;
    assert_eq!(serde_json::from_slice::<Value>(&rig.origin.last("/graphql").body).unwrap(), with_text(QUERY));
    assert_eq!(post(&rig, &hashed(QUERY)).await.detail(), "memory");

    assert_eq!(post(&rig, &hashed(MUTATION)).await.detail(), "not-a-query");
    assert_eq!(post(&rig, &hashed(QUERY)).await.detail(), "origin");

    assert_eq!(get(&rig, QUERY).await.detail(), "origin");
    assert!(rig.origin.last("/graphql").target.ends_with("&query=%7B+shop+%7D"));
    assert_eq!(get(&rig, QUERY).await.detail(), "memory");
    assert_eq!(get(&rig, MUTATION).await.detail(), "not-a-query");
}

#[tokio::test]
async fn a_text_is_believed_only_with_its_own_hash_and_once_the_origin_has_accepted_it() {
    let rig = fleet(1, "{ apq = true }").await;

    post(&rig, &json!({ "query": MUTATION, "extensions": hashed(QUERY)["extensions"] })).await;
    assert!(is_unknown(&rig, QUERY).await);

    rig.redis.run(&["SET", &format!("herdless:query:{}", hash(QUERY)), MUTATION]).await;
    assert!(is_unknown(&rig, QUERY).await);

    rig.origin.set("/graphql", Reply::status(401));
    post(&rig, &with_text(QUERY)).await;
    assert!(is_unknown(&rig, QUERY).await);
}

#[tokio::test]
async fn a_text_that_one_instance_learns_is_known_to_the_fleet() {
    let rig = fleet(2, "{ apq = true }").await;

    let first = post(&rig, &with_text(QUERY)).await;
    let second = post(&rig.instances[1], &hashed(QUERY)).await;

    assert_eq!((second.json(), second.detail()), (first.json(), "redis"));
}

#[tokio::test]
async fn the_question_for_a_text_allows_a_site_once_though_the_origin_has_allowed_it_too() {
    let (rig, site) = (fleet(1, "{ apq = true }").await, "https://app.example");
    rig.origin.set("/graphql", Reply::json(r#"{"data": {}}"#).header("access-control-allow-origin", site));
    post(&rig, &json!({ "query": QUERY })).header("origin", site).await;

    let unknown = post(&rig, &hashed(QUERY)).header("origin", site).await;

    assert_eq!(unknown.headers.get_all("access-control-allow-origin").iter().collect::<Vec<_>>(), [site]);
}

#[tokio::test]
async fn a_get_with_its_text_put_in_still_loses_the_routes_prefix() {
    let route = "path = '/graphql', strip_prefix = '/graphql', graphql = { apq = true }";
    let rig = Rig::with(&format!("route = [{{ {route} }}]")).await;
    rig.origin.set("/", Reply::json(r#"{"data": {}}"#));
    post(&rig, &with_text(QUERY)).await;

    get(&rig, QUERY).await;

    assert!(rig.origin.last("/").target.ends_with("&query=%7B+shop+%7D"));
}

#[tokio::test]
async fn while_redis_is_away_an_instance_learns_for_itself() {
    let rig = fleet(1, "{ apq = true }").await;
    rig.redis.process.kill();
    rig.until_redis("away").await;

    assert!(is_unknown(&rig, QUERY).await);
    post(&rig, &with_text(QUERY)).await;

    assert_eq!(post(&rig, &hashed(QUERY)).await.detail(), "memory");
}

#[tokio::test]
async fn without_apq_a_get_of_a_hash_is_cached_as_a_query() {
    let rig = fleet(1, "true").await;

    assert_eq!(get(&rig, QUERY).await.detail(), "origin");
    assert_eq!(get(&rig, QUERY).await.detail(), "memory");
}

#[tokio::test]
async fn a_request_that_is_not_cached_gets_its_text_even_on_a_route_that_purges_nothing() {
    let rig = Rig::with("route = [{ path = '/graphql', graphql = { apq = true } }]").await;
    rig.origin.set("/graphql", Reply::json(r#"{"data": {}}"#));
    post(&rig, &with_text(QUERY)).header("authorization", "Bearer a").await;

    post(&rig, &hashed(QUERY)).header("authorization", "Bearer a").await;

    assert_eq!(serde_json::from_slice::<Value>(&rig.origin.last("/graphql").body).unwrap(), with_text(QUERY));
}

#[tokio::test]
async fn asking_for_an_unknown_hash_does_not_let_a_site_read_other_errors() {
    let rig = Rig::with("defaults = { graphql = { apq = true }, allow_methods = 'POST' }").await;
    let site = "https://stranger.example";

    post(&rig, &hashed(QUERY)).header("origin", site).await;
    let refused = rig.get("/graphql").header("origin", site).await;

    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (405, None));
}

#[tokio::test]
async fn in_shadow_mode_a_hash_goes_to_the_origin_as_it_was_sent() {
    let rig = Rig::with("defaults = { graphql = { apq = true }, shadow = true }").await;
    post(&rig, &with_text(QUERY)).await;

    assert_eq!(post(&rig, &hashed(QUERY)).await.detail(), "shadow");

    assert_eq!(serde_json::from_slice::<Value>(&rig.origin.last("/graphql").body).unwrap(), hashed(QUERY));
}

#[tokio::test]
async fn the_oldest_texts_leave_redis_once_they_are_over_the_cap() {
    let rig = fleet(2, "{ apq = true }").await;
    let text = |n: usize| format!("{QUERY} # {n:03} {}", "x".repeat(128_000));

    for n in (0..140).chain([139]) {
        post(&rig, &with_text(&text(n))).await;
    }

    assert_eq!(rig.redis.keys("herdless:query:*").await.len(), (16 << 20) / (text(0).len() + 512));
    assert_eq!([is_unknown(&rig[1], &text(0)).await, is_unknown(&rig[1], &text(139)).await], [true, false]);
}

#[tokio::test]
async fn a_text_is_kept_only_if_the_origin_ran_it() {
    let rig = fleet(1, "{ apq = true }").await;
    let cases = [
        (r#"{"errors": [{"message": "log in"}]}"#, false),
        (r#"{"data": null, "errors": [1]}"#, false),
        ("<html>", false),
        (r#"{"data": {}}"#, true),
    ];

    for (n, (body, is_kept)) in cases.into_iter().enumerate() {
        for header in ["user-agent", "authorization"] {
            let text = format!("{QUERY} # {n} {header}");
            rig.origin.set("/graphql", Reply::json(body));

            assert_eq!(post(&rig, &with_text(&text)).header(header, "a").await.text(), body);

            assert_eq!(is_unknown(&rig, &text).await, !is_kept, "{body} with {header}");
        }
    }
    assert_eq!(rig.redis.keys("herdless:query:*").await.len(), 2);
}

#[tokio::test]
async fn a_text_is_not_learned_unless_every_response_shows_a_result() {
    let rig = fleet(1, "{ apq = true }").await;
    let stream = Reply::ok("data: {\"errors\":[{}]}\n\n").header("content-type", "text/event-stream");

    for (reply, request) in [
        (Reply::json(r#"{"message":"log in"}"#), with_text("{ a }")),
        (stream, with_text("{ b }")),
        (Reply::json(r#"[{"data":{}},{"errors":[{}]}]"#), json!([with_text(QUERY), with_text("{ c }")])),
    ] {
        rig.origin.set("/graphql", reply);
        post(&rig, &request).await;
    }

    for text in ["{ a }", "{ b }", "{ c }"] {
        assert!(is_unknown(&rig, text).await, "{text}");
    }
}
