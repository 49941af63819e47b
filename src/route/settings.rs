//! A route's settings, and what follows from them for one request.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, Method};

use super::authorize::Authorize;
use super::pattern::Pattern;
use super::response_headers::ResponseHeaders;
use super::strip_prefix::StripPrefix;
use super::tag::TagTemplate;
use crate::policy::key::claims::ClaimName;
use crate::policy::key::{Fingerprint, keyed_query};
use crate::policy::rules::{Choice, Rules};
use crate::purge::marker::KeyHash;
use crate::route::template::Template;

#[derive(Debug)]
pub(crate) struct Route {
    /// The host and pattern as written, for metrics and logs.
    pub(crate) name: String,
    pub(crate) host: Option<String>,
    /// `None` for the route of unmatched paths.
    pub(crate) pattern: Option<Pattern>,
    pub(crate) upstream: String,
    pub(crate) rules: Rules,
    pub(crate) fingerprint: Fingerprint,
    /// A fingerprint of the sharing settings alone, without the origin and tags.
    pub(crate) sharing: Fingerprint,
    pub(crate) tags: Vec<TagTemplate>,
    /// Each is one placeholder, which a request must have a value for if its response is to be stored.
    pub(crate) cache_requires: Vec<TagTemplate>,
    pub(crate) invalidates: Vec<Invalidates>,
    pub(crate) allow_methods: Option<Vec<Method>>,
    pub(crate) bloom: Option<BloomSettings>,
    pub(crate) rate_limit: Option<RateLimit>,
    pub(crate) session: SessionUse,
    pub(crate) authorize: Option<Arc<Authorize>>,
    pub(crate) strip_prefix: Option<StripPrefix>,
    pub(crate) response_headers: Option<ResponseHeaders>,
}

/// One entry of `invalidates`.
#[derive(Debug)]
pub(crate) struct Invalidates {
    /// The methods that it applies to. `None` is all but those in `except_methods`.
    pub(crate) methods: Option<Vec<Method>>,
    pub(crate) except_methods: Vec<Method>,
    pub(crate) tags: Vec<TagTemplate>,
    /// Each hole is a parameter of the route's path.
    pub(crate) prefixes: Vec<Template<String>>,
    /// Whether a write purges its own path and its response's `Location`, for every user.
    pub(crate) own_path: bool,
    /// Whether a write purges the lookup of its token.
    pub(crate) session: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BloomSettings {
    pub(crate) param: String,
    pub(crate) source: IdSource,
    pub(crate) reload: Duration,
    pub(crate) false_positives: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum IdSource {
    Origin(http::Uri),
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rate {
    pub(crate) count: u32,
    pub(crate) period: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct RateLimit {
    pub(crate) rate: Rate,
    pub(crate) burst: u32,
    /// The header that tells clients apart, or `None` for their address.
    pub(crate) by: Option<HeaderName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionUse {
    Required,
    Optional,
    Off,
}

impl Choice for SessionUse {
    const WORDS: &[(&str, Self)] =
        &[("required", Self::Required), ("optional", Self::Optional), ("off", Self::Off)];
}

impl Route {
    pub(crate) const DEFAULT_NAME: &str = "(default)";

    /// A route for every path, with nothing but `rules`. `scope` keeps its keys apart from others'.
    pub(crate) fn plain(name: &str, rules: Rules, scope: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let fingerprint = Fingerprint::of(&rules, scope);
        Self {
            name: name.into(),
            host: None,
            pattern: None,
            upstream: String::new(),
            fingerprint,
            // `sharing` is only ever compared between routes of one table, and this route is alone in its own.
            sharing: fingerprint,
            rules,
            tags: Vec::new(),
            cache_requires: Vec::new(),
            invalidates: Vec::new(),
            allow_methods: None,
            bloom: None,
            rate_limit: None,
            session: SessionUse::Off,
            authorize: None,
            strip_prefix: None,
            response_headers: None,
        }
    }

    pub(crate) fn allows(&self, method: &Method) -> bool {
        let listed = |allowed: &Vec<Method>| {
            allowed.contains(method) || (method == Method::HEAD && allowed.contains(&Method::GET))
        };
        self.allow_methods.as_ref().is_none_or(listed)
    }

    /// Every claim that the key or a tag reads.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &ClaimName> {
        let checks = self.authorize.iter().filter(|_| self.rules.cache).flat_map(|check| &check.tags);
        self.entry_claims()
            .chain(checks.flat_map(TagTemplate::claims))
            .chain(self.invalidates.iter().flat_map(|entry| &entry.tags).flat_map(TagTemplate::claims))
    }

    /// The claims in its entries' keys and tags. A route that caches nothing has none, whatever `[defaults]` says.
    pub(crate) fn entry_claims(&self) -> impl Iterator<Item = &ClaimName> {
        let named = self.rules.key.claims.iter().chain(self.tags.iter().flat_map(TagTemplate::claims));
        named.filter(|_| self.rules.cache)
    }

    /// Whether its entries' keys or tags have claims in them.
    pub(crate) fn caches_by_claims(&self) -> bool {
        self.entry_claims().next().is_some()
    }

    pub(super) fn param<'a>(&self, path: &'a str, name: &str) -> Cow<'a, str> {
        self.pattern.as_ref().map(|pattern| pattern.value(path, name)).unwrap_or_default()
    }

    pub(crate) fn query_hash(&self, path: &str, query: Option<&str>) -> KeyHash {
        KeyHash::query(path, &keyed_query(&self.rules.key, query).unwrap_or_default())
    }

    /// The id in `path`, if the route has a Bloom filter.
    pub(crate) fn id_in(&self, path: &str) -> Option<KeyHash> {
        self.bloom.as_ref().map(|bloom| self.id_hash(&self.param(path, &bloom.param)))
    }

    /// Like [`Self::id_in`], but `None` for a path with `;parameters`. Such a path has another
    /// interpretation without them, and that one has the id.
    pub(crate) fn bare_id_in(&self, path: &str) -> Option<KeyHash> {
        self.id_in(path).filter(|_| !path.contains(';'))
    }

    /// Ids match in any letter case, as hexadecimal ones and most databases' do.
    pub(crate) fn id_hash(&self, id: &str) -> KeyHash {
        KeyHash::id(&self.name, &id.to_lowercase())
    }
}
