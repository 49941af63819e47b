//! Which ids a write may have made, for the routes that have a Bloom filter.

use http::{Method, StatusCode};

use super::interpretation::Interpretation;
use super::pattern::{Pattern, Segment};
use super::settings::Route;
use super::table::Routes;
use crate::purge::marker::KeyHash;

/// What is known of a write once its response's head has come, or has failed to.
#[derive(Clone, Copy)]
pub(crate) struct Creation<'a> {
    pub(crate) method: &'a Method,
    /// The interpretations of its own path.
    pub(crate) own: &'a [Interpretation],
    /// `None` if no response came.
    pub(crate) status: Option<StatusCode>,
    /// The paths in the response's `Location` and `Content-Location`.
    pub(crate) located: &'a [Interpretation],
}

impl Routes {
    /// The ids for the Bloom filters to learn from a write that may have taken effect.
    pub(crate) fn created_ids(&self, write: Creation) -> Vec<KeyHash> {
        if write.method == Method::DELETE || write.status.is_some_and(|status| status.is_client_error()) {
            return Vec::new();
        }
        // A redirect may be to a login page, in which case nothing was made at the write's own path.
        let own = write.own.iter().filter(|_| !write.status.is_some_and(|status| status.is_redirection()));
        let named = write.located.iter().chain(own).filter_map(|named| named.route.bare_id_in(&named.path));
        let unnamed = self.all().iter().filter(|route| route.may_have_unnamed_id(write));
        named.chain(unnamed.map(|route| route.unnamed_id())).collect()
    }

    /// What the Bloom filters learn from a GraphQL mutation, which may make an id on any route.
    pub(crate) fn unnamed_ids(&self) -> Vec<KeyHash> {
        self.all().iter().filter(|route| route.bloom.is_some()).map(|route| route.unnamed_id()).collect()
    }
}

impl Route {
    /// Stands for an id that has been made on this route, but that neither a path nor a `Location` has named.
    pub(crate) fn unnamed_id(&self) -> KeyHash {
        self.id_hash("")
    }

    fn may_have_unnamed_id(&self, write: Creation) -> bool {
        let (Some(bloom), Some(pattern)) = (&self.bloom, &self.pattern) else { return false };
        if write.method != Method::POST || write.located.iter().any(|named| named.route.name == self.name) {
            return false;
        }
        (write.status == Some(StatusCode::CREATED) && write.located.is_empty())
            || write.own.iter().any(|own| pattern.may_collect(&bloom.param, &own.path))
    }
}

impl Pattern {
    /// Whether `path` looks like the place where new values of a parameter are made. For the `id` of
    /// `/shop/{id}`, those are `/shop`, `/shops`, `/shop/new` and `/owners/3/shops`, but not `/shop/7/likes`.
    fn may_collect(&self, param: &str, path: &str) -> bool {
        let has_param = |segment: &Segment| Self(vec![segment.clone()]).names().any(|name| name == param);
        let mut parts = path.trim_end_matches('/').split('/').skip(1);
        let starts_alike = self.0.iter().take_while(|segment| !has_param(segment)).all(|segment| {
            parts.next().is_some_and(|part| match segment {
                Segment::Literal(text) => part.starts_with(text.as_str()),
                _ => true,
            })
        });
        let collection = self.0.iter().take_while(|segment| !has_param(segment)).last();
        let last_part = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        (starts_alike && parts.count() <= 1)
            || matches!(collection, Some(Segment::Literal(name)) if last_part.starts_with(name.as_str()))
    }
}
