//! `[postgres]`, as the code uses it.

use super::connection::PostgresUrl;
use super::schema::Schema;

#[derive(Clone, PartialEq)]
pub(crate) struct PostgresSettings {
    pub(crate) url: PostgresUrl,
    pub(crate) schema: Schema,
    /// Whether a write through the proxy waits for the purges of its commit.
    pub(crate) wait: bool,
}

impl PostgresSettings {
    /// Instances share a cursor only if they agree on the outbox and on its tables, in their order.
    pub(super) fn cursor_name(&self) -> String {
        let mut lines = vec![self.url.to_string(), self.schema.name.quoted()];
        for table in &self.schema.tables {
            lines.push(table.quoted());
            lines.extend(table.tags.iter().map(ToString::to_string));
        }
        blake3::hash(lines.join("\n").as_bytes()).to_hex()[..16].into()
    }
}
