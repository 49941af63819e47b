//! What a write purges besides its own URL. Some of that may be named only in its response.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode};
use tokio::time::timeout;

use super::buffer::{BodyBuffer, Stop, broken_response};
use super::context::Context;
use crate::cache::budget::Budget;
use crate::http::body::Body;
use crate::http::coding::Coding;
use crate::http::fields::media_type;
use crate::http::json::{Json, Selection};
use crate::http::path::path_of;
use crate::policy::graphql::{Operation, entities, was_executed};
use crate::policy::key::claims::Claims;
use crate::policy::outcome::Failure;
use crate::purge::marker::Marker;
use crate::purge::tags::{MOST_TAGS, Tags, TooManyTags};
use crate::route::{Route, TagSources, TagTemplate};
use crate::tasks::offload_for;

/// A write's `invalidates` and GraphQL entities, waiting for its response.
#[derive(Clone)]
pub(super) struct Invalidation {
    /// Each route that takes the request for a write and has something to purge, with the path that it sees.
    routes: Vec<(Arc<Route>, String)>,
    client: IpAddr,
    method: Method,
    query: Option<String>,
    claims: Option<Arc<Claims>>,
}

impl Invalidation {
    /// `None` if there is nothing to purge, whatever the response is.
    pub(super) fn of(
        own: &Arc<Route>,
        head: &Parts,
        context: &Context,
        operation: Operation,
    ) -> Option<Self> {
        let others =
            context.other_interpretations.iter().map(|other| (&other.route, other.path.as_str().into()));
        let routes: Vec<_> = std::iter::once((own, path_of(head)))
            .chain(others)
            .filter(|(route, _)| {
                route.purges_on_writes() && operation.changes_origin(&head.method, &route.rules)
            })
            .map(|(route, path)| (route.clone(), path.into_owned()))
            .collect();
        let claims = context.key.claims.as_ref().or(context.signed_claims.as_ref());
        (!routes.is_empty()).then(|| Self {
            routes,
            client: context.client,
            method: head.method.clone(),
            query: head.uri.query().map(String::from),
            // Of two tokens, the origin may have read either, so the purge widens as if there were none.
            claims: claims.filter(|_| !context.has_ambiguous_token).cloned(),
        })
    }

    pub(super) fn tracks_entities(&self) -> bool {
        self.routes.iter().any(|(route, _)| self.is_tracked_mutation(route))
    }

    pub(super) fn reads_body(&self) -> bool {
        self.tracks_entities() || self.routes.iter().any(|(route, _)| has_body_tags(route))
    }

    /// Whether the body of a response with this status can change what is purged.
    pub(super) fn reads_body_with(&self, status: StatusCode) -> bool {
        if status.is_client_error() {
            self.tracks_entities()
        } else {
            self.reads_body() && !status.is_server_error()
        }
    }

    /// What to purge. `json` is `None` if no response came, or if its body could not be read.
    pub(super) fn markers(&self, json: Option<&Selection>) -> Vec<Marker> {
        let mut markers = Vec::new();
        for (route, path) in &self.routes {
            if json.is_none() && has_body_tags(route) {
                let route = &route.name;
                tracing::warn!(
                    route,
                    "a write's response could not be read as JSON, so whole families of tags were purged"
                );
            }
            let sources =
                TagSources { path, query: self.query.as_deref(), claims: self.claims.as_deref(), json };
            markers.extend(route.invalidated(sources));
            if self.is_tracked_mutation(route) {
                let json = json.map(|selection| selection.json);
                markers.extend(entities::purged_by_mutation(&route.name, json).hashes().map(Marker::from));
            }
        }
        markers
    }

    /// Buffers the response's body. Returns what to purge, and the response as the client is to get it.
    pub(super) async fn read(
        &self,
        response: Response<Body>,
        limits: BodyLimits<'_>,
    ) -> (Vec<Marker>, Result<Response<Body>, Failure>) {
        let (head, body) = response.into_parts();
        let (whole, body) = limits.buffer(&head.headers, body).await;
        let status = head.status;
        let markers = match whole {
            None => None,
            Some(bytes) => {
                let (this, coding, limit) = (self.clone(), Coding::of(&head.headers), limits.max_body);
                let length = if coding.is_some() { limit } else { bytes.len() };
                let budget = limits.budget.clone();
                let read = move || {
                    let plain = coding.map_or(Some(bytes.clone()), |coding| {
                        Some(coding.decompress(&bytes, limit).ok()?.into())
                    });
                    this.markers_for(
                        status,
                        plain.as_deref().and_then(|plain| Json::parse(plain).ok()),
                        &budget,
                    )
                };
                offload_for(self.client, length, read).await
            }
        };
        (markers.unwrap_or_else(|| self.markers(None)), body.map(|body| Response::from_parts(head, body)))
    }

    /// A 4xx purges only if it shows that a mutation had begun, as when a resolver sets the status to 403.
    fn markers_for(&self, status: StatusCode, json: Option<Json>, budget: &Budget) -> Vec<Marker> {
        if status.is_client_error() && !json.is_some_and(was_executed) {
            return Vec::new();
        }
        let templates = self.routes.iter().flat_map(|(route, _)| &route.invalidates.tags);
        let (paths, mut charge) = (templates.flat_map(TagTemplate::json_paths), budget.charge_for_trees());
        self.markers(json.and_then(|json| Selection::new(json, paths, MOST_TAGS, &mut charge).ok()).as_ref())
    }

    fn is_tracked_mutation(&self, route: &Route) -> bool {
        route.rules.tracks_entities() && route.rules.takes_as_graphql(&self.method)
    }
}

/// What a write's response says to purge in its `Cache-Group-Invalidation` (RFC 9875).
pub(super) fn invalidated_groups(response: &HeaderMap) -> Vec<Marker> {
    let mut tags = Tags::default();
    tags.add_invalidated_by(response).map_or_else(everything, |()| tags.hashes().map(Marker::from).collect())
}

fn everything(_: TooManyTags) -> Vec<Marker> {
    tracing::warn!("a write has too many tags to purge them one by one, so it purges everything");
    vec![Marker::all()]
}

fn has_body_tags(route: &Route) -> bool {
    route.invalidates.tags.iter().any(TagTemplate::reads_body)
}

/// How much of a response is held back from the client, and for how long, to find its tags.
pub(super) struct BodyLimits<'a> {
    pub(super) max_body: usize,
    pub(super) budget: &'a Budget,
    pub(super) timeout: Duration,
}

impl BodyLimits<'_> {
    /// Returns the bytes if they all came within the limits, and either way the body from its start.
    async fn buffer(&self, headers: &HeaderMap, body: Body) -> (Option<Bytes>, Result<Body, Failure>) {
        if media_type(headers).eq_ignore_ascii_case(b"text/event-stream") {
            return (None, Ok(body));
        }
        let mut buffer = BodyBuffer::new(body, self.max_body, self.budget);
        match timeout(self.timeout, buffer.run()).await.map(|()| buffer.outcome()) {
            Ok(Ok(())) => {
                let bytes = buffer.finish();
                (Some(bytes.clone()), Ok(Body::Whole(bytes)))
            }
            Ok(Err(Stop::Broken(error))) => (None, Err(broken_response(error))),
            Ok(Err(Stop::TooLarge | Stop::BuffersFull)) | Err(_) => {
                (None, Ok(buffer.hand_over().unwrap_or(Body::empty())))
            }
        }
    }
}
