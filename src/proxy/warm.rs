//! Fills entries before clients ask for them, and keeps some fresh with no traffic at all.

#[cfg(feature = "server")]
pub(crate) mod source;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::cache::{Found, Intent, Resolution};
use crate::clock::Moment;
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::proxy::gateway::{Site, Target};
use crate::route::UrlError;

/// How many URLs of one list are fetched at once.
pub(crate) const CONCURRENCY: usize = 8;
/// How often a URL that failed is tried again, if it is to be kept fresh.
const RETRY: Duration = Duration::from_secs(5);
/// An entry that has been purged is noticed within this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct WarmSettings {
    pub(crate) urls: Vec<String>,
    pub(crate) keep_fresh: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) warmed: usize,
    pub(crate) fresh: usize,
    pub(crate) failed: Vec<Failed>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Failed {
    pub(crate) url: String,
    pub(crate) error: String,
    /// Nothing went wrong, but the URL is not one that is cached.
    #[serde(default)]
    pub(crate) uncached: bool,
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{} warmed, {} already fresh, {} failed", self.warmed, self.fresh, self.failed.len())?;
        self.failed
            .iter()
            .try_for_each(|failed| writeln!(f, "  {}: {}", failed.url.escape_debug(), failed.error))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FillError {
    #[error("{0}")]
    BadUrl(UrlError),
    #[error("not cached: {}", .0.advice())]
    NotCached(Reason),
    #[error("{0}")]
    Failed(String),
}

/// Sees that `url` has an entry. Returns it, and when it is next due a refresh.
pub(crate) async fn fill(
    site: &Site,
    url: &str,
    headers: HeaderMap,
    intent: Intent,
) -> Result<(Found, Moment), FillError> {
    let Target { request, bypass, .. } =
        site.target(url, headers, intent).await.map_err(FillError::BadUrl)?;
    if let Some(reason) = bypass {
        return Err(FillError::NotCached(reason));
    }
    match site.engine.resolve(&request).await {
        Resolution::Entry(found) => {
            let due = found.entry.fresh_until(&request.backend.route.rules);
            Ok((found, due))
        }
        Resolution::Relay(
            response,
            Outcome::Uncached(reason @ (Reason::OriginError | Reason::ErrorIf | Reason::Timeout)),
        ) => Err(FillError::Failed(Failure { status: response.status(), ..reason.into() }.to_string())),
        Resolution::Relay(_, Outcome::Uncached(reason)) | Resolution::Pass(reason) => {
            Err(FillError::NotCached(reason))
        }
        Resolution::Relay(..) | Resolution::ReadAlong(..) => Err(FillError::NotCached(Reason::Status)),
        Resolution::Failed(failure) => Err(FillError::Failed(failure.to_string())),
    }
}

/// Fetches the URLs that have no fresh entry. Returns when each is next due, too.
pub(crate) async fn warm(
    site: &Site,
    urls: Vec<String>,
    headers: &HeaderMap,
) -> (Report, Vec<(Moment, String)>) {
    let fills =
        stream::iter(urls).map(|url| async { (fill(site, &url, headers.clone(), Intent::Warm).await, url) });
    let mut fills = fills.buffer_unordered(CONCURRENCY);
    let (mut report, mut schedule) = (Report::default(), Vec::new());
    while let Some((filled, url)) = fills.next().await {
        let due = next_visit(&filled);
        match filled {
            // It is cached like any other, but whoever listed it expects a page there.
            Ok((found, _)) if !found.entry.status.is_success() => {
                report.failed.push(Failed {
                    url: url.clone(),
                    error: format!("the origin answered {}", found.entry.status),
                    uncached: false,
                });
            }
            Ok((found, _)) if found.outcome.spared_the_origin() => report.fresh += 1,
            Ok(_) => report.warmed += 1,
            Err(error) => report.failed.push(Failed {
                url: url.clone(),
                error: error.to_string(),
                uncached: matches!(error, FillError::NotCached(_)),
            }),
        }
        schedule.push((due, url));
    }
    (report, schedule)
}

/// Does what `[warm]` says, and calls `tried` once each URL has been tried.
pub(crate) async fn run(site: Arc<Site>, settings: WarmSettings, tried: impl FnOnce()) {
    site.engine.fleet.link.tried().await;
    let headers = HeaderMap::new();
    let (Report { warmed, fresh, failed }, schedule) = warm(&site, settings.urls, &headers).await;
    if !schedule.is_empty() {
        tracing::info!(warmed, fresh, failed = failed.len(), "warmed");
    }
    for Failed { url, error, .. } in failed.iter().take(10) {
        tracing::warn!(path = url.split('?').next(), "not warmed: {error}");
    }
    tried();
    if settings.keep_fresh {
        keep_fresh(&site, schedule.into_iter().map(Reverse).collect()).await;
    }
}

/// Each URL keeps its own time, so that a slow one delays no other.
async fn keep_fresh(site: &Site, mut schedule: BinaryHeap<Reverse<(Moment, String)>>) {
    let mut running = FuturesUnordered::new();
    loop {
        let next = schedule.peek().filter(|_| running.len() < CONCURRENCY).map(|Reverse((due, _))| *due);
        tokio::select! {
            () = sleep(next.unwrap_or_default().since(Moment::now())), if next.is_some() => {
                running.extend(schedule.pop().map(|Reverse((_, url))| async move {
                    (next_visit(&fill(site, &url, HeaderMap::new(), Intent::Warm).await), url)
                }));
            }
            Some(visit) = running.next() => schedule.push(Reverse(visit)),
            else => return,
        }
    }
}

fn next_visit(filled: &Result<(Found, Moment), FillError>) -> Moment {
    let now = Moment::now();
    filled.as_ref().map_or(now + RETRY, |(_, due)| *due).clamp(now + SHORTEST_PAUSE, now + LONGEST_PAUSE)
}
