//! `POST /sitemap`: fetches one sitemap from the origin, and lists what it names.
//!
//! Only the instance knows which upstream has a path and how to reach it, so `herdless warm` asks here.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;

use super::actions::headers;
use super::instance::Instance;
use super::reply::{Posted, Refusal};
use crate::body::Body;
use crate::cache::Intent;
use crate::origin::Turn;
use crate::tasks::offload;
use crate::warm::source::{LARGEST_SITEMAP, Listing, read_sitemap};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sitemap {
    url: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

pub(super) async fn sitemap(
    State(instance): State<Arc<Instance>>,
    Posted(asked): Posted<Sitemap>,
) -> Result<Json<Listing>, Refusal> {
    let mut headers = headers(&asked.headers)?;
    // The caller's headers pick the variant of the pages, and may name a coding that is not read here.
    headers.remove(header::ACCEPT_ENCODING);
    let target =
        instance.site().target(&asked.url, headers, Intent::Warm).await.map_err(Refusal::bad)?.request;
    // The cache is left out, because its copy may not have the newest pages.
    let request = Request::from_parts(target.head.clone(), Body::empty());
    let listing = match target.backend.call(request, &target.context, Turn::Queue).await {
        Ok(answer) => read(answer.response).await,
        Err(failure) => Err(failure.to_string()),
    };
    listing.map(Json).map_err(|error| Refusal::new(StatusCode::BAD_GATEWAY, error))
}

async fn read(response: Response<Body>) -> Result<Listing, String> {
    let (head, body) = response.into_parts();
    let location = head.headers.get(header::LOCATION).and_then(|location| location.to_str().ok());
    // A redirect is an index of one sitemap.
    if let Some(location) = location.filter(|_| head.status.is_redirection()) {
        return Ok(Listing { urls: Vec::new(), sitemaps: vec![location.into()] });
    }
    if !head.status.is_success() {
        return Err(format!("the origin answered {}", head.status));
    }
    let bytes = match Limited::new(body, LARGEST_SITEMAP).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            return Err(format!("the answer is over {} MiB", LARGEST_SITEMAP >> 20));
        }
        Err(error) => return Err(format!("the answer broke off: {error}")),
    };
    // However small it is now, it may decompress to the limit.
    let listing = offload(LARGEST_SITEMAP, move || read_sitemap("the answer", &bytes[..])).await;
    listing.ok_or("cannot read the answer")?
}
