//! Compares an entry with a newer answer from the origin: at each refresh, and behind a hit for `verify`.

use std::sync::Arc;

use http::Request;
use tokio::time::timeout;

use super::buffer::{BodyBuffer, Stop};
use super::engine::Engine;
use super::event::Found;
use super::request::CacheRequest;
use crate::cache::origin::Turn;
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::json::Json;
use crate::policy::comparison::{Change, Content, Verified};
use crate::policy::conditional::ask_for_whole;
use crate::policy::record::entry::Entry;
use crate::policy::rules::Rules;
use crate::purge::marker::{KeyHash, Marker};
use crate::purge::mirror::PurgeStatus;
use crate::tasks::offload_for;
use crate::telemetry::evidence::WrongHit;

const TOO_LARGE: &str = "(a body over max_body)";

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
        let marker = Marker::from(KeyHash::entry(&hit.key));
        self.tasks.spawn(async move {
            let (_permit, newer) = (permit, engine.ask_again(&request, &entry).await?);
            let change = compare(&request, &entry, newer.clone()).await;
            let status = entry.metadata.purge_status(engine.purges());
            // After a purge, a difference may be that of a write which came later than the hit.
            if status == PurgeStatus::Purged {
                return None;
            }
            let verdict = Verified::of(change, entry.status, newer.status);
            if verdict == Verified::Denied {
                tracing::warn!(
                    route = request.backend.route.name,
                    path = &*request.path,
                    "a hit was served to a request that the origin refuses with {}; check who shares the route's entries",
                    newer.status.as_u16()
                );
                engine.purge(&[marker]).await;
            } else if verdict == Verified::Different && status == PurgeStatus::Live {
                engine.purge(&[marker.soft(true)]).await;
            }
            if verdict != Verified::Same {
                record_wrong(request.clone(), entry, newer).await;
            }
            request.backend.metrics.verified(verdict);
            Some(())
        });
    }

    /// `None` if the origin has no room or fails, which says nothing about the entry.
    async fn ask_again(&self, request: &CacheRequest, entry: &Entry) -> Option<Content> {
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
            // The entry was within `max_body`, so it differs from any body that stands in for this one.
            Err(Stop::TooLarge) => {
                return Some(Content { status: head.status, coding: None, body: TOO_LARGE.into() });
            }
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
        Some(newer)
    }
}

/// Keeps the difference for `herdless wrong`.
async fn record_wrong(request: Arc<CacheRequest>, entry: Arc<Entry>, newer: Content) -> Option<()> {
    let recorder = request.backend.recorder.clone().filter(|recorder| recorder.size > 0)?;
    let lifetime = entry.metadata.stored - entry.cost..Moment::now();
    offload_for(request.context.client, usize::MAX, move || {
        let (cached, limit) = (Content::of(&entry), request.rules().max_body);
        recorder.found_wrong(&WrongHit {
            route: &request.backend.route,
            path: &request.path,
            query: request.head.uri.query(),
            request_body: &request.body,
            lifetime,
            cached: (cached.status, &cached.decoded(limit)),
            origin: (newer.status, &newer.decoded(limit)),
        });
    })
    .await
}

fn reports_error(answer: &Content, rules: &Rules) -> bool {
    Json::parse(&answer.decoded(rules.max_body)).is_ok_and(|json| rules.is_error_body(json))
}
