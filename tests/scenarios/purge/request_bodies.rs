//! Tags that come from a request's body, `invalidates` as a list, and purges that can match nothing.

use serde_json::json;

use crate::harness::{Reply, Rig, check, gzip};

const RUNS: &str = "
    [[route]]
    path = '/runs/{id}'
    tags = ['run:{id}']
    [[route]]
    path = '/runs'
    tags = ['all-runs']
    [[route]]
    path = '/search'
    cache_methods = ['POST']
    tags = ['run:{request.$.ids[*]}']
    [[route]]
    path = '/edit'
    max_body = 1000
    invalidates = [
        { except_methods = ['PATCH'], tags = ['run:{request.$.run_id}'] },
        { methods = ['DELETE'], tags = ['all-runs'] },
    ]";
const URLS: [&str; 3] = ["/runs/1", "/runs/2", "/runs"];

async fn runs() -> Rig {
    let rig = Rig::with(RUNS).await;
    rig.origin.set("*", Reply::json("{}"));
    assert_eq!(refetched(&rig).await, URLS);
    rig
}

async fn refetched(rig: &Rig) -> Vec<&'static str> {
    let mut missed = Vec::new();
    for url in URLS {
        missed.extend((rig.get(url).await.ttl() == "None").then_some(url));
    }
    missed
}

#[tokio::test]
async fn a_write_purges_what_its_body_names_by_the_entries_for_its_method() {
    let rig = runs().await;
    for (method, purged) in [("PUT", &URLS[1..2]), ("DELETE", &URLS[1..]), ("PATCH", &[])] {
        rig.call(method, "/edit").json(&json!({ "run_id": 2 })).await;
        assert_eq!(rig.origin.last("/edit").body, r#"{"run_id":2}"#.as_bytes());
        assert_eq!(refetched(&rig).await, purged, "{method}");
    }
    rig.call("PUT", "/edit").header("content-encoding", "gzip").body(gzip(br#"{"run_id":"1"}"#)).await;
    assert_eq!(refetched(&rig).await, ["/runs/1"]);
}

#[tokio::test]
async fn a_body_that_names_nothing_or_cannot_be_read_purges_the_whole_family() {
    let rig = runs().await;
    let long = json!({ "run_id": 2, "note": "a".repeat(2000) }).to_string();
    for body in ["", "{}", "run_id=2", &long] {
        rig.call("PUT", "/edit").body(body.to_owned()).await;
        assert_eq!(rig.origin.last("/edit").body, body.as_bytes());
        assert_eq!(refetched(&rig).await, URLS[..2], "{body}");
    }
}

#[tokio::test]
async fn a_cached_post_is_tagged_by_its_body_and_is_not_stored_without_those_tags() {
    let rig = runs().await;
    let search = async |ids: [u8; 2]| rig.call("POST", "/search").json(&json!({ "ids": ids })).await;
    tokio::join!(search([1, 2]), search([3, 4]));

    rig.call("PUT", "/edit").json(&json!({ "run_id": 2 })).await;

    assert_eq!((search([1, 2]).await.ttl(), search([3, 4]).await.detail()), ("None", "memory"));
    assert_eq!(rig.call("POST", "/search").body("ids=1").await.detail(), "not-json");
}

#[tokio::test]
async fn check_shows_each_entry_and_warns_of_a_tag_that_no_route_gives() {
    let printed = async |routes: &str| check(&format!("upstream.url = 'http://origin'\n{routes}")).await.1;
    let misspelt = RUNS.replace("run:{request.$.run_id}", "rnu:{request.$.run_id}");

    let right = printed(RUNS).await;
    assert!(right.contains("all-runs (on DELETE)") && !right.contains("warning"), "{right}");
    assert!(printed(&misspelt).await.contains("no route's `tags` can give `rnu:{request.$.run_id}`"));
    assert!(!printed(&format!("defaults.freshness = 'origin'\n{misspelt}")).await.contains("can give"));
    assert!(printed(&RUNS.replace("'DELETE'", "'GET'")).await.contains("only a write purges"));
}
