//! The tags that a route gives its entries, and what a write on it purges.

use http::Method;

use super::settings::{Invalidates, Route};
use super::tag::{TagSources, TagTemplate};
use crate::http::json::JsonPath;
use crate::http::path::merge_slashes;
use crate::policy::graphql::Operation;
use crate::policy::key::claims::Claims;
use crate::purge::marker::Marker;
use crate::purge::tags::{MOST_TAGS, Tags, TooManyTags};
use crate::route::template::Template;

impl Route {
    /// Whether an entry's tags come from its body, which then has to be JSON.
    pub(crate) fn tags_by_body(&self) -> bool {
        self.rules.tracks_entities() || self.tags.iter().any(TagTemplate::reads_body)
    }

    /// Whether a response's body has to be read before it is known if it can be stored.
    pub(crate) fn inspects_body(&self) -> bool {
        self.rules.may_fail_by_body() || self.tags_by_body()
    }

    pub(crate) fn add_tags(&self, sources: TagSources, tags: &mut Tags) -> Result<(), TooManyTags> {
        self.tags.iter().try_for_each(|tag| tag.fill(self.pattern.as_ref(), sources, tags))
    }

    pub(crate) fn has_required_values(&self, sources: TagSources) -> bool {
        self.cache_requires.iter().all(|placeholder| placeholder.has_values(self.pattern.as_ref(), sources))
    }

    /// The entries of `invalidates` that apply to a request.
    pub(crate) fn invalidates_by(&self, method: &Method) -> impl Iterator<Item = &Invalidates> {
        self.invalidates.iter().filter(move |entry| {
            entry
                .methods
                .as_ref()
                .map_or(!entry.except_methods.contains(method), |only| only.contains(method))
        })
    }

    /// The tags that a write with this method purges.
    pub(crate) fn purged_tags(&self, method: &Method) -> impl Iterator<Item = &TagTemplate> {
        self.invalidates_by(method).flat_map(|entry| &entry.tags)
    }

    /// Each JSONPath into the body of a request that its tags or its purges need, as it was written.
    pub(crate) fn request_paths(&self, method: &Method) -> impl Iterator<Item = (&str, &JsonPath)> {
        let is_read =
            !matches!(*method, Method::GET | Method::HEAD) && self.rules.cache && self.rules.caches(method);
        let may_write = !method.is_safe() && Operation::Mutation.changes_origin(method, &self.rules);
        let own = self.tags.iter().chain(&self.cache_requires).take_while(move |_| is_read);
        own.chain(self.purged_tags(method).take_while(move |_| may_write))
            .flat_map(TagTemplate::request_paths)
    }

    /// Whether a write or a mutation here purges anything besides its own URL.
    pub(crate) fn purges_on_writes(&self, method: &Method) -> bool {
        let purges =
            |entry: &Invalidates| !entry.tags.is_empty() || !entry.prefixes.is_empty() || entry.session;
        self.rules.tracks_entities() || self.invalidates_by(method).any(purges)
    }

    /// Whether a write purges its own path. One that lacks a claim always does, since it is not known
    /// whose entries the tags were to stand for.
    pub(crate) fn purges_own_path(&self, method: &Method, claims: Option<&Claims>) -> bool {
        self.invalidates_by(method).all(|entry| entry.own_path)
            || !self.purged_tags(method).all(|tag| tag.has_its_claims(claims))
    }

    /// Whether a request with some method purges the lookup of its token.
    pub(crate) fn may_end_session(&self) -> bool {
        self.invalidates.iter().any(|entry| entry.session)
    }

    /// Whether the request purges the lookup of its token. Some applications log out by GET, so on
    /// a route that caches nothing every method does.
    pub(crate) fn ends_session(&self, method: &Method, operation: Operation) -> bool {
        self.invalidates_by(method).any(|entry| entry.session)
            && (!self.rules.cache || operation.changes_origin(method, &self.rules))
    }

    /// What `invalidates` purges for a write.
    pub(crate) fn invalidated(&self, method: &Method, sources: TagSources) -> Vec<Marker> {
        let mut markers = Vec::new();
        for tag in self.purged_tags(method) {
            let room = MOST_TAGS.saturating_sub(markers.len()).max(1);
            markers.extend(tag.markers(self.pattern.as_ref(), sources, room));
        }
        let prefix = |template: &Template<String>| {
            Marker::prefix(&merge_slashes(template.fill(|name| self.param(sources.path, name)).into()))
        };
        markers.extend(self.invalidates_by(method).flat_map(|entry| &entry.prefixes).map(prefix));
        markers
    }
}
