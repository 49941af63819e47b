//! `/explain`: what would become of a request, without making it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{RawQuery, State};
use http::HeaderMap;
use serde::{Serialize, Serializer};

use super::instance::Instance;
use super::reply::Refusal;
use crate::cache::{Inspection, Intent};
use crate::http::fields::header_line;
use crate::policy::outcome::Reason;
use crate::proxy::gateway::Target;
use crate::proxy::session::{CheckReport, SessionReport};

#[derive(Serialize)]
pub(super) struct Explanation {
    url: String,
    route: String,
    /// False if no `[[route]]` has the URL, so that `[defaults]` apply.
    matched: bool,
    upstream: String,
    /// In Redis. `None` for a request that never gets as far as the cache.
    key: Option<String>,
    reason: Option<&'static str>,
    advice: Option<&'static str>,
    /// `None` without `[session]`.
    session: Option<SessionReport>,
    /// `None` on a route without `authorize`.
    authorize: Option<CheckReport>,
    #[serde(serialize_with = "in_order")]
    settings: Vec<(&'static str, String)>,
    entry: Inspection,
}

fn in_order<S: Serializer>(pairs: &[(&'static str, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

pub(super) async fn explain(
    State(instance): State<Arc<Instance>>,
    RawQuery(query): RawQuery,
) -> Result<Json<Explanation>, Refusal> {
    let (mut url, mut headers) = (None, HeaderMap::new());
    for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match &*name {
            "url" => url = Some(value.into_owned()),
            "header" => {
                let (name, value) = header_line(&value).map_err(Refusal::bad)?;
                headers.try_append(name, value).map_err(|_| Refusal::bad("too many headers"))?;
            }
            _ => {
                return Err(Refusal::bad(
                    "this takes `url` and `header` only; percent-encode a URL that has a query",
                ));
            }
        }
    }
    let url = url.ok_or_else(|| Refusal::bad("say which URL, as in /explain?url=/shop/1"))?;
    let site = instance.site();
    let target = site.target(&url, headers, Intent::Read).await.map_err(Refusal::bad)?;
    let Target { ref request, bypass, refusal, .. } = target;
    let entry = if bypass.is_some() { Inspection::missing() } else { site.engine.inspect(request).await };
    let route = &request.backend.route;
    let upstream = site.upstreams.iter().find(|upstream| upstream.settings.name == route.upstream);
    let is_held_back = !entry.is_fresh() && upstream.is_some_and(|upstream| upstream.is_breaker_open());
    let reason = refusal.or(bypass).or(is_held_back.then_some(Reason::BreakerOpen)).or(entry.reason);
    Ok(Json(Explanation {
        url,
        route: route.name.clone(),
        matched: route.pattern.is_some(),
        upstream: route.upstream.clone(),
        key: bypass.is_none().then(|| entry.key.clone()),
        reason: reason.map(Reason::name),
        advice: reason.map(Reason::advice),
        session: site.report_session(&target).await,
        authorize: site.report_check(&target).await,
        settings: route.settings(),
        entry,
    }))
}
