//! The function that a table's triggers run, which turns the rows of a statement into tags.
//!
//! Only the database knows where a foreign key leads. So the source is a template for SQL's `format`, which
//! `herdless_source` fills in with two values for each key that is followed.

use std::collections::BTreeSet;

use super::schema::{Column, Schema, WatchedTable};
use super::sql::{Name, literal, text_array};
use crate::route::template::{Piece, Template};

/// Under a column's own collation, `DISTINCT` might take `A` and `a` for one tag.
const AS_TEXT: &str = r#"::text COLLATE "C""#;
/// There a lookup would take a predicate lock, and so could make the application's transactions fail.
const IS_SERIALIZABLE: &str = "current_setting('transaction_isolation') = 'serializable'";

pub(super) struct Trigger<'a> {
    schema: &'a Schema,
    table: &'a WatchedTable,
    /// Each foreign key that a tag follows, with the column that it reads there.
    links: Vec<(&'a Name, &'a Name)>,
}

impl<'a> Trigger<'a> {
    pub(super) fn of(schema: &'a Schema, table: &'a WatchedTable) -> Self {
        let links: BTreeSet<_> = table.columns().filter_map(link).collect();
        Self { schema, table, links: links.into_iter().collect() }
    }

    /// It does not depend on the tags, so new tags need no new triggers, and so no lock on the table.
    pub(super) fn function_name(&self) -> String {
        let table = format!("{} {}", self.schema.name.quoted(), self.table.quoted());
        format!("herdless_{}", &blake3::hash(table.as_bytes()).to_hex()[..16])
    }

    /// The last arguments of `herdless_source` and `herdless_check`.
    pub(super) fn arguments(&self) -> String {
        let columns = self.table.columns().map(|column| &column.name).chain(&self.table.ignored);
        format!(
            "{}, {}, {}, $source${}$source$",
            text_array(columns.map(Name::as_str)),
            text_array(self.links.iter().map(|(key, _)| key.as_str())),
            text_array(self.links.iter().map(|(_, target)| target.as_str())),
            self.source(),
        )
    }

    fn source(&self) -> String {
        self.schema.fill(
            include_str!("script/trigger.sql"),
            &[
                ("inserted", &self.select_tags("new_rows")),
                ("updated", &self.select_tags(&self.updated_rows())),
                ("deleted", &self.select_tags("old_rows")),
                ("templates", &text_array(self.table.tags.iter().map(ToString::to_string))),
            ],
        )
    }

    /// The old and the new rows, less those that cancel out once they agree in the ignored columns. All get the
    /// first row's values there, since a domain may refuse a null. Rows are compared whole, so that a column
    /// which a later migration adds counts too.
    fn updated_rows(&self) -> String {
        if self.table.ignored.is_empty() {
            return "(TABLE old_rows UNION ALL TABLE new_rows)".into();
        }
        let ignored: Vec<_> = self.table.ignored.iter().map(|name| format!("o.{name}")).collect();
        let first =
            format!("SELECT to_jsonb(f.*) FROM (SELECT {} FROM old_rows o LIMIT 1) f", ignored.join(", "));
        let rest = format!("jsonb_populate_record(r.*, ({first})){AS_TEXT} AS herdless_rest");
        format!(
            "(
        SELECT * FROM (SELECT *, sum(herdless_sign) OVER (PARTITION BY herdless_rest) AS herdless_balance FROM (
          SELECT r.*, {rest}, -1 AS herdless_sign FROM old_rows r UNION ALL
          SELECT r.*, {rest}, 1 FROM new_rows r) r) r
        WHERE herdless_balance <> 0)"
        )
    }

    /// A query for the tags of `rows`. A tag is null if one of its columns is.
    fn select_tags(&self, rows: &str) -> String {
        let mut tags = Vec::new();
        for tag in &self.table.tags {
            tags.push(tag.pieces().iter().map(|piece| self.value(piece)).collect::<Vec<_>>().join(" || "));
            tags.extend(tag.holes().filter_map(link).map(|link| self.unknown_tag(tag, link)));
        }
        let mut query = vec![format!("SELECT DISTINCT unnest(ARRAY[{}]) FROM {rows} r", tags.join(", "))];
        for &link in &self.links {
            // `LIMIT` keeps this a lookup for each row, whatever the size of the statement that it was planned for.
            let ((key, target), number) = (link, self.number(link));
            let lookup = format!(
                "SELECT true, p.{target}{AS_TEXT} FROM %{}$s r.{key} AND NOT {IS_SERIALIZABLE} LIMIT 1",
                2 * number - 1
            );
            query.push(format!("LEFT JOIN LATERAL ({lookup}) link_{number} (is_found, value) ON true"));
        }
        query.join("\n        ")
    }

    fn value(&self, piece: &Piece<Column>) -> String {
        match piece {
            Piece::Text(text) => literal(text),
            Piece::Hole(column) => match link(column) {
                Some(link) => format!("link_{}.value", self.number(link)),
                None => format!("r.{}{AS_TEXT}", column.name),
            },
        }
    }

    /// `chr(1)`, which widens the purge, if the key leads to no row, as when a delete cascades. That is needless
    /// if the table that it leads to purges the same tag, since that row's own delete or insert then does.
    /// But the row may still be there if it was not looked for, or if row security hid it.
    fn unknown_tag(&self, tag: &Template<Column>, link: (&Name, &Name)) -> String {
        let (key, number) = (link.0, self.number(link));
        let parent = format!("%{}$s::regclass", 2 * number);
        let has_tag = |table: &&WatchedTable| table.tags.iter().any(|theirs| is_same_tag(tag, key, theirs));
        let trigger = |table| Trigger::of(self.schema, table).function_name() + "_delete";
        format!(
            "\n        CASE WHEN r.{key} IS NULL OR link_{number}.is_found THEN NULL
          WHEN {IS_SERIALIZABLE} OR row_security_active({parent})
          OR NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {parent} AND tgname = ANY ({})) THEN chr(1) END",
            text_array(self.schema.tables.iter().filter(has_tag).map(trigger)),
        )
    }

    /// Counted from 1.
    fn number(&self, link: (&Name, &Name)) -> usize {
        self.links.partition_point(|&known| known <= link)
    }
}

fn link(column: &Column) -> Option<(&Name, &Name)> {
    Some((&column.name, column.target.as_ref()?))
}

/// Whether `ours` gives the tag that `theirs` gives for the row that `key` refers to.
fn is_same_tag(ours: &Template<Column>, key: &Name, theirs: &Template<Column>) -> bool {
    let is_same = |pair: (&Piece<Column>, &Piece<Column>)| match pair {
        (Piece::Hole(ours), Piece::Hole(theirs)) => {
            link(ours) == Some((key, &theirs.name)) && theirs.target.is_none()
        }
        (ours, theirs) => ours == theirs,
    };
    ours.pieces().len() == theirs.pieces().len() && ours.pieces().iter().zip(theirs.pieces()).all(is_same)
}
