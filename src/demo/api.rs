//! The demo's origin: a hundred shops behind a database that is having a bad day.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

pub(super) const SHOPS: usize = 100;
pub(super) const FOODS: [&str; 10] =
    ["Soup", "Noodle", "Taco", "Bagel", "Curry", "Dumpling", "Pizza", "Salad", "Waffle", "Tea"];
const PLACES: [&str; 10] =
    ["Kitchen", "Bar", "House", "Corner", "Garden", "Cart", "Cellar", "Room", "Market", "Yard"];
const SLOW: Duration = Duration::from_millis(800);
const QUICK: Duration = Duration::from_millis(40);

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

async fn me() -> impl IntoResponse {
    sleep(QUICK).await;
    ([(header::CACHE_CONTROL, "private")], Json(json!({ "name": "guest" })))
}
