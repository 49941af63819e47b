//! Limited trust in the library.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use herdless::{Cache, Policy};
use http::{Request, StatusCode};
use tower::ServiceExt;

use crate::harness::until;

fn hourly() -> Policy {
    Policy::new(Duration::from_hours(1)).refresh(Duration::from_hours(1))
}

async fn read(cache: &Cache, policy: &Policy, in_replica: u32) -> u32 {
    let load = move || async move { Ok::<_, io::Error>(Some(in_replica)) };
    cache.get_or_refresh("stock", policy, load).await.unwrap().value.unwrap()
}

#[tokio::test]
async fn a_value_that_is_loaded_from_a_lagging_replica_is_loaded_again() {
    let (cache, policy) = (Cache::builder().connect().await.unwrap(), hourly());
    read(&cache, &policy, 5).await;

    cache.invalidate("stock").await;
    assert_eq!(read(&cache, &policy, 5).await, 5);

    until("the change shows", async || read(&cache, &policy, 4).await == 4).await;
}

#[tokio::test]
async fn a_layer_limits_its_trust_after_a_write_that_fails_and_by_its_policys_settle() {
    let cache = Cache::builder().connect().await.unwrap();
    let app = Router::new()
        .route("/failing", get(async || "same").put(async || StatusCode::INTERNAL_SERVER_ERROR))
        .route("/lagging", get(async || "same").put(async || "saved"))
        .layer(cache.named_layer("shop", &hourly().settle(Duration::from_mins(10))));

    for (path, end) in [("/failing", "ttl=1; doubt=unknown-outcome"), ("/lagging", "doubt=settle")] {
        app.clone().oneshot(Request::put(path).body(Body::empty()).unwrap()).await.unwrap();

        let read = app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
        assert!(read.headers()["cache-status"].to_str().unwrap().ends_with(end), "{read:?}");
    }
}
