//! The tables that purge, and the schema that holds herdless's own objects.

use std::fmt;
use std::str::FromStr;

use super::sql::{self, Name, NameError, literal};
use crate::route::template::Template;

/// A statement or a batch with more distinct tags for one table purges that table's families of tags.
pub(super) const MOST_TAGS: usize = 10_000;
/// So does a longer tag. With [`MOST_TAGS`], this bounds the memory that a batch takes.
const LONGEST_TAG: usize = 1024;
/// A read stops after this many rows and purges everything, so that no backlog can make it slow.
pub(super) const MOST_ROWS: u64 = 250_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schema {
    /// Holds the outbox and the routines, and is also the channel for `NOTIFY`.
    pub(crate) name: Name,
    /// Whether a commit wakes the instances. Otherwise they poll often.
    pub(crate) notify: bool,
    pub(crate) tables: Vec<WatchedTable>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WatchedTable {
    /// With none, the table is looked for on the search path of whoever runs the script.
    pub(crate) schema: Option<Name>,
    pub(crate) name: Name,
    pub(crate) tags: Vec<Template<Column>>,
    /// An update that changes only these purges nothing.
    pub(crate) ignored: Vec<Name>,
}

/// A placeholder in a table's tag: `{slug}`, or `{post_id.slug}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Column {
    pub(crate) name: Name,
    /// The column to read in the row that `name`, a foreign key, refers to.
    pub(super) target: Option<Name>,
}

impl Schema {
    /// One of the files in `script/`, with the names that they all share and with `more`.
    pub(super) fn fill(&self, template: &str, more: &[(&str, &str)]) -> String {
        let table_name = |table| literal(&format!("{}.{table}", self.name.quoted()));
        let shared = [
            ("schema", self.name.to_string()),
            ("schema_name", literal(self.name.as_str())),
            ("outbox_name", table_name("outbox")),
            ("history_name", table_name("herdless_history")),
            ("notify", if self.notify { format!("\n  NOTIFY {};", self.name) } else { String::new() }),
            ("most_tags", MOST_TAGS.to_string()),
            ("longest_tag", LONGEST_TAG.to_string()),
            ("most_rows", MOST_ROWS.to_string()),
        ];
        let shared = shared.iter().map(|(name, value)| (*name, value.as_str()));
        sql::fill(template, &shared.chain(more.iter().copied()).collect::<Vec<_>>())
    }

    /// A query that sums up the outbox rows in `news`, as JSON.
    pub(super) fn changes(&self) -> String {
        self.fill(include_str!("script/changes.sql"), &[])
    }
}

impl WatchedTable {
    /// As `regclass` reads it.
    pub(super) fn quoted(&self) -> String {
        let parts: Vec<_> = self.schema.iter().chain([&self.name]).map(Name::quoted).collect();
        parts.join(".")
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = &Column> {
        self.tags.iter().flat_map(Template::holes)
    }
}

/// As a config file names it.
impl fmt::Display for WatchedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", schema.as_str())?;
        }
        f.write_str(self.name.as_str())
    }
}

impl FromStr for Column {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let quoted = text.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let (name, target) = match (quoted, text.split_once('.')) {
            (Some(name), _) => (name, None),
            (None, Some((_, target))) if target.contains('.') => return Err(NameError::TooManyDots),
            (None, Some((name, target))) => (name, Some(target.parse()?)),
            (None, None) => (text, None),
        };
        Ok(Self { name: name.parse()?, target })
    }
}
