//! `authorize`, on a route or in `[defaults]`.

use std::sync::Arc;
use std::time::Duration;

use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::http::path::canonical;
use crate::policy::key::claims::ClaimName;
use crate::route::template::Template;
use crate::route::{Authorize, Pattern, TagTemplate};

pub(super) const AUTHORIZE: Keys = &["path", "key", "tags", "refresh", "grace"];

/// `setter` is the table that sets it, if any does. A route turns that of `[defaults]` off with `false`.
pub(super) fn read(setter: &Table, pattern: Option<&Pattern>) -> Result<Option<Arc<Authorize>>, ConfigError> {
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
