//! The demo's origin: a hundred shops behind a database that is having a bad day. Its other routes
//! each call for another kind of advice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::clock::Moment;

pub(super) const SHOPS: usize = 100;
pub(super) const FOODS: [&str; 10] =
    ["Soup", "Noodle", "Taco", "Bagel", "Curry", "Dumpling", "Pizza", "Salad", "Waffle", "Tea"];
const PLACES: [&str; 10] =
    ["Kitchen", "Bar", "House", "Corner", "Garden", "Cart", "Cellar", "Room", "Market", "Yard"];
const SLOW: Duration = Duration::from_millis(800);
const QUICK: Duration = Duration::from_millis(40);
/// How often each shop sells something.
const SECONDS_PER_SALE: f64 = 40.0;

type Names = Arc<Mutex<BTreeMap<usize, String>>>;

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    q: String,
}

pub(super) fn router() -> Router {
    let name = |index| format!("{} {}", FOODS[index % FOODS.len()], PLACES[index / FOODS.len()]);
    let names: Names = Arc::new(Mutex::new((0..SHOPS).map(|index| (index + 1, name(index))).collect()));
    Router::new()
        .route("/shop/{id}", get(shop).put(rename))
        .route("/search", get(search))
        .route("/me", get(me))
        .route("/stock/{id}", get(stock))
        .route("/cart", get(cart))
        .route("/prices", get(prices))
        .route("/offers", get(async || quickly(json!({ "today": "two soups for one" })).await))
        .route("/lucky", get(async || quickly(json!({ "number": rand::random::<u32>() })).await))
        .layer(DefaultBodyLimit::max(1024))
        .with_state(names)
}

async fn shop(State(names): State<Names>, Path(id): Path<usize>) -> Result<Json<Value>, StatusCode> {
    let name = names.lock().get(&id).cloned();
    sleep(SLOW).await;
    let made_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    Ok(Json(json!({ "id": id, "name": name.ok_or(StatusCode::NOT_FOUND)?, "made_at": made_at })))
}

async fn rename(
    State(names): State<Names>,
    Path(id): Path<usize>,
    name: String,
) -> Result<Json<Value>, StatusCode> {
    sleep(QUICK).await;
    names.lock().get_mut(&id).ok_or(StatusCode::NOT_FOUND)?.clone_from(&name);
    Ok(Json(json!({ "id": id, "name": name })))
}

async fn search(State(names): State<Names>, Query(Search { q }): Query<Search>) -> Json<Value> {
    let matches = |(_, name): &(&usize, &String)| name.to_lowercase().contains(&q.to_lowercase());
    let found =
        names.lock().iter().filter(matches).map(|(id, name)| json!({ "id": id, "name": name })).collect();
    sleep(SLOW).await;
    Json(found)
}

async fn quickly(answer: Value) -> Json<Value> {
    sleep(QUICK).await;
    Json(answer)
}

/// This changes by itself, with no write that the proxy could see.
async fn stock(Path(id): Path<u8>) -> Json<Value> {
    let sold = Moment::default().elapsed().as_secs_f64() / SECONDS_PER_SALE + f64::from(id) / 10.0;
    quickly(json!({ "id": id, "left": 99.0 - sold.floor() % 100.0 })).await
}

/// An `Authorization` line for a user of a tenant. It has the form of a JWT, but nothing signs or checks it.
pub(super) fn bearer(user: &str, tenant: &str) -> String {
    let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({ "sub": user, "tenant": tenant }).to_string());
    format!("Bearer e30.{claims}.demo")
}

fn claim(headers: &HeaderMap, name: &str) -> Option<Value> {
    let encoded = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split('.').nth(1)?;
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
    claims.get(name).cloned()
}

async fn cart(headers: HeaderMap) -> Json<Value> {
    quickly(json!({ "owner": claim(&headers, "sub"), "items": ["soup"] })).await
}

async fn prices(headers: HeaderMap) -> Json<Value> {
    quickly(json!({ "agreed_with": claim(&headers, "tenant"), "soup": 4 })).await
}

async fn me() -> impl IntoResponse {
    sleep(QUICK).await;
    ([(header::CACHE_CONTROL, "private")], Json(json!({ "name": "guest" })))
}
