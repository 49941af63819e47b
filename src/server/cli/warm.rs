//! `herdless warm`: gathers URLs from a source and the sitemaps that it leads to, and has an instance fetch them.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tower::BoxError;

use super::client::{Client, ClientError};
use crate::proxy::list;
use crate::proxy::warm::source::{self, Listing, Source};
use crate::proxy::warm::{CONCURRENCY, Failed, Report};
use crate::route::parse_url;

/// As many as the protocol allows in one index.
const MOST_SITEMAPS: usize = 50_000;
/// How many indexes may lie on the way to a sitemap.
const DEEPEST: usize = 5;

pub(super) struct Warmer {
    pub(super) client: Client,
    pub(super) headers: BTreeMap<String, String>,
}

impl Warmer {
    pub(super) async fn run(&self, source: &Path, top: Option<NonZeroUsize>) -> Result<Report, BoxError> {
        let name = if source == Path::new("-") { "standard input".into() } else { source.to_string_lossy() };
        let source = self.open(source, &name).await?;
        let is_log = matches!(source, Source::Log(_));
        let listing = match (source, top) {
            (Source::Listing(listing), None) => listing,
            (Source::Listing(_), Some(_)) => {
                return Err(
                    format!("--top ranks the requests of an access log, and {name} is not one").into()
                );
            }
            (Source::Log(log), _) => {
                if log.skipped_lines > 0 {
                    eprintln!("warning: lines not in the common or combined format: {}", log.skipped_lines);
                }
                let urls = log.most_requested(top.map_or(usize::MAX, NonZeroUsize::get));
                if urls.is_empty() {
                    return Err(format!("{name} has no successful GET").into());
                }
                Listing { urls, sitemaps: Vec::new() }
            }
        };
        let (urls, failed) = self.follow_sitemaps(listing).await?;
        if urls.is_empty() && failed.is_empty() {
            return Err(format!("{name} leads to no URLs").into());
        }
        let mut report = self.warm(&urls, Report { failed, ..Report::default() }).await?;
        // Somebody chose the URLs of a list, but a log has every URL that was requested.
        let uncached = report.failed.extract_if(.., |failed| is_log && failed.uncached).count();
        if uncached > 0 {
            eprintln!("URLs of the log that are not cached: {uncached}");
        }
        Ok(report)
    }

    /// Reads standard input, a file, or else a path at the origin.
    async fn open(&self, source: &Path, name: &str) -> Result<Source, BoxError> {
        if source == Path::new("-") {
            return Ok(source::read(name, io::stdin())?);
        }
        match File::open(source) {
            Ok(file) => Ok(source::read(name, file)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound && parse_url(name).is_ok() => {
                let listing = self.fetch_sitemap(name).await.map_err(|error| {
                    format!(
                        "cannot read {name}: there is no such file, and as a sitemap at the origin: {error}"
                    )
                })?;
                Ok(Source::Listing(listing))
            }
            Err(error) => Err(format!("cannot read {name}: {error}").into()),
        }
    }

    async fn fetch_sitemap(&self, url: &str) -> Result<Listing, ClientError> {
        self.client.call("/sitemap", Some(json!({ "url": url, "headers": self.headers }))).await
    }

    /// The URLs of a listing and of every sitemap below it, and the sitemaps that could not be read.
    async fn follow_sitemaps(&self, mut listing: Listing) -> Result<(Vec<String>, Vec<Failed>), BoxError> {
        let (mut urls, mut failed, mut weight, mut depth) = (Vec::new(), Vec::new(), 0, 0);
        let (mut queue, mut seen) = (VecDeque::new(), HashSet::new());
        loop {
            weight += listing.urls.iter().chain(&listing.sitemaps).map(String::len).sum::<usize>();
            urls.append(&mut listing.urls);
            let unseen = listing.sitemaps.drain(..).filter(|url| seen.insert(url.clone()));
            queue.extend(unseen.map(|url| (url, depth + 1)));
            if seen.len() > MOST_SITEMAPS || weight > list::LARGEST as usize {
                return Err(
                    "there are over 50,000 sitemaps, or over 256 MiB of URLs; warm them in parts".into()
                );
            }
            let Some((url, its_depth)) = queue.pop_front() else { return Ok((urls, failed)) };
            depth = its_depth;
            let fetched = if depth > DEEPEST {
                Err(format!("it lies behind over {DEEPEST} indexes"))
            } else {
                self.fetch_sitemap(&url).await.map_err(|error| error.to_string())
            };
            match fetched {
                Ok(next) => listing = next,
                Err(error) => failed.push(Failed { url, error, uncached: false }),
            }
        }
    }

    /// A few URLs to a call, so that the bar moves. The instance fetches those of one call together.
    async fn warm(&self, urls: &[String], so_far: Report) -> Result<Report, BoxError> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")?;
        let bar = ProgressBar::new(urls.len() as u64).with_style(style);
        let calls = stream::iter(urls.chunks(CONCURRENCY / 2)).map(async |urls| {
            let body = json!({ "urls": urls, "headers": self.headers });
            let report: Report = self.client.call("/warm", Some(body)).await?;
            bar.inc(urls.len() as u64);
            Ok::<_, BoxError>(report)
        });
        let total = calls.buffer_unordered(2).try_fold(so_far, async |mut total, report| {
            total.warmed += report.warmed;
            total.fresh += report.fresh;
            total.failed.extend(report.failed);
            Ok(total)
        });
        let total = total.await;
        bar.finish_and_clear();
        total
    }
}
