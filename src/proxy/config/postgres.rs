//! `[postgres]`.

use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::proxy::postgres::{Name, PostgresSettings, PostgresUrl, Schema, WatchedTable};
use crate::route::template::Template;

pub(super) const POSTGRES: Keys = &["url", "tables", "schema", "notify", "ca"];

pub(super) fn read(top: &Table) -> Result<Option<PostgresSettings>, ConfigError> {
    let table = top.table("postgres", POSTGRES)?;
    if !table.is_present() {
        return Ok(None);
    }
    let url = PostgresUrl::parse(&table.require::<String>("url")?, table.get("ca")?);
    let name = table.get::<String>("schema")?.unwrap_or("herdless".into()).parse();
    let schema = Schema {
        name: name.map_err(|error| table.error("schema", error))?,
        notify: table.get("notify")?.unwrap_or(true),
        tables: tables(&table)?,
    };
    Ok(Some(PostgresSettings { url: url.map_err(|error| table.error("url", error))?, schema }))
}

/// A table in a schema may be written `"shop.product"`, or `shop.product`, which TOML reads as two keys.
fn tables(postgres: &Table) -> Result<Vec<WatchedTable>, ConfigError> {
    let mut named = Vec::new();
    for item in postgres.entries("tables")? {
        if item.value.is_table() {
            named.extend(item.entries()?.into_iter().map(|inner| (Some(item.key), inner.key, inner)));
        } else if let Some((schema, name)) = item.key.split_once('.') {
            named.push((Some(schema), name, item));
        } else {
            named.push((None, item.key, item));
        }
    }
    let mut tables = Vec::<WatchedTable>::new();
    for (schema, name, item) in named {
        let parse = |name: &str| name.parse().map_err(|error| item.error(error));
        let tags: Vec<_> = item.members().into_iter().map(tag).collect::<Result<_, _>>()?;
        let table = WatchedTable { schema: schema.map(parse).transpose()?, name: parse(name)?, tags };
        if table.tags.is_empty() {
            return Err(item.error(r#"expected the tags that a row purges, such as ["product:{id}"]"#));
        } else if tables.iter().any(|other| other.schema == table.schema && other.name == table.name) {
            return Err(item.error("this table is listed twice"));
        }
        tables.push(table);
    }
    Ok(tables)
}

fn tag(item: Item) -> Result<Template<Name>, ConfigError> {
    let text = String::read(item)?;
    if text.is_empty() || text.ends_with('*') || text.contains(char::is_control) {
        return Err(item.error(r#"expected a plain tag such as "product:{id}", with no *"#));
    }
    Template::parse(&text, str::parse).map_err(|error| item.error(error))
}
