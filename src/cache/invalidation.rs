//! What a write purges besides its own URL. Some of that may be named only in its response.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode};

use super::context::Context;
use super::hold_back::BodyLimits;
use crate::cache::budget::Budget;
use crate::http::body::Body;
use crate::http::json::{Json, Selection};
use crate::http::path::path_of;
use crate::policy::graphql::{FieldNames, Operation, entities, has_errors, was_executed};
use crate::policy::key::claims::Claims;
use crate::policy::outcome::Failure;
use crate::purge::marker::Marker;
use crate::purge::tags::{MOST_TAGS, Tags, TooManyTags};
use crate::route::{RequestValues, Route, TagSources, TagTemplate};

/// A write's `invalidates` and GraphQL entities, waiting for its response.
#[derive(Clone)]
pub(super) struct Invalidation {
    /// Each route that takes the request for a write and has something to purge, with the path that it sees.
    routes: Vec<(Arc<Route>, String)>,
    method: Method,
    query: Option<String>,
    /// `None` unless the request is GraphQL and could be parsed.
    names: Option<FieldNames>,
    claims: Option<Arc<Claims>>,
    request: Option<RequestValues>,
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
                route.purges_on_writes(&head.method) && operation.changes_origin(&head.method, &route.rules)
            })
            .map(|(route, path)| (route.clone(), path.into_owned()))
            .collect();
        let claims = context.key.claims.as_ref().or(context.signed_claims.as_ref());
        (!routes.is_empty()).then(|| Self {
            routes,
            method: head.method.clone(),
            request: head.extensions.get().cloned(),
            query: head.uri.query().map(String::from),
            names: head.extensions.get().cloned(),
            // Of two tokens, the origin may have read either, so the purge widens as if there were none.
            claims: claims.filter(|_| !context.has_ambiguous_token).cloned(),
        })
    }

    pub(super) fn is_mutation(&self) -> bool {
        self.routes.iter().any(|(route, _)| route.rules.takes_as_graphql(&self.method))
    }

    pub(super) fn reads_body(&self) -> bool {
        self.is_mutation() || self.routes.iter().any(|(route, _)| self.has_body_tags(route))
    }

    /// Whether the body of a response with this status can change what is purged.
    pub(super) fn reads_body_with(&self, status: StatusCode) -> bool {
        if status.is_client_error() {
            self.is_mutation()
        } else {
            self.reads_body() && !status.is_server_error()
        }
    }

    /// What to purge. `json` is `None` if no response came, or if its body could not be read.
    pub(super) fn markers(&self, json: Option<&Selection>) -> Vec<Marker> {
        let mut markers = Vec::new();
        for (route, path) in &self.routes {
            if json.is_none() && self.has_body_tags(route) {
                let route = &route.name;
                tracing::warn!(
                    route,
                    "a write's response could not be read as JSON, so whole families of tags were purged"
                );
            }
            let sources = TagSources {
                path,
                query: self.query.as_deref(),
                claims: self.claims.as_deref(),
                request: self.request.as_ref(),
                json,
            };
            markers.extend(route.invalidated(&self.method, sources));
            if route.rules.tracks_entities() && route.rules.takes_as_graphql(&self.method) {
                let json = json.map(|selection| selection.json);
                markers.extend(entities::purged_by_mutation(&route.name, json, self.names.as_ref()));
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
        let (this, status, budget) = (self.clone(), response.status(), limits.budget.clone());
        let (markers, response) =
            limits.read_json(response, move |json| this.markers_for(status, json, &budget)).await;
        (markers.unwrap_or_else(|| self.markers(None)), response)
    }

    fn markers_for(&self, status: StatusCode, json: Option<Json>, budget: &Budget) -> Vec<Marker> {
        if self.shows_nothing_ran(status, json) {
            return Vec::new();
        }
        let templates = self.routes.iter().flat_map(|(route, _)| route.purged_tags(&self.method));
        let (paths, mut charge) = (templates.flat_map(TagTemplate::json_paths), budget.charge_for_trees());
        self.markers(json.and_then(|json| Selection::new(json, paths, MOST_TAGS, &mut charge).ok()).as_ref())
    }

    fn has_body_tags(&self, route: &Route) -> bool {
        route.purged_tags(&self.method).any(TagTemplate::reads_body)
    }

    /// A mutation's status does not tell. A resolver may set it to 403, and an invalid mutation may get 200.
    fn shows_nothing_ran(&self, status: StatusCode, json: Option<Json>) -> bool {
        let is_only_graphql = self.routes.iter().all(|(route, _)| route.rules.takes_as_graphql(&self.method));
        let is_refused = is_refusal(status)
            || (status == StatusCode::OK && is_only_graphql && json.is_some_and(has_errors));
        is_refused && !json.is_some_and(|json| was_executed(json) || entities::has_field_error(json))
    }
}

/// Whether a mutation's status says that it was turned down. A 408 does not, because a GraphQL
/// gateway may send that when it stops waiting for the server behind it.
pub(super) fn is_refusal(status: StatusCode) -> bool {
    status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT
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
