//! One request for a purge, from the admin API or from a Varnish plugin, and its markers.

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Value, json};

use super::error::PurgeError;
use super::target::Target;
use crate::cache::Engine;
use crate::fleet::Reach;
use crate::purge::marker::{KeyHash, Marker};
use crate::route::{Routes, parse_url, prefix_marker};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct PurgeRequest {
    pub(super) hard: BTreeSet<Target>,
    /// To be marked stale only.
    pub(super) soft: BTreeSet<Target>,
}

impl PurgeRequest {
    pub(crate) fn new(targets: Vec<Target>, soft: bool) -> Self {
        let (targets, none) = (targets.into_iter().collect(), BTreeSet::new());
        if soft { Self { hard: none, soft: targets } } else { Self { hard: targets, soft: none } }
    }

    /// Purges and logs. Returns the status and the body of the response, or what is wrong with a target.
    pub(crate) async fn carry_out(
        &self,
        engine: &Engine,
        routes: &Routes,
    ) -> Result<(StatusCode, Value), PurgeError> {
        let reach = engine.purge(&self.markers(routes)?).await;
        self.log();
        Ok((status_of(reach), json!({ "purged": if reach == Reach::Fleet { "fleet" } else { "queued" } })))
    }

    /// One bad target refuses them all, so that a caller never has to ask which were purged.
    fn markers(&self, routes: &Routes) -> Result<Vec<Marker>, PurgeError> {
        let mut markers = Vec::new();
        for (target, soft) in self.targets() {
            let found = match target {
                Target::Url(url) => routes.url_markers(url),
                Target::Prefix(prefix) => prefix_marker(prefix).map(|marker| vec![marker]),
                Target::Tag(tag) if tag.trim().is_empty() => {
                    return Err(PurgeError::EmptyTag(target.describe()));
                }
                Target::Tag(tag) => Ok(vec![KeyHash::tag(tag.trim().as_bytes()).into()]),
                Target::All => Ok(vec![Marker::all()]),
            };
            let found = found.map_err(|cause| PurgeError::BadUrl { target: target.describe(), cause })?;
            markers.extend(found.into_iter().map(|marker| marker.soft(soft)));
        }
        Ok(markers)
    }

    /// Logs that it has been done. A URL is logged as its path, since its other parts may hold a secret.
    fn log(&self) {
        let path = |url| parse_url(url).ok().map(|(_, path)| path);
        let (count, soft) = (self.hard.len() + self.soft.len(), self.hard.is_empty());
        match self.targets().next().filter(|_| count == 1).map(|(target, _)| target) {
            Some(Target::Url(url)) => tracing::info!(by = "url", path = path(url), soft, "purged"),
            Some(Target::Prefix(start)) => tracing::info!(by = "prefix", path = path(start), soft, "purged"),
            Some(Target::Tag(tag)) => tracing::info!(by = "tag", tag, soft, "purged"),
            Some(Target::All) => tracing::info!(by = "all", soft, "purged"),
            None => tracing::info!(by = "list", count, soft, "purged"),
        }
    }

    fn targets(&self) -> impl Iterator<Item = (&Target, bool)> {
        self.hard.iter().map(|target| (target, false)).chain(self.soft.iter().map(|target| (target, true)))
    }
}

/// The status of the response to a request that has appended to one of the fleet's logs.
pub(crate) fn status_of(reach: Reach) -> StatusCode {
    if reach == Reach::Fleet { StatusCode::OK } else { StatusCode::ACCEPTED }
}
