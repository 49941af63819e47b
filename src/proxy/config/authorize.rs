//! `authorize`, on a route or in `[defaults]`.

use std::sync::Arc;
use std::time::Duration;

use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::http::path::canonical;
use crate::policy::key::claims::ClaimName;
use crate::policy::rules::{Credentials, Rules};
use crate::proxy::upstream::UpstreamSettings;
use crate::route::template::Template;
use crate::route::{Authorize, Pattern, TagTemplate};

pub(super) const AUTHORIZE: Keys = &["path", "key", "tags", "refresh", "grace"];

/// A route's check, which takes the place of `credentials` in its `rules`. `own` is the route's table.
pub(super) fn apply(
    defaults: &Table,
    own: &Table,
    pattern: Option<&Pattern>,
    upstream: &UpstreamSettings,
    rules: &mut Rules,
) -> Result<Option<Arc<Authorize>>, ConfigError> {
    // A route that keeps its users apart must not be made to share by a check in `[defaults]`.
    let keeps_apart = own.has("credentials") && rules.credentials != Some(Credentials::Ignore);
    let setter = if own.has("authorize") || keeps_apart { own } else { defaults };
    let Some(authorize) = read(setter, pattern)? else { return Ok(None) };
    // That of `[defaults]` still applies to the routes that have no check.
    let is_used = pattern.is_none();
    own.warn_unless("credentials", is_used, "this does nothing with `authorize`, which decides who shares");
    own.warn_unless(
        "authorize",
        upstream.headers.iter().all(|(replaced, _)| replaced != http::header::AUTHORIZATION),
        "the upstream's `headers` replace Authorization, so a check cannot tell users apart by it",
    );
    rules.credentials = Some(Credentials::Ignore);
    Ok(Some(authorize))
}

/// `setter` is the table that sets it, if any does. A route turns that of `[defaults]` off with `false`.
fn read(setter: &Table, pattern: Option<&Pattern>) -> Result<Option<Arc<Authorize>>, ConfigError> {
    if setter.item("authorize").is_none_or(|item| item.value.as_bool() == Some(false)) {
        return Ok(None);
    }
    let table = setter.table("authorize", AUTHORIZE)?;
    let param = |name: &str| {
        let name = name.trim_start_matches('*');
        let is_known = pattern.is_some_and(|pattern| pattern.names().any(|known| known == name));
        is_known
            .then(|| name.to_owned())
            .ok_or_else(|| format!("the route's path has no parameter {{{name}}}"))
    };
    let path = Template::parse(&table.require::<String>("path")?, param)
        .map_err(|error| table.error("path", error))?;
    let example = path.fill(|_| "x".into());
    let is_path = example.starts_with('/')
        && !example.contains('#')
        && example.parse::<http::Uri>().is_ok_and(|url| canonical(url.path()).is_some());
    table.check("path", is_path, r#"expected a path at the origin, such as "/repos/{owner}/{repo}""#)?;

    let pointer = |item: Item| {
        let text = String::read(item)?;
        let expected = || item.error(r#"expected a JSON pointer, such as "/permissions""#);
        text.starts_with('/').then(|| ClaimName::new(&text)).ok_or_else(expected)
    };
    let tag = |item: Item| {
        let tag = TagTemplate::parse(&String::read(item)?, pattern).map_err(|error| item.error(error))?;
        if tag.reads_body() || tag.reads_query() || tag.request_paths().next().is_some() {
            return Err(item.error("a check's tag can have only parameters of the route's path, and claims"));
        }
        Ok(tag)
    };
    Ok(Some(Arc::new(Authorize {
        path,
        key: table.members("key").into_iter().map(pointer).collect::<Result<_, _>>()?,
        tags: table.members("tags").into_iter().map(tag).collect::<Result<_, _>>()?,
        refresh: table.duration_or("refresh", Duration::from_secs(30))?,
        grace: table.get("grace")?.unwrap_or_default(),
    })))
}
