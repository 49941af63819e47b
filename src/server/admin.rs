//! The admin listener's routes: health, metrics, the dashboard and the API.

mod access;
mod actions;
mod dashboard;
mod evidence;
mod explain;
mod exposition;
mod fleet;
mod history;
mod instance;
mod reply;
mod sitemap;
mod stats;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Router, middleware};
use http::StatusCode;

pub(crate) use self::fleet::{FleetReport, InstanceReport, Totals, keep_reporting};
use self::history::History;
pub(crate) use self::instance::{Instance, Readiness, Reloaded};
use self::reply::Refusal;

const LARGEST_REQUEST: usize = 16 << 20;

pub(crate) fn router(instance: Arc<Instance>) -> Router {
    Router::new()
        .route("/purge", post(actions::purge))
        .route("/refresh", post(actions::refresh))
        .route("/warm", post(actions::warm))
        .route("/sitemap", post(sitemap::sitemap))
        .route("/bloom", post(actions::bloom))
        .route("/reload", post(actions::reload))
        .route("/explain", get(explain::explain))
        .route("/stats", get(stats::stats))
        .route("/fleet", get(fleet::fleet))
        .route("/history", get(history::history).with_state(History::start(&instance.site().engine)))
        .route("/advice", get(evidence::advice))
        .route("/wrong", get(evidence::wrong))
        .route("/top", get(evidence::top))
        .route("/tail", get(evidence::tail))
        .route_layer(middleware::from_fn_with_state(instance.clone(), access::check))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(exposition::metrics))
        .merge(dashboard::router())
        .fallback(async || {
            Refusal::new(StatusCode::NOT_FOUND, "this is the admin listener, and it has no such route")
        })
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .with_state(instance)
}

async fn ready(State(instance): State<Arc<Instance>>) -> impl IntoResponse {
    instance.readiness.lock().answer()
}
