//! `/advice`, `/wrong`, `/top` and `/tail`: what the traffic recording shows.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout_at};

use super::instance::{Instance, Readiness};
use super::reply::Refusal;
use crate::policy::outcome::{Outcome, Reason};
use crate::server::advice::{Advice, advise};
use crate::tasks::{INSTANCE, Workers};
use crate::telemetry::evidence::{Recorder, TailFilter, Top, WrongHits};

const DEFAULT_WRONG: f64 = 0.01;
const DEFAULT_LIMIT: usize = 20;
const HIGHEST_LIMIT: usize = 1000;
/// A quiet tail sends an empty line this often, which finds a follower that has gone.
const HEARTBEAT: Duration = Duration::from_millis(500);

type Parameters<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdviceQuery {
    wrong: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TopQuery {
    limit: Option<usize>,
}

fn read<T>(query: Parameters<T>) -> Result<T, Refusal> {
    query.map(|Query(query)| query).map_err(|rejection| Refusal::bad(rejection.body_text()))
}

/// Works through the recording on a worker thread.
async fn examine<T: Send + 'static>(
    instance: &Instance,
    work: impl FnOnce(&Recorder) -> T + Send + 'static,
) -> Result<Json<T>, Refusal> {
    let recorder = instance.site().recorder.clone();
    if recorder.size == 0 {
        return Err(Refusal::new(StatusCode::CONFLICT, "nothing is recorded, since memory.record is 0"));
    }
    Workers::Admin.run(INSTANCE, move || work(&recorder)).await.map(Json).ok_or_else(Refusal::busy)
}

pub(super) async fn advice(
    State(instance): State<Arc<Instance>>,
    query: Parameters<AdviceQuery>,
) -> Result<Json<Advice>, Refusal> {
    let wrong = read(query)?.wrong.unwrap_or(DEFAULT_WRONG);
    if !(0.0..1.0).contains(&wrong) {
        return Err(Refusal::bad("`wrong` is a share from 0 to below 1, such as 0.01"));
    }
    let site = instance.site();
    examine(&instance, move |recorder| advise(&recorder.recording(), &site.routes, &site.config_text, wrong))
        .await
}

pub(super) async fn wrong(State(instance): State<Arc<Instance>>) -> Result<Json<WrongHits>, Refusal> {
    examine(&instance, Recorder::wrong_hits).await
}

pub(super) async fn top(
    State(instance): State<Arc<Instance>>,
    query: Parameters<TopQuery>,
) -> Result<Json<Top>, Refusal> {
    let limit = read(query)?.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=HIGHEST_LIMIT).contains(&limit) {
        return Err(Refusal::bad(format!("`limit` is from 1 to {HIGHEST_LIMIT}")));
    }
    examine(&instance, move |recorder| recorder.top(limit)).await
}

/// One line of JSON for each request, until the follower leaves or the instance drains.
pub(super) async fn tail(
    State(instance): State<Arc<Instance>>,
    query: Parameters<TailFilter>,
) -> Result<impl IntoResponse, Refusal> {
    let (filter, site) = (read(query)?, instance.site());
    if filter
        .outcome
        .as_deref()
        .is_some_and(|word| !Outcome::NAMES.contains(&word) && Reason::named(word).is_none())
    {
        let names = Outcome::NAMES.join(", ");
        return Err(Refusal::bad(format!("an outcome is one of {names}, or a reason such as no-store")));
    }
    if filter.route.as_ref().is_some_and(|name| site.routes.all().iter().all(|route| route.name != *name)) {
        return Err(Refusal::bad("there is no such route; name one as `herdless check` prints it"));
    }
    let state = (site.recorder.follow(), filter, instance);
    let lines = futures_util::stream::unfold(state, async |(mut requests, filter, instance)| {
        if *instance.readiness.lock() == Readiness::Draining {
            return None;
        }
        let deadline = Instant::now() + HEARTBEAT;
        let line = loop {
            match timeout_at(deadline, requests.recv()).await {
                Ok(Ok(line)) if filter.accepts(&line) => break json!(line).to_string(),
                Ok(Ok(_)) if Instant::now() < deadline => {}
                Ok(Err(RecvError::Lagged(count))) => break json!({ "skipped": count }).to_string(),
                Ok(Err(RecvError::Closed)) => return None,
                _ => break String::new(),
            }
        };
        Some((Ok::<_, Infallible>(line + "\n"), (requests, filter, instance)))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)))
}
