//! `[postgres]`.

use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::proxy::postgres::{Column, Name, PostgresSettings, PostgresUrl, Schema, WatchedTable};
use crate::route::template::Template;

pub(super) const POSTGRES: Keys = &["url", "tables", "schema", "notify", "wait", "ca"];
const TABLE: Keys = &["tags", "ignore_columns"];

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
    let url = url.map_err(|error| table.error("url", error))?;
    Ok(Some(PostgresSettings { url, schema, wait: table.get("wait")?.unwrap_or(true) }))
}

/// A table in a schema may be written `"shop.product"`, or `shop.product`, which TOML reads as two keys.
fn tables(postgres: &Table) -> Result<Vec<WatchedTable>, ConfigError> {
    let mut named = Vec::new();
    for item in postgres.entries("tables")? {
        if item.value.is_table() && !item.entries()?.iter().any(|inner| TABLE.contains(&inner.key)) {
            named.extend(item.entries()?.into_iter().map(|inner| (Some(item.key), inner.key, inner)));
        } else if let Some((schema, name)) = item.key.split_once('.') {
            named.push((Some(schema), name, item));
        } else {
            named.push((None, item.key, item));
        }
    }
    let mut tables = Vec::<WatchedTable>::new();
    for (schema, name, item) in named {
        let table = watched(schema, name, item)?;
        if tables.iter().any(|other| other.schema == table.schema && other.name == table.name) {
            return Err(item.error("this table is listed twice"));
        }
        tables.push(table);
    }
    Ok(tables)
}

/// `item` is a list of tags, or a table with `tags` and `ignore_columns`.
fn watched(schema: Option<&str>, name: &str, item: Item) -> Result<WatchedTable, ConfigError> {
    let (tags, ignored) = if item.value.is_table() {
        let settings = item.table(TABLE)?;
        (settings.members("tags"), settings.members("ignore_columns"))
    } else {
        (item.members(), Vec::new())
    };
    let parse = |name: &str| name.parse::<Name>().map_err(|error| item.error(error));
    let table = WatchedTable {
        schema: schema.map(parse).transpose()?,
        name: parse(name)?,
        tags: tags.into_iter().map(tag).collect::<Result<_, _>>()?,
        ignored: ignored.into_iter().map(|name| parse(&String::read(name)?)).collect::<Result<_, _>>()?,
    };
    if table.tags.is_empty() {
        return Err(item.error(r#"expected the tags that a row purges, such as ["product:{id}"]"#));
    }
    if let Some(column) = table.columns().find(|column| table.ignored.contains(&column.name)) {
        return Err(
            item.error(format!("a tag uses {}, so it cannot be in ignore_columns", column.name.as_str()))
        );
    }
    Ok(table)
}

fn tag(item: Item) -> Result<Template<Column>, ConfigError> {
    let text = String::read(item)?;
    if text.is_empty() || text.ends_with('*') || text.contains(char::is_control) {
        return Err(item.error(r#"expected a plain tag such as "product:{id}", with no *"#));
    }
    Template::parse(&text, str::parse::<Column>).map_err(|error| item.error(error))
}
