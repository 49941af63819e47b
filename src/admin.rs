//! The admin listener's routes: health, metrics, the dashboard and the API.

mod access;
mod actions;
mod dashboard;
mod explain;
mod exposition;
mod reply;
mod stats;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwapOption;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Router, middleware};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::reply::Refusal;
use crate::clock::Moment;
use crate::postgres::Relay;
use crate::proxy::{Proxy, Site};

const LARGEST_REQUEST: usize = 16 << 20;

/// Where a reload's result goes: the settings that need a restart, or what is wrong with the file.
pub(crate) type Reloaded = oneshot::Sender<Result<Vec<&'static str>, String>>;

/// In the order that an instance goes through them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Starting,
    Ready,
    Draining,
}

/// What the admin routes can see and do.
pub(crate) struct Instance {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) reload_failed: AtomicBool,
    pub(crate) postgres: ArcSwapOption<Relay>,
    /// A hash, which compares in constant time.
    token: Option<blake3::Hash>,
    connections: Box<dyn Fn() -> usize + Send + Sync>,
    reload: mpsc::Sender<Reloaded>,
    readiness: Mutex<Readiness>,
    started: Moment,
}

impl Instance {
    pub(crate) fn new(
        proxy: Arc<Proxy>,
        token: Option<String>,
        connections: Box<dyn Fn() -> usize + Send + Sync>,
        reload: mpsc::Sender<Reloaded>,
    ) -> Self {
        let token = token.map(|token| blake3::hash(token.as_bytes()));
        Self {
            proxy,
            reload_failed: false.into(),
            postgres: ArcSwapOption::empty(),
            token,
            connections,
            reload,
            readiness: Mutex::new(Readiness::Starting),
            started: Moment::now(),
        }
    }

    pub(crate) fn site(&self) -> Arc<Site> {
        self.proxy.site.load_full()
    }

    /// It never goes back.
    pub(crate) fn set_readiness(&self, next: Readiness) {
        let mut readiness = self.readiness.lock();
        *readiness = next.max(*readiness);
    }
}

pub(crate) fn router(instance: Arc<Instance>) -> Router {
    Router::new()
        .route("/purge", post(actions::purge))
        .route("/refresh", post(actions::refresh))
        .route("/warm", post(actions::warm))
        .route("/bloom", post(actions::bloom))
        .route("/reload", post(actions::reload))
        .route("/explain", get(explain::explain))
        .route("/stats", get(stats::stats))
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
    match *instance.readiness.lock() {
        Readiness::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        Readiness::Ready => (StatusCode::OK, "ready\n"),
        Readiness::Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}
