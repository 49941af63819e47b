//! The tags that a route gives its entries, and what a write on it purges.

use http::Method;

use super::settings::Route;
use super::tag::{TagSources, TagTemplate};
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

    /// Whether a write or a mutation here purges anything besides its own URL.
    pub(crate) fn purges_on_writes(&self) -> bool {
        self.rules.tracks_entities()
            || !self.invalidates.tags.is_empty()
            || !self.invalidates.prefixes.is_empty()
            || self.invalidates.session
    }

    /// Whether a write purges its own path. One that lacks a claim always does, since it is not known
    /// whose entries the tags were to stand for.
    pub(crate) fn purges_own_path(&self, claims: Option<&Claims>) -> bool {
        self.invalidates.own_path || !self.invalidates.tags.iter().all(|tag| tag.has_its_claims(claims))
    }

    /// Whether the request purges the lookup of its token. Some applications log out by GET, so on
    /// a route that caches nothing every method does.
    pub(crate) fn ends_session(&self, method: &Method, operation: Operation) -> bool {
        self.invalidates.session && (!self.rules.cache || operation.changes_origin(method, &self.rules))
    }

    /// What `invalidates` purges for a write.
    pub(crate) fn invalidated(&self, sources: TagSources) -> Vec<Marker> {
        let mut markers = Vec::new();
        for tag in &self.invalidates.tags {
            let room = MOST_TAGS.saturating_sub(markers.len()).max(1);
            markers.extend(tag.markers(self.pattern.as_ref(), sources, room));
        }
        let prefix = |template: &Template<String>| {
            Marker::prefix(&merge_slashes(template.fill(|name| self.param(sources.path, name)).into()))
        };
        markers.extend(self.invalidates.prefixes.iter().map(prefix));
        markers
    }
}
