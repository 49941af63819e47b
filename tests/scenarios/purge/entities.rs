//! GraphQL mutations that purge by the entities in their responses.

use serde_json::{Value, json};

use crate::harness::{Call, Reply, Rig, Wire};

/// With `settle`, a response that a purge has left unchanged would be fetched once more.
const ENTITIES: &str = "route = [{ path = '/graphql', settle = 0, graphql = { entities = true } }]";
const QUERIES: [&str; 4] = ["{ one }", "{ two }", "{ products }", "{ shops }"];

fn entity(kind: &str, id: u8) -> Value {
    json!({ "__typename": kind, "id": id })
}

/// Answers every mutation with `mutated`.
fn script(rig: &Rig, mutated: Reply) {
    rig.origin.on("/graphql", move |seen| {
        let data = match serde_json::from_slice::<Value>(&seen.body).unwrap()["query"].as_str().unwrap() {
            "{ one }" => entity("Product", 1),
            "{ two }" => entity("Product", 2),
            "{ products }" => json!([entity("Product", 2)]),
            "{ shops }" => json!([entity("Shop", 1)]),
            _ => return mutated.clone(),
        };
        Reply::json(&json!({ "data": { "field": data } }).to_string())
    });
}

fn ask(rig: &Rig, query: &str) -> Call {
    rig.call("POST", "/graphql").json(&json!({ "query": query }))
}

async fn refetched(rig: &Rig) -> Vec<&'static str> {
    let mut missed = Vec::new();
    for query in QUERIES {
        missed.extend(matches!(ask(rig, query).await.ttl(), "None" | "Void").then_some(query));
    }
    missed
}

#[tokio::test]
async fn a_mutation_purges_by_its_entities_or_else_the_route_whoever_sends_it() {
    let rig = Rig::with(ENTITIES).await;
    let edited = json!({ "data": { "edit": entity("Product", 1) } }).to_string();
    script(&rig, Reply::json(&edited));
    refetched(&rig).await;
    rig.get("/elsewhere").await;

    for (response, purged) in [
        (Reply::json(&edited), &["{ one }", "{ products }"][..]),
        (Reply::json(r#"{"data": {"delete": true}}"#), &QUERIES),
        (Reply::status(400).body(r#"{"errors": [{"message": "no such field"}]}"#), &[]),
        (Reply::json(r#"{"errors": [{"message": "no such field"}]}"#), &[]),
        (Reply::json("{}"), &QUERIES),
        (Reply::json(r#"{"errors": [{"message": "half done", "path": ["edit"]}]}"#), &QUERIES),
        (
            Reply::json(r#"{"data": {"archiveProduct": {"__typename": "ArchivedProduct", "id": 2}}}"#),
            &QUERIES,
        ),
        (Reply::json(r#"{"data": {"deleteProductFromShop": {"__typename": "Shop", "id": 1}}}"#), &QUERIES),
        (
            Reply::json(
                r#"{"data": {"products": {"__typename": "Actions", "delete": {"__typename": "Shop", "id": 1}}}}"#,
            ),
            &QUERIES,
        ),
        (
            Reply::json(r#"{"data": {"deleteProducts": [{"__typename": "Product", "id": 1}]}}"#),
            &["{ one }", "{ products }"],
        ),
        (Reply::status(401).body("log in first"), &[]),
        (Reply::status(403).body(r#"{"data": null, "errors": [{"message": "half done"}]}"#), &QUERIES),
    ] {
        script(&rig, response);
        ask(&rig, "mutation { edit }").header("authorization", "Bearer admin").await;
        assert_eq!(refetched(&rig).await, purged);
    }
    assert_eq!(rig.get("/elsewhere").await.text(), "v1");

    rig.purge(json!({ "tags": ["Product:1", "[Shop]"] })).await;
    assert_eq!(refetched(&rig).await, ["{ one }", "{ shops }"]);

    // These come last, because their outcome is unknown and so later entries may be short-lived.
    for response in [Reply::status(500), Reply::raw("")] {
        script(&rig, response);
        ask(&rig, "mutation { edit }").await;
        assert_eq!(refetched(&rig).await, QUERIES);
    }
}

#[tokio::test]
async fn entries_from_before_entities_were_turned_on_are_not_served() {
    let rig = Rig::with("route = [{ path = '/graphql', graphql = true }]").await;
    script(&rig, Reply::status(500));
    refetched(&rig).await;

    rig.rewrite_config("route = [{ path = '/graphql', graphql = { entities = true } }]");
    rig.reload().await;

    assert_eq!(refetched(&rig).await, QUERIES);
}

#[tokio::test]
async fn an_id_counts_by_its_field_and_not_its_alias() {
    let rig = Rig::with(ENTITIES).await;
    script(&rig, Reply::status(500));
    refetched(&rig).await;
    let deep = format!("mutation {{ edit {}", "{ a ".repeat(200));

    for (mutation, key, purged) in [
        ("mutation { edit { __typename key: id } }", "key", &["{ one }", "{ products }"][..]),
        ("mutation { edit { ...F } } fragment F on Product { __typename id: rank }", "id", &QUERIES),
        (&deep, "id", &QUERIES),
    ] {
        script(
            &rig,
            Reply::json(&json!({ "data": { "edit": { "__typename": "Product", key: 1 } } }).to_string()),
        );
        ask(&rig, mutation).await;
        assert_eq!(refetched(&rig).await, purged, "{mutation}");
    }

    // This response does not show product 2, but some product whose rank is 2.
    let ranked = "{ best { __typename id: rank } }";
    script(&rig, Reply::json(&json!({ "data": { "best": entity("Product", 2) } }).to_string()));
    ask(&rig, ranked).await;
    assert_eq!(ask(&rig, ranked).await.detail(), "memory");
    script(&rig, Reply::json(&json!({ "data": { "edit": entity("Product", 1) } }).to_string()));
    ask(&rig, "mutation { edit }").await;
    assert_eq!(ask(&rig, ranked).await.ttl(), "None");
}

#[tokio::test]
async fn without_entities_a_mutation_fires_invalidates_only_if_it_ran() {
    let rig =
        Rig::with("defaults = { settle = 0, graphql = true, tags = 'all', invalidates.tags = 'all' }").await;
    script(&rig, Reply::status(500));
    refetched(&rig).await;

    for (status, body, purged) in [
        (200, r#"{"errors": [{"message": "no such field"}]}"#, &[][..]),
        (200, r#"{"data": {"edit": true}}"#, &QUERIES),
        (403, r#"{"data": {"edit": true, "ban": null}, "errors": [{"message": "half done"}]}"#, &QUERIES),
        (408, r#"{"errors": [{"message": "timed out"}]}"#, &QUERIES),
    ] {
        script(&rig, Reply::status(status).body(body));
        ask(&rig, "mutation { edit }").await;
        assert_eq!(refetched(&rig).await, purged, "{body}");
    }
}

#[tokio::test]
async fn a_logged_in_mutation_purges_the_groups_that_its_response_names() {
    let rig = Rig::with("route = [{ path = '/graphql', graphql = true }]").await;
    rig.origin.on("/menu", |seen| seen.version().header("cache-groups", r#""menus""#));
    script(&rig, Reply::json(r#"{"data": {"edit": true}}"#).header("cache-group-invalidation", r#""menus""#));
    rig.get("/menu").await;

    ask(&rig, "mutation { edit }").header("authorization", "Bearer admin").await;

    assert_eq!(rig.get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn a_multipart_response_streams_and_only_json_is_stored() {
    let rig = Rig::with(
        "route = [{ path = '/graphql', graphql = { entities = true } }, { path = '/plain', graphql = true }]",
    )
    .await;

    for (path, query) in [("/plain", "{ a }"), ("/graphql", "{ a }"), ("/graphql", "mutation { a }")] {
        let (mut held, body) = (rig.origin.hold(path), json!({ "query": query }).to_string());
        let mut client = Wire::open(rig.address).await;
        client
            .send(format!(
                "POST {path} HTTP/1.1\r\nhost: shop\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ))
            .await;
        let feed = held
            .next()
            .await
            .stream(Reply::status(200).header("content-type", r#"multipart/mixed; boundary="-""#));

        feed.send("---\r\n\r\n{\"data\": {}, \"hasNext\": true}").await;

        assert!(!client.read_until("hasNext").await.contains("stored"));
        feed.finish().await;
    }

    rig.origin.set("/plain", Reply::ok("<html>").header("content-type", "text/html"));
    assert_eq!(rig.get("/plain?query=%7Bb%7D").await.detail(), "not-json");
}
