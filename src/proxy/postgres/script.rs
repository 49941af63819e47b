//! The SQL that `herdless postgres` prints. Most of it is in the files in `script/`.
//!
//! Each table's triggers are changed in a transaction of their own. One transaction for all of them would have
//! to wait for a table while it held another, and the application could then deadlock with it.

use super::schema::{Schema, WatchedTable};
use super::sql::{literal, text_array};
use super::trigger::Trigger;

impl Schema {
    /// It leaves the same objects however often it is run and whatever ran before, and changes only what differs.
    pub(crate) fn install_script(&self) -> String {
        let mut first =
            vec![self.guard(), self.routines(), self.fill(include_str!("script/tables.sql"), &[])];
        first.extend(self.tables.iter().map(|table| self.define(table)));
        first.push(self.keep_only(&self.tables));
        let heading = "-- Written by `herdless postgres`. Run it again after each migration, and whenever [postgres] changes.";
        [heading.into(), transaction(&first), self.reconcile()].join("\n")
    }

    /// It installs the routines first, since it needs them too.
    pub(crate) fn uninstall_script(&self) -> String {
        [
            "-- Written by `herdless postgres --uninstall`. It removes the triggers, the outbox and their routines.".into(),
            transaction(&[self.guard(), self.routines(), self.keep_only(&[])]),
            self.reconcile(),
            transaction(&[self.guard(), self.fill(include_str!("script/uninstall.sql"), &[])]),
        ]
        .join("\n")
    }

    fn guard(&self) -> String {
        self.fill(include_str!("script/guard.sql"), &[])
    }

    fn routines(&self) -> String {
        let outbox = self.fill(include_str!("script/outbox_routines.sql"), &[("changes", &self.changes())]);
        let triggers = self.fill(include_str!("script/trigger_routines.sql"), &[]);
        self.fill(
            include_str!("script/routines.sql"),
            &[("outbox_routines", &outbox), ("trigger_routines", &triggers)],
        )
    }

    fn define(&self, table: &WatchedTable) -> String {
        let (schema, trigger, name) = (&self.name, Trigger::of(self, table), literal(&table.quoted()));
        let source = format!("{schema}.herdless_source({name}, current_user,\n  {})", trigger.arguments());
        format!("CALL {schema}.herdless_define('{}', {name}, {source});\n", trigger.function_name())
    }

    fn keep_only(&self, tables: &[WatchedTable]) -> String {
        let functions = text_array(tables.iter().map(|table| Trigger::of(self, table).function_name()));
        format!("CALL {}.herdless_keep_only({functions}::name[]);", self.name)
    }

    /// The listed tables one by one, and then those that are no longer listed.
    fn reconcile(&self) -> String {
        let listed = self.tables.iter().map(|table| format!("to_regclass({})", literal(&table.quoted())));
        let call = |scope| transaction(&[format!("CALL {}.herdless_reconcile({scope});", self.name)]);
        listed.chain(["NULL".into()]).map(call).collect::<Vec<_>>().join("\n")
    }
}

fn transaction(statements: &[String]) -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_encoding = 'UTF8';\n{}\nCOMMIT;\n",
        statements.join("\n")
    )
}
