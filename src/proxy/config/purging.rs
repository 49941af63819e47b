//! `tags`, `cache_requires` and `invalidates`, and the purges that can match nothing.

use http::Method;

use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::http::path::canonical;
use crate::route::template::{Template, TemplateError};
use crate::route::{Invalidates, Pattern, Routes, TagTemplate};

pub(super) const INVALIDATES: Keys =
    &["methods", "except_methods", "tags", "prefixes", "own_path", "session"];

const NOT_PLAIN: &str = "expected a plain tag or path prefix, with no * and no query";

/// One table, or a list of them.
pub(super) fn invalidates(route: &Table, pattern: Option<&Pattern>) -> Result<Vec<Invalidates>, ConfigError> {
    let tables = route.members("invalidates").into_iter().map(|item| item.table(INVALIDATES));
    let tables: Vec<_> = tables.collect::<Result<_, _>>()?;
    let purges_more = tables.iter().any(|table| table.has("tags") || table.has("prefixes"));
    let entry = |table: &Table| {
        let prefixes = prefix_templates(table, pattern)?.iter().map(decoded).collect::<Option<_>>();
        let prefixes = prefixes
            .ok_or_else(|| table.error("prefixes", "a prefix starts with / and has no . or .. segment"))?;
        let own_path = table.get("own_path")?.unwrap_or(true);
        let purges_nothing = "with no `tags` or `prefixes` beside this, a write purges nothing";
        table.warn_unless("own_path", own_path || purges_more, purges_nothing);
        let session = table.get("session")?.unwrap_or(false);
        let methods: Option<Vec<Method>> = table.get("methods")?;
        table.check(
            "methods",
            methods != Some(Vec::new()),
            "this would apply to no request; leave it out for all",
        )?;
        table.check("methods", !table.has("except_methods"), "set either this or `except_methods`")?;
        let are_writes = session || !methods.iter().flatten().any(Method::is_safe);
        table.check("methods", are_writes, "only a write purges, and GET, HEAD and OPTIONS are reads")?;
        let except_methods = table.get("except_methods")?.unwrap_or_default();
        Ok(Invalidates {
            methods,
            except_methods,
            tags: tag_templates(table, pattern)?,
            prefixes,
            own_path,
            session,
        })
    };
    tables.iter().map(entry).collect()
}

pub(super) fn tag_templates(
    table: &Table,
    pattern: Option<&Pattern>,
) -> Result<Vec<TagTemplate>, ConfigError> {
    let template = |item| TagTemplate::parse(&plain_text(item)?, pattern).map_err(|error| item.error(error));
    table.members("tags").into_iter().map(template).collect()
}

/// Placeholders for a part of the request, with or without their braces.
pub(super) fn cache_requires(table: &Table) -> Result<Vec<TagTemplate>, ConfigError> {
    let placeholder = |item: Item| {
        let text = String::read(item)?;
        let name = text.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(&text);
        if !name.starts_with("query.") && !name.starts_with("request.") {
            return Err(item.error(r#"expected a placeholder such as "query.project" or "request.$.id""#));
        }
        TagTemplate::parse(&format!("{{{name}}}"), None).map_err(|error| item.error(error))
    };
    table.members("cache_requires").into_iter().map(placeholder).collect()
}

/// Warns of each purged tag that no route gives. `tables` are those of `routes`, in the same order.
pub(super) fn warn_of_unknown_tags(routes: &Routes, tables: &[&Table]) -> Result<(), ConfigError> {
    let caching = || routes.all().iter().filter(|route| route.rules.cache);
    let of_checks = caching().flat_map(|route| &route.authorize).flat_map(|check| &check.tags);
    let given: Vec<_> = caching().flat_map(|route| &route.tags).chain(of_checks).collect();
    // Where no route has tags, or the origin states its own lifetimes, the tags are taken to be the origin's.
    if given.is_empty()
        || caching().any(|route| route.rules.follows_origin() || route.rules.tracks_entities())
    {
        return Ok(());
    }
    for (route, table) in routes.all().iter().zip(tables) {
        for (entry, item) in route.invalidates.iter().zip(table.members("invalidates")) {
            for (tag, item) in entry.tags.iter().zip(item.table(INVALIDATES)?.members("tags")) {
                if !given.iter().any(|given| given.may_equal(tag)) {
                    item.warn(&format!(
                        "no route's `tags` can give `{tag}`, so this purges nothing unless the origin sends that tag"
                    ));
                }
            }
        }
    }
    Ok(())
}

pub(super) fn check_param(item: Item, name: &str, pattern: Option<&Pattern>) -> Result<(), ConfigError> {
    if pattern.is_some_and(|pattern| pattern.names().any(|known| known == name)) {
        return Ok(());
    }
    Err(item.error(format!("the route's path has no parameter {{{name}}}")))
}

fn prefix_templates(table: &Table, pattern: Option<&Pattern>) -> Result<Vec<Template<String>>, ConfigError> {
    let template = |item: Item| {
        let text = plain_text(item)?;
        if text.contains('?') {
            return Err(item.error(NOT_PLAIN));
        }
        let template = prefix_template(&text).map_err(|error| item.error(error))?;
        template.holes().try_for_each(|name| check_param(item, name, pattern))?;
        Ok(template)
    };
    table.members("prefixes").into_iter().map(template).collect()
}

/// The text of one tag or prefix, which must not look like a pattern.
fn plain_text(item: Item) -> Result<String, ConfigError> {
    let text = String::read(item)?;
    if text.ends_with('*') {
        return Err(item.error(NOT_PLAIN));
    } else if text.contains(", ") && !text.contains("{$") && !text.contains("{request.$") {
        item.warn("this is one value with a comma in it; for several, write a list");
    }
    Ok(text)
}

fn prefix_template(text: &str) -> Result<Template<String>, TemplateError> {
    Template::parse(text, |name| Ok(name.trim_start_matches('*').into()))
}

/// A prefix in the form that paths are matched in.
fn decoded(prefix: &Template<String>) -> Option<Template<String>> {
    prefix_template(&canonical(&prefix.to_string())?).ok()
}
