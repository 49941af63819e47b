//! The demo's origin: a hundred shops behind a database that is having a bad day. Its other routes
//! each call for another kind of advice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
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

struct Shop {
    name: String,
    /// How many reviews have given one star, two, and so on.
    stars: [u32; 5],
}

type Shops = Arc<Mutex<BTreeMap<usize, Shop>>>;

#[derive(Deserialize)]
struct Review {
    shop_id: usize,
    stars: usize,
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    q: String,
}

pub(super) fn router() -> Router {
    let name = |index| format!("{} {}", FOODS[index % FOODS.len()], PLACES[index / FOODS.len()]);
    let shops = (0..SHOPS).map(|index| (index + 1, Shop { name: name(index), stars: [0; 5] }));
    Router::new()
        .route("/shop/{id}", get(shop).put(rename))
        .route("/shop/{id}/rating", get(rating))
        .route("/reviews", post(review))
        .route("/search", get(search))
        .route("/me", get(me))
        .route("/stock/{id}", get(stock))
        .route("/cart", get(cart))
        .route("/prices", get(prices))
        .route("/offers", get(async || quickly(json!({ "today": "two soups for one" })).await))
        .route("/lucky", get(async || quickly(json!({ "number": rand::random::<u32>() })).await))
        .layer(DefaultBodyLimit::max(1024))
        .with_state(Arc::new(Mutex::new(shops.collect())))
}

async fn shop(State(shops): State<Shops>, Path(id): Path<usize>) -> Result<Json<Value>, StatusCode> {
    let found = shops.lock().get(&id).map(|shop| (shop.name.clone(), shop.stars.iter().sum::<u32>()));
    sleep(SLOW).await;
    let (name, reviews) = found.ok_or(StatusCode::NOT_FOUND)?;
    let made_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    Ok(Json(json!({ "id": id, "name": name, "reviews": reviews, "made_at": made_at })))
}

/// This changes the results of searches too.
async fn rename(
    State(shops): State<Shops>,
    Path(id): Path<usize>,
    name: String,
) -> Result<Json<Value>, StatusCode> {
    sleep(QUICK).await;
    shops.lock().get_mut(&id).ok_or(StatusCode::NOT_FOUND)?.name.clone_from(&name);
    Ok(Json(json!({ "id": id, "name": name })))
}

async fn rating(State(shops): State<Shops>, Path(id): Path<usize>) -> Result<Json<Value>, StatusCode> {
    let stars = shops.lock().get(&id).ok_or(StatusCode::NOT_FOUND)?.stars;
    Ok(quickly(json!({ "stars": stars })).await)
}

/// This changes the page and the rating of a shop that only its body names.
async fn review(State(shops): State<Shops>, Json(review): Json<Review>) -> Result<StatusCode, StatusCode> {
    sleep(QUICK).await;
    let mut shops = shops.lock();
    let shop = shops.get_mut(&review.shop_id).ok_or(StatusCode::NOT_FOUND)?;
    *shop.stars.get_mut(review.stars.wrapping_sub(1)).ok_or(StatusCode::UNPROCESSABLE_ENTITY)? += 1;
    Ok(StatusCode::CREATED)
}

async fn search(State(shops): State<Shops>, Query(Search { q }): Query<Search>) -> Json<Value> {
    let matches = |(_, shop): &(&usize, &Shop)| shop.name.to_lowercase().contains(&q.to_lowercase());
    let found = shops
        .lock()
        .iter()
        .filter(matches)
        .map(|(id, shop)| json!({ "id": id, "name": shop.name }))
        .collect();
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
