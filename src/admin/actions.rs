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

use super::Instance;
use super::reply::{Posted, Refusal};
use crate::cache::Intent;
use crate::list;
use crate::policy::fields::header_pair;
use crate::policy::marker::{KeyHash, Marker};
use crate::proxy::{Site, parse_url};
use crate::redis::Reach;
use crate::warm::{self, FillError, Report};

const MOST_IDS: usize = 100_000;
const MOST_URLS: usize = 100_000;

type Reply = Result<(StatusCode, Json<Value>), Refusal>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Purge {
    url: Option<String>,
    prefix: Option<String>,
    tag: Option<String>,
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

pub(super) async fn purge(State(instance): State<Arc<Instance>>, Posted(asked): Posted<Purge>) -> Reply {
    let site = instance.site();
    let (by, markers) = match (&asked.url, &asked.prefix, asked.tag.as_deref().map(str::trim), asked.all) {
        (Some(url), None, None, false) => ("url", site.url_markers(url).map_err(Refusal::bad)?),
        (None, Some(prefix), None, false) => {
            ("prefix", vec![Site::prefix_marker(prefix).map_err(Refusal::bad)?])
        }
        (None, None, Some(""), false) => return Err(Refusal::bad("the tag is empty")),
        (None, None, Some(tag), false) => ("tag", vec![KeyHash::tag(tag.as_bytes()).into()]),
        (None, None, None, true) => ("all", vec![Marker::all()]),
        _ => return Err(Refusal::bad(r#"give exactly one of "url", "prefix", "tag" and "all": true"#)),
    };
    let markers: Vec<_> = markers.into_iter().map(|marker| marker.soft(asked.soft)).collect();
    let reach = site.engine.purge(&markers).await;
    // A query or a host part may hold a secret.
    let path = asked.url.or(asked.prefix).and_then(|url| Some(parse_url(&url).ok()?.1));
    tracing::info!(by, path, tag = asked.tag, soft = asked.soft, "purged");
    Ok((status(reach), Json(json!({ "purged": if reach == Reach::Fleet { "fleet" } else { "queued" } }))))
}

pub(super) async fn refresh(State(instance): State<Arc<Instance>>, Posted(asked): Posted<Refresh>) -> Reply {
    let site = instance.site();
    match warm::fill(&site, &asked.url, headers(&asked.headers)?, Intent::Force).await {
        Ok((served, _)) => {
            Ok((status(site.engine.redis.reach()), Json(json!({ "status": served.entry.status.as_u16() }))))
        }
        Err(FillError::BadUrl(error)) => Err(Refusal::bad(error)),
        Err(error @ FillError::NotCached(_)) => {
            Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))
        }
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

pub(super) async fn bloom(State(instance): State<Arc<Instance>>, Posted(asked): Posted<NewIds>) -> Reply {
    at_most(MOST_IDS, asked.ids.len(), "ids")?;
    let site = instance.site();
    let filtered = || site.routes.all().iter().filter(|route| route.bloom.is_some());
    let route = filtered().find(|route| route.name == asked.route.trim()).ok_or_else(|| {
        let names: Vec<_> = filtered().map(|route| &route.name).collect();
        Refusal::bad(format!("no route of that name has a bloom filter; those that do are {names:?}"))
    })?;
    let markers = asked.ids.iter().map(|id| Ok(route.id_hash(&list::json_id(id)?).into()));
    let markers: Vec<Marker> = markers.collect::<Result<_, String>>().map_err(Refusal::bad)?;
    Ok((status(site.engine.redis.learn_ids(&markers).await), Json(json!({ "added": markers.len() }))))
}

pub(super) async fn reload(State(instance): State<Arc<Instance>>) -> Reply {
    let (reply, result) = oneshot::channel();
    // If this fails, `reply` is dropped with it.
    let _ = instance.reload.send(reply).await;
    let result = result
        .await
        .map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the instance is shutting down"))?;
    Ok((StatusCode::OK, Json(json!({ "restart_needed": result.map_err(Refusal::bad)? }))))
}

fn status(reach: Reach) -> StatusCode {
    if reach == Reach::Fleet { StatusCode::OK } else { StatusCode::ACCEPTED }
}

fn headers(named: &BTreeMap<String, String>) -> Result<HeaderMap, Refusal> {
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
