//! Advice that has purges, from shadowed reads and the writes of a whole fleet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::harness::{Instance, Reply, Rig, until_some};

const SEARCH: &str = "[[route]]\npath = '/runs/search'\ncache_methods = ['POST']";
const SHADOW: &str = "[defaults]\nshadow = true";
const RUNS: usize = 4;

/// An API that names its runs in the bodies of requests, also to read them.
fn serve_runs(rig: &Rig) {
    let steps = Arc::new([const { AtomicU32::new(0) }; RUNS]);
    for (path, more) in [("/runs/search", 0), ("/runs/log", 1)] {
        let steps = steps.clone();
        rig.origin.on(path, move |seen| {
            let run: usize =
                serde_json::from_value(serde_json::from_slice::<Value>(&seen.body).unwrap()["run_id"].take())
                    .unwrap();
            Reply::json(&json!({ "steps": steps[run].fetch_add(more, Relaxed) }).to_string())
        });
    }
}

async fn post(instance: &Instance, path: &str, run: usize) -> crate::harness::Answer {
    instance.call("POST", path).json(&json!({ "run_id": run })).await
}

/// Reads through the first instance and writes through the second, until the advice `is_ready`.
async fn advice_when(rig: &Rig, is_ready: impl Fn(&Value) -> bool) -> Value {
    until_some("the advice is ready", async || {
        for written in 0..RUNS {
            post(&rig[1], "/runs/log", written).await;
            for run in (0..RUNS).cycle().take(5 * RUNS) {
                post(&rig[0], "/runs/search", run).await;
            }
            // Another instance's writes are placed in time only to within a millisecond or so.
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        Some(rig[0].admin_get("/advice").await.json()).filter(|advice| is_ready(advice))
    })
    .await
}

#[tokio::test]
async fn a_write_through_an_instance_that_is_not_in_shadow_mode_gets_its_rule() {
    let mut rig = Rig::fleet(0, "").await;
    rig.add(&format!("{SHADOW}\n{SEARCH}")).await;
    rig.add(SEARCH).await;
    serve_runs(&rig);

    let advice = advice_when(&rig, |advice| {
        let purges = &advice["writes"][0]["purges"];
        purges[0]["tag"] == "runs-search-by-id:{request.$.run_id}" && purges[1].is_null()
    })
    .await;

    rig.add(advice["toml"].as_str().unwrap()).await;
    let before = post(&rig[2], "/runs/search", 1).await.json();
    post(&rig[2], "/runs/search", 2).await;
    post(&rig[2], "/runs/log", 1).await;
    assert_ne!(post(&rig[2], "/runs/search", 1).await.json(), before);
    assert_eq!(post(&rig[2], "/runs/search", 2).await.detail(), "memory");
    rig.origin.set("/runs/search", Reply::json("{}"));
    let of_another_kind = rig[2].call("POST", "/runs/search").json(&json!({ "run_name": "first" })).await;
    assert_eq!(of_another_kind.detail(), "missing-value");
    rig.origin.set("/unseen", Reply::ok("done"));
    assert_eq!(rig[2].get("/unseen").await.detail(), "cache-off");
    rig[2].call("DELETE", "/unseen").await;
    assert_eq!(post(&rig[2], "/runs/search", 2).await.ttl(), "None");
}

#[tokio::test]
async fn a_request_without_a_required_value_is_not_cached() {
    let rig = Rig::with("defaults.cache_requires = ['query.project']").await;

    for (target, detail) in [("/tasks?project=7", "memory"), ("/tasks?page=2", "missing-value")] {
        rig.get(target).await;
        assert_eq!(rig.get(target).await.detail(), detail);
    }
}

#[tokio::test]
async fn paths_with_an_encoded_slash_are_not_predicted_to_be_hits() {
    let rig = Rig::with(SHADOW).await;
    rig.origin.set("*", Reply::json("[]"));

    let route = until_some("the route is judged", async || {
        for _ in 0..20 {
            rig.get("/projects/team%2Fsite/issues").await;
        }
        let route = rig.admin_get("/advice").await.json()["routes"][0].take();
        Some(route).filter(|route| route["verdict"].as_str().is_some_and(|verdict| verdict != "too-little"))
    })
    .await;

    assert!(route["obstacle"].as_str().unwrap().contains("one {*rest} route"), "{route}");
}

#[tokio::test]
async fn an_instance_that_records_nothing_keeps_the_advice_from_narrowing_any_purge() {
    let mut rig = Rig::fleet(0, "").await;
    rig.add(&format!("{SHADOW}\n{SEARCH}")).await;
    rig.add("[memory]\nrecord = 0").await;
    serve_runs(&rig);

    let advice =
        advice_when(&rig, |advice| advice["routes"][0]["watched_seconds"].as_f64() > Some(3.0)).await;

    assert_eq!(advice["has_every_write"], false);
    assert!(rig[0].run(&["advise"]).await.1.contains("Not all of the fleet's writes could be gathered"));
}

#[tokio::test]
async fn private_responses_are_offered_force_with_partition_from_the_first_run() {
    let mut rig = Rig::with(SHADOW).await;
    rig.origin.on("/cart", |seen| {
        Reply::ok(seen.header("authorization").unwrap()).header("cache-control", "private")
    });

    let advice = until_some("force is offered", async || {
        for user in ["ann", "bob", "cy"] {
            rig.get("/cart").header("authorization", user).await;
        }
        let advice = rig.admin_get("/advice").await.json();
        Some(advice).filter(|advice| advice["routes"][0]["with_force"]["hit_ratio"].as_f64() > Some(0.5))
    })
    .await;

    assert_eq!(advice["predicted_hit_ratio"], 0.0);
    assert_eq!(advice["with_force"]["hit_ratio"], advice["routes"][0]["with_force"]["hit_ratio"]);
    assert!(rig.run(&["advise"]).await.1.contains(r#"With freshness = "force" wherever it is offered"#));
    let toml = advice["toml"].as_str().unwrap();
    assert!(toml.contains(r#"With each freshness = "force" below"#), "{toml}");
    rig.add(toml).await;
    rig.add(&toml.replace("# freshness = ", "freshness = ")).await;
    assert_eq!(rig[1].get("/cart").header("authorization", "ann").await.detail(), "private");
    for (user, source) in [("ann", "origin"), ("bob", "origin"), ("ann", "memory")] {
        let answer = rig[2].get("/cart").header("authorization", user).await;
        assert_eq!((answer.text(), answer.detail()), (user, source));
    }
}
