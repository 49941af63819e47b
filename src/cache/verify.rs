//! Compares an entry with a newer answer from the origin: at each refresh, and behind a hit for `verify`.

use std::sync::Arc;

use http::Request;
use tokio::time::timeout;

use super::buffer::{BodyBuffer, Stop};
use super::engine::Engine;
use super::event::Found;
use super::request::CacheRequest;
use crate::cache::origin::Turn;
use crate::http::body::Body;
use crate::http::json::Json;
use crate::policy::comparison::{Change, Content};
use crate::policy::conditional::ask_for_whole;
use crate::policy::record::entry::Entry;
use crate::policy::rules::Rules;
use crate::purge::marker::{KeyHash, Marker};
use crate::purge::mirror::PurgeStatus;
use crate::tasks::offload_for;

/// How `newer` compares with `entry`, by the rules of the request's route.
pub(super) async fn compare(request: &CacheRequest, entry: &Entry, newer: Content) -> Change {
    let (route, older) = (request.backend.route.clone(), Content::of(entry));
    // The usual case is one comparison of bytes, which is not worth a trip to another thread.
    let is_plain = route.rules.volatile.is_empty() && older.coding.is_none() && newer.coding.is_none();
    let work = if is_plain { 0 } else { older.work(&route.rules) + newer.work(&route.rules) };
    match offload_for(request.context.client, work, move || older.is_same(&newer, &route.rules)).await {
        Some(true) => Change::Unchanged,
        _ => Change::Changed,
    }
}

impl Engine {
    /// Asks the origin in the background whether a hit was right, unless too many are being verified.
    pub(super) fn verify(self: &Arc<Self>, request: &Arc<CacheRequest>, hit: &Found) {
        let Ok(permit) = self.verifications.clone().try_acquire_owned() else { return };
        let (engine, request, entry) = (self.clone(), request.clone(), hit.entry.clone());
        let marker = Marker::from(KeyHash::entry(&hit.key)).soft(true);
        self.tasks.spawn(async move {
            let (_permit, change) = (permit, engine.ask_again(&request, &entry).await?);
            let status = entry.metadata.purge_status(engine.purges());
            // After a purge, a difference may be that of a write which came later than the hit.
            if status == PurgeStatus::Purged {
                return None;
            }
            if change == Change::Changed && status == PurgeStatus::Live {
                engine.purge(&[marker]).await;
            }
            request.backend.metrics.verified(change);
            Some(())
        });
    }

    /// `None` if the origin has no room or fails, which says nothing about the entry.
    async fn ask_again(&self, request: &CacheRequest, entry: &Entry) -> Option<Change> {
        let (backend, mut head) = (&request.backend, request.head.clone());
        ask_for_whole(&mut head);
        let whole = Request::from_parts(head, Body::Whole(request.body.clone()));
        let (head, body) =
            backend.call(whole, &request.context, Turn::FailFast).await.ok()?.response.into_parts();
        if request.rules().failure_by_status(head.status).is_some() && head.status != entry.status {
            return None;
        }
        let mut buffer = BodyBuffer::new(body, request.rules().max_body, &self.buffers);
        timeout(backend.origin.timeout(), buffer.run()).await.ok()?;
        match buffer.outcome() {
            Ok(()) => {}
            Err(Stop::TooLarge) => return Some(Change::Changed),
            Err(Stop::BuffersFull | Stop::Broken(_)) => return None,
        }
        let newer = Content::new(head.status, &head.headers, buffer.finish());
        if request.rules().may_fail_by_body() {
            let (route, newer) = (backend.route.clone(), newer.clone());
            let work = newer.work(&route.rules);
            if offload_for(request.context.client, work, move || reports_error(&newer, &route.rules)).await? {
                return None;
            }
        }
        Some(compare(request, entry, newer).await)
    }
}

fn reports_error(answer: &Content, rules: &Rules) -> bool {
    Json::parse(&answer.decoded(rules.max_body)).is_ok_and(|json| rules.is_error_body(json))
}
