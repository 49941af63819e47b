//! Shops, read through the cache from a slow database.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use herdless::{Cache, Policy};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::RwLock;

use crate::Problem;
use crate::login::User;

const NO_SUCH_SHOP: Problem = Problem(StatusCode::NOT_FOUND, "there is no such shop");

#[derive(Clone, Serialize, Deserialize)]
struct Shop {
    name: String,
}

/// Stands in for a database that takes a while over every query.
#[derive(Clone)]
struct Database(Arc<RwLock<BTreeMap<u32, Shop>>>);

impl Database {
    async fn all(&self) -> BTreeMap<u32, Shop> {
        tokio::time::sleep(Duration::from_millis(200)).await;
        self.0.read().await.clone()
    }
}

#[derive(Clone)]
struct App {
    database: Database,
    cache: Cache,
    policy: Policy,
}

pub(crate) async fn router(cache: Cache) -> Result<Router, herdless::Error> {
    let shops = (1..).zip(["Soup Kitchen", "Taco Cart", "Tea Room"].map(|name| Shop { name: name.into() }));
    let database = Database(Arc::new(RwLock::new(shops.collect())));
    let policy = Policy::new(Duration::from_mins(30)).refresh(Duration::from_mins(1)).jitter(0.1);

    // Warm the cache, so that the first visitors do not wait.
    for (id, shop) in database.all().await {
        cache.set(&key(id), &policy, &shop).await?;
    }
    cache.invalidate_tag("list").await;

    // The list is cached as a whole response, and each shop as a value.
    let whole_responses = cache.named_layer("shops", &policy.clone().tag("list"));
    Ok(Router::new()
        .route(
            "/shops",
            get(async |State(app): State<App>| Json(app.database.all().await)).layer(whole_responses),
        )
        .route("/shop/{id}", get(read).put(update))
        .route("/shop-ids", get(ids))
        .with_state(App { database, cache, policy }))
}

fn key(id: u32) -> String {
    format!("shop:{id}")
}

async fn read(
    State(App { database, cache, policy }): State<App>,
    Path(id): Path<u32>,
) -> Result<Json<Shop>, Problem> {
    let load = move || async move { Ok::<_, Infallible>(database.all().await.remove(&id)) };
    let shop = cache.get_or_refresh(&key(id), &policy, load).await?;
    tracing::info!(id, ttl = %shop.ttl, "read");
    shop.value.map(Json).ok_or(NO_SUCH_SHOP)
}

async fn update(
    State(app): State<App>,
    Path(id): Path<u32>,
    User(user): User,
    Json(shop): Json<Shop>,
) -> Result<StatusCode, Problem> {
    // Update first, then delete. A read that is already under way cannot put the old shop back.
    *app.database.0.write().await.get_mut(&id).ok_or(NO_SUCH_SHOP)? = shop;
    app.cache.invalidate(&key(id)).await;
    app.cache.invalidate_tag("list").await;
    tracing::info!(id, user, "updated");
    Ok(StatusCode::NO_CONTENT)
}

/// For the proxy's Bloom filter.
async fn ids(State(app): State<App>) -> Json<Vec<u32>> {
    Json(app.database.all().await.into_keys().collect())
}
