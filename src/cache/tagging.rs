//! The tags of a request's entry, some of which are known only once the origin has answered.
//!
//! That is no race. An entry carries the stamp from before its fetch, so a purge during the fetch is
//! later than the entry, whenever its tags were worked out.

use http::response::Parts;
use http::{HeaderMap, StatusCode};

use super::budget::Budget;
use super::request::CacheRequest;
use crate::http::json::{Json, NoRoom, Selection};
use crate::policy::comparison::Content;
use crate::policy::error_body::is_broken_json;
use crate::policy::graphql::{FieldNames, Reading, entities};
use crate::policy::outcome::Reason;
use crate::policy::record::entry::Entry;
use crate::purge::marker::{KeyHash, PurgeKeys};
use crate::purge::tags::{MOST_TAGS, Tags, TooManyTags};
use crate::route::{TagSources, TagTemplate};

impl CacheRequest {
    /// What purges will know a record by: `tags`, and the URL in each interpretation of its path.
    pub(super) fn purge_keys(&self, tags: &Tags) -> PurgeKeys {
        let query = self.head.uri.query();
        let others = self.context.other_interpretations.iter();
        let others =
            others.flat_map(|other| [KeyHash::path(&other.path), other.route.query_hash(&other.path, query)]);
        let hashes = tags
            .hashes_with_families()
            .chain([self.backend.route.query_hash(&self.path, query)])
            .chain(others);
        let keys = PurgeKeys { path: self.path.clone(), hashes: hashes.collect() };
        let route = &self.backend.route;
        let Some(roots) = route.strip_prefix.as_ref().and_then(|prefix| prefix.roots(&self.path)) else {
            return keys;
        };
        // `/users` and `/users/` are one resource. The longer has every prefix that the shorter has.
        let keys =
            keys.with(roots.iter().flat_map(|root| [KeyHash::path(root), route.query_hash(root, query)]));
        let [_, with_slash] = roots;
        PurgeKeys { path: with_slash.into(), ..keys }
    }

    /// The same for a note, which has no response to take tags from.
    pub(super) fn note_keys(&self) -> PurgeKeys {
        self.purge_keys(&self.route_tags(None).unwrap_or_default())
    }

    /// The tags of a response with this decoded body, or why it cannot be stored.
    pub(super) fn examine(&self, response: &Parts, body: &[u8], budget: &Budget) -> Result<Tags, Reason> {
        if !self.backend.route.has_required_values(self.tag_sources(None)) {
            return Err(Reason::MissingValue);
        }
        let mut tags = self.examine_body(response.status, &response.headers, body, budget)?;
        tags.add_from(&response.headers)?;
        Ok(tags)
    }

    /// The tags that the routes give a response with this decoded body, or why it cannot be stored.
    fn examine_body(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        budget: &Budget,
    ) -> Result<Tags, Reason> {
        let route = &self.backend.route;
        let selection = match route.inspects_body().then(|| Json::parse(body)) {
            Some(Ok(json)) if route.rules.is_error_body(json) => return Err(Reason::ErrorIf),
            Some(Ok(json)) => {
                let paths = self
                    .context
                    .routes(route)
                    .flat_map(|route| &route.tags)
                    .flat_map(TagTemplate::json_paths);
                let selection = Selection::new(json, paths, MOST_TAGS, &mut budget.charge_for_trees());
                Some(selection.map_err(|NoRoom| Reason::BuffersFull)?)
            }
            Some(Err(error))
                if route.rules.may_fail_by_body() && is_broken_json(status, headers, body, error) =>
            {
                return Err(Reason::ErrorIf);
            }
            // Only JSON can show that a GraphQL response has no errors.
            Some(Err(_)) if route.rules.graphql.is_some() => return Err(Reason::NotJson),
            // Stored without its tags, it would outlive the writes that are meant to purge it.
            Some(Err(_)) if status.is_success() && route.tags_by_body() => return Err(Reason::NotJson),
            _ => None,
        };
        Ok(self.route_tags(selection.as_ref())?)
    }

    /// An entry keeps only the hashes of its tags, so their names are worked out again.
    pub(super) fn tag_names(&self, entry: &Entry, budget: &Budget) -> Vec<String> {
        let headers: HeaderMap = entry.headers.to_send().map(|(name, value)| (name.clone(), value)).collect();
        let content = Content::new(entry.status, &headers, entry.body.clone());
        let decoded = content.decoded(self.rules().max_body);
        let mut tags = self.examine_body(entry.status, &headers, &decoded, budget).unwrap_or_default();
        // They were within the limits when the entry was stored.
        let _ = tags.add_from(&headers);
        tags.names()
    }

    fn tag_sources<'a>(&'a self, json: Option<&'a Selection>) -> TagSources<'a> {
        let (claims, request) = (self.context.key.claims.as_deref(), self.head.extensions.get());
        TagSources { path: &self.path, query: self.head.uri.query(), claims, request, json }
    }

    fn route_tags(&self, json: Option<&Selection>) -> Result<Tags, TooManyTags> {
        let (mut tags, sources) = (Tags::default(), self.tag_sources(json));
        self.backend.route.add_tags(sources, &mut tags)?;
        for other in &self.context.other_interpretations {
            other.route.add_tags(TagSources { path: &other.path, ..sources }, &mut tags)?;
        }
        for route in self.context.routes(&self.backend.route).filter(|route| route.rules.tracks_entities()) {
            entities::tag_query(
                &route.name,
                json.map(|selection| selection.json),
                &self.field_names(),
                &mut tags,
            )?;
        }
        Ok(tags)
    }

    /// A client's request has been parsed already. An operator's has not, but it is only a URL.
    fn field_names(&self) -> FieldNames {
        let parsed = self.head.extensions.get().cloned();
        parsed.or_else(|| Reading::of(&self.head, &self.body).names).unwrap_or_default()
    }
}
