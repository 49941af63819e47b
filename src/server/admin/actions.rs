//! The API's routes that change something.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::instance::Instance;
use super::reply::{Posted, Refusal};
use crate::cache::Intent;
use crate::http::fields::header_pair;
use crate::proxy::list;
use crate::proxy::purge_request::{MOST_TARGETS, PurgeRequest, Target, status_of};
use crate::proxy::warm::{self, FillError, Report};

const MOST_IDS: usize = 100_000;
const MOST_URLS: usize = 100_000;

type ActionResult = Result<(StatusCode, Json<Value>), Refusal>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Purge {
    url: Option<String>,
    prefix: Option<String>,
    tag: Option<String>,
    urls: Option<Vec<String>>,
    prefixes: Option<Vec<String>>,
    tags: Option<Vec<String>>,
    #[serde(default)]
    all: bool,
    #[serde(default)]
    soft: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Refresh {
    url: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Warm {
    urls: Vec<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewIds {
    route: String,
    ids: Vec<Box<RawValue>>,
}

impl Purge {
    fn targets(self) -> Result<Vec<Target>, Refusal> {
        let singles = [&self.url, &self.prefix, &self.tag].into_iter().flatten().count();
        let has_lists = self.urls.is_some() || self.prefixes.is_some() || self.tags.is_some();
        if singles > 1 || self.all == (singles == 1 || has_lists) {
            return Err(Refusal::bad(
                r#"give one "url", "prefix" or "tag"; or lists of "urls", "prefixes" and "tags"; or "all": true"#,
            ));
        }
        let named =
            |one: Option<String>, list: Option<Vec<String>>| one.into_iter().chain(list.unwrap_or_default());
        let targets: Vec<_> = (named(self.url, self.urls).map(Target::Url))
            .chain(named(self.prefix, self.prefixes).map(Target::Prefix))
            .chain(named(self.tag, self.tags).map(Target::Tag))
            .chain(self.all.then_some(Target::All))
            .collect();
        at_most(MOST_TARGETS, targets.len(), "urls, prefixes and tags")?;
        Ok(targets)
    }
}

pub(super) async fn purge(
    State(instance): State<Arc<Instance>>,
    Posted(asked): Posted<Purge>,
) -> ActionResult {
    let (site, soft) = (instance.site(), asked.soft);
    let request = PurgeRequest::new(asked.targets()?, soft);
    let (status, body) = request.carry_out(&site.engine, &site.routes).await.map_err(Refusal::bad)?;
    Ok((status, Json(body)))
}

pub(super) async fn refresh(
    State(instance): State<Arc<Instance>>,
    Posted(asked): Posted<Refresh>,
) -> ActionResult {
    let site = instance.site();
    match warm::fill(&site, &asked.url, headers(&asked.headers)?, Intent::Refresh).await {
        Ok((served, _)) => Ok((
            status_of(site.engine.fleet.purges.reach()),
            Json(json!({ "status": served.entry.status.as_u16() })),
        )),
        Err(FillError::BadUrl(error)) => Err(Refusal::bad(error)),
        Err(error @ FillError::NotCached(_)) => Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, error)),
        Err(FillError::Failed(error)) => Err(Refusal::new(StatusCode::BAD_GATEWAY, error)),
    }
}

pub(super) async fn warm(
    State(instance): State<Arc<Instance>>,
    Posted(asked): Posted<Warm>,
) -> Result<Json<Report>, Refusal> {
    at_most(MOST_URLS, asked.urls.len(), "urls")?;
    Ok(Json(warm::warm(&instance.site(), asked.urls, &headers(&asked.headers)?).await.0))
}

pub(super) async fn bloom(
    State(instance): State<Arc<Instance>>,
    Posted(asked): Posted<NewIds>,
) -> ActionResult {
    at_most(MOST_IDS, asked.ids.len(), "ids")?;
    let site = instance.site();
    let filtered = || site.routes.all().iter().filter(|route| route.bloom.is_some());
    let route = filtered().find(|route| route.name == asked.route.trim()).ok_or_else(|| {
        let names: Vec<_> = filtered().map(|route| &route.name).collect();
        Refusal::bad(format!("no route of that name has a bloom filter; those that do are {names:?}"))
    })?;
    let ids = asked.ids.iter().map(|id| list::json_id(id).map(|id| route.id_hash(&id)));
    let ids: Vec<_> = ids.collect::<Result<_, _>>().map_err(Refusal::bad)?;
    Ok((status_of(site.engine.fleet.ids.learn(&ids).await), Json(json!({ "added": ids.len() }))))
}

pub(super) async fn reload(State(instance): State<Arc<Instance>>) -> ActionResult {
    let (reply, result) = oneshot::channel();
    // If this fails, `reply` is dropped with it.
    let _ = instance.reload.send(reply).await;
    let result = result
        .await
        .map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the instance is shutting down"))?;
    Ok((StatusCode::OK, Json(json!({ "restart_needed": result.map_err(Refusal::bad)? }))))
}

pub(super) fn headers(named: &BTreeMap<String, String>) -> Result<HeaderMap, Refusal> {
    at_most(100, named.len(), "headers")?;
    named.iter().map(|(name, value)| header_pair(name, value).map_err(Refusal::bad)).collect()
}

fn at_most(most: usize, count: usize, what: &str) -> Result<(), Refusal> {
    if count > most {
        return Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("send at most {most} {what} at a time"),
        ));
    }
    Ok(())
}
