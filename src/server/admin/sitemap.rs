//! `POST /sitemap`: fetches one sitemap from the origin, and lists what it names.
//!
//! Only the instance knows which upstream has a path and how to reach it, so `herdless warm` asks here.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use tower::BoxError;
use url::Position;

use super::actions::headers;
use super::instance::Instance;
use super::reply::{Posted, Refusal};
use crate::cache::Intent;
use crate::cache::origin::Turn;
use crate::http::body::Body;
use crate::http::path::{OWN_HOST, base_url};
use crate::policy::outcome::Failure;
use crate::proxy::warm::source::{LARGEST_SITEMAP, Listing, SourceError, read_sitemap};
use crate::tasks::{INSTANCE, Workers};

const MOST_REDIRECTS: usize = 5;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sitemap {
    url: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error("{0}")]
    Call(Failure),
    #[error("the origin redirected over {MOST_REDIRECTS} times")]
    TooManyRedirects,
    #[error("the origin answered {0}")]
    Status(StatusCode),
    #[error("the response is over {} MiB", LARGEST_SITEMAP >> 20)]
    TooLarge,
    #[error("the response broke off: {0}")]
    CutOff(BoxError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("cannot read the response")]
    Unread,
}

pub(super) async fn sitemap(
    State(instance): State<Arc<Instance>>,
    Posted(asked): Posted<Sitemap>,
) -> Result<Json<Listing>, Refusal> {
    let mut headers = headers(&asked.headers)?;
    // The caller's headers pick the variant of the pages, and may name a coding that is not read here.
    headers.remove(header::ACCEPT_ENCODING);
    let (site, mut url) = (instance.site(), asked.url);
    let unreadable = |error: FetchError| Refusal::new(StatusCode::BAD_GATEWAY, error);
    for _ in 0..=MOST_REDIRECTS {
        let target = site.target(&url, headers.clone(), Intent::Warm).await.map_err(Refusal::bad)?.request;
        // The cache is left out, because its copy may not have the newest pages.
        let request = Request::from_parts(target.head.clone(), Body::empty());
        let answer = target.backend.call(request, &target.context, Turn::Queue).await;
        let response = answer.map_err(|failure| unreadable(FetchError::Call(failure)))?.response;
        match redirect(&url, &response) {
            Some(next) => url = next,
            None => return read(response).await.map(Json).map_err(unreadable),
        }
    }
    Err(unreadable(FetchError::TooManyRedirects))
}

/// Where the response to a request for `url` redirects to, if it does. Like `url`, that may be a bare path.
fn redirect(url: &str, response: &Response<Body>) -> Option<String> {
    let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    let next = base_url(&Uri::default())?.join(url).ok()?.join(location.to_str().ok()?).ok()?;
    let start = if next.host_str() == Some(OWN_HOST) { Position::BeforePath } else { Position::BeforeScheme };
    Some(next[start..Position::AfterQuery].into())
}

async fn read(response: Response<Body>) -> Result<Listing, FetchError> {
    let (head, body) = response.into_parts();
    if !head.status.is_success() {
        return Err(FetchError::Status(head.status));
    }
    let bytes = match Limited::new(body, LARGEST_SITEMAP).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            return Err(FetchError::TooLarge);
        }
        Err(error) => return Err(FetchError::CutOff(error)),
    };
    // However small it is now, it may decompress to the limit.
    let listing = Workers::Admin.run(INSTANCE, move || read_sitemap("the sitemap", &bytes[..])).await;
    Ok(listing.ok_or(FetchError::Unread)??)
}
