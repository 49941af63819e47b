//! GraphQL mutations that purge by the entities in their responses.

use serde_json::{Value, json};

use crate::harness::{Call, Reply, Rig};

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
        missed.extend((ask(rig, query).await.ttl() == "None").then_some(query));
    }
    missed
}

#[tokio::test]
async fn a_mutation_purges_by_its_entities_or_else_the_route_whoever_sends_it() {
    let rig = Rig::with("route = [{ path = '/graphql', graphql = { entities = true } }]").await;
    let edited = json!({ "data": { "edit": entity("Product", 1) } }).to_string();
    script(&rig, Reply::json(&edited));
    refetched(&rig).await;
    rig.get("/elsewhere").await;

    for (response, purged) in [
        (Reply::json(&edited), &["{ one }", "{ products }"][..]),
        (Reply::json(r#"{"data": {"delete": true}}"#), &QUERIES),
        (Reply::status(500), &QUERIES),
        (Reply::raw(""), &QUERIES),
        (Reply::status(400).body(r#"{"errors": [{"message": "no such field"}]}"#), &[]),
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
