//! The SQL that `herdless postgres` prints: the outbox, the functions that write to it, and the triggers.

use std::collections::BTreeSet;
use std::fmt;

use super::outbox::MOST_TAGS;
use super::sql::{Name, dollar_quoted, literal};
use crate::route::template::{Piece, Template};

/// Every trigger function's name starts with this, so that the script can find those of its last run.
const FUNCTION_PREFIX: &str = "herdless_";
/// The functions run as their owner, so that no role that writes a table needs a new grant. With the
/// caller's search path, that role could have its own operators run as the owner.
const AS_OWNER: &str = "LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp";
/// Each event that a table gets a trigger for, and the rows that the trigger is shown.
const EVENTS: [(&str, &str); 4] = [
    ("insert", "REFERENCING NEW TABLE AS new_rows"),
    ("update", "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows"),
    ("delete", "REFERENCING OLD TABLE AS old_rows"),
    ("truncate", ""),
];

/// What one fleet has in the database.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schema {
    /// Holds the outbox and the functions, and is also the channel for `NOTIFY`.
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
    /// Each hole is a column.
    pub(crate) tags: Vec<Template<Name>>,
}

impl Schema {
    /// One transaction, which leaves the same objects however often it is run and whatever ran before.
    pub(crate) fn script(&self) -> String {
        let mut parts = vec![
            "-- Written by `herdless postgres`. Run it again whenever [postgres] changes.\n\
             BEGIN;\n\
             SET LOCAL client_encoding = 'UTF8';\n\
             SET LOCAL client_min_messages = warning;\n\
             -- Queries queue behind a statement that waits for a table's lock, so do not wait long.\n\
             SET LOCAL lock_timeout = '5s';"
                .into(),
            self.outbox(),
            self.drop_triggers(),
        ];
        for table in &self.tables {
            parts.extend([self.trigger_function(table), self.create_triggers(table)]);
        }
        parts.push("COMMIT;".into());
        parts.join("\n\n")
    }

    /// A query for the names of the trigger functions that have all their triggers, enabled.
    pub(super) fn installed_functions(&self) -> String {
        format!(
            "SELECT proname::text FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
             WHERE pronamespace = to_regnamespace({}) AND tgenabled IN ('O', 'A')
             GROUP BY proname, tgrelid HAVING count(*) = {}",
            literal(&self.name.to_string()),
            EVENTS.len(),
        )
    }

    /// It changes with the table's settings, which is how an instance tells that the triggers are out of date.
    pub(super) fn function_name(&self, table: &WatchedTable) -> String {
        let tags: Vec<_> = table.tags.iter().map(|tag| literal(&tag.to_string())).collect();
        let settings = format!("{} {} {} {}", self.name, self.notify, table.quoted(), tags.join(" "));
        format!("{FUNCTION_PREFIX}{}", &blake3::hash(settings.as_bytes()).to_hex()[..16])
    }

    fn outbox(&self) -> String {
        let schema = &self.name;
        let notify = if self.notify { format!("\n  NOTIFY {schema};") } else { String::new() };
        let purge_all = dollar_quoted(&format!(
            "BEGIN\n  INSERT INTO {schema}.outbox (tags) VALUES (NULL);{notify}\nEND"
        ));
        let purge = dollar_quoted(&format!(
            "BEGIN
  tags := array_remove(tags, NULL);
  IF coalesce(cardinality(tags), 0) = 0 THEN RETURN; END IF;
  INSERT INTO {schema}.outbox (tags) VALUES (CASE WHEN cardinality(tags) <= {MOST_TAGS} THEN tags END);{notify}
END"
        ));
        format!(
            "CREATE SCHEMA IF NOT EXISTS {schema};

-- Purges that no instance has made yet. Null tags stand for everything.
CREATE TABLE IF NOT EXISTS {schema}.outbox (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  tags text[],
  written timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE OR REPLACE FUNCTION {schema}.purge(VARIADIC tags text[]) RETURNS void
{AS_OWNER} AS {purge};

CREATE OR REPLACE FUNCTION {schema}.purge_all() RETURNS void
{AS_OWNER} AS {purge_all};"
        )
    }

    fn drop_triggers(&self) -> String {
        let body = format!(
            "DECLARE earlier regproc;
BEGIN
  FOR earlier IN SELECT oid FROM pg_proc
    WHERE pronamespace = {}::regnamespace AND proname ~ '^{FUNCTION_PREFIX}[0-9a-f]{{16}}$'
  LOOP
    EXECUTE format('DROP FUNCTION %s CASCADE', earlier);
  END LOOP;
END",
            literal(&self.name.to_string()),
        );
        format!("-- The triggers of an earlier run go, with their functions.\nDO {};", dollar_quoted(&body))
    }

    /// A session keeps the plan of its first statement. If that changed a million rows and `jit` were on,
    /// the plan would be compiled again for each later statement, however small.
    fn trigger_function(&self, table: &WatchedTable) -> String {
        let (schema, function) = (&self.name, self.function_name(table));
        let (old, new, limit) = (table.select_tags("old_rows"), table.select_tags("new_rows"), MOST_TAGS + 2);
        let body = dollar_quoted(&format!(
            "DECLARE tags text[];
BEGIN
  BEGIN
    -- The limit leaves room for a null, and for the one tag too many that purges everything.
    IF TG_OP = 'INSERT' THEN
      tags := ARRAY(SELECT DISTINCT {new} LIMIT {limit});
    ELSIF TG_OP = 'UPDATE' THEN
      tags := ARRAY(SELECT {old}
              UNION SELECT {new} LIMIT {limit});
    ELSIF TG_OP = 'DELETE' THEN
      tags := ARRAY(SELECT DISTINCT {old} LIMIT {limit});
    END IF;
  EXCEPTION WHEN undefined_column THEN
    -- A migration that renames a column must not make the application's writes fail.
    RAISE WARNING 'herdless: %, so this write purges everything; update [postgres] tables', SQLERRM;
  END;
  IF tags IS NULL THEN PERFORM {schema}.purge_all(); ELSE PERFORM {schema}.purge(VARIADIC tags); END IF;
  RETURN NULL;
END"
        ));
        format!(
            "CREATE FUNCTION {schema}.{function}() RETURNS trigger
{AS_OWNER} SET jit = off AS {body};
REVOKE ALL ON FUNCTION {schema}.{function} FROM PUBLIC;"
        )
    }

    /// A statement fires only the triggers of the table that it names. So the table's partitions need
    /// their own, and so does each table that it is a partition of.
    fn create_triggers(&self, table: &WatchedTable) -> String {
        let (schema, function, quoted) = (&self.name, self.function_name(table), table.quoted());
        let columns: BTreeSet<_> = table.tags.iter().flat_map(Template::holes).collect();
        let columns: Vec<_> = columns.iter().map(|column| format!("r.{column}")).collect();
        let triggers = EVENTS.map(|(event, rows)| {
            let before = format!("CREATE TRIGGER {function}_{event} AFTER {} ON ", event.to_uppercase());
            let after = format!(" {rows} EXECUTE FUNCTION {schema}.{function}()");
            format!("    EXECUTE {} || member\n      || {};", literal(&before), literal(&after))
        });
        let body = format!(
            "DECLARE member text;
BEGIN
  -- This fails now if a column is misspelt.
  PERFORM {} FROM {quoted} r LIMIT 0;
  FOR member IN WITH RECURSIVE family (id) AS (
    SELECT {table}::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
  ) SELECT id::regclass FROM family UNION SELECT relid FROM pg_partition_ancestors({table})
  LOOP
{}
  END LOOP;
END",
            columns.join(", "),
            triggers.join("\n"),
            table = literal(&quoted),
        );
        format!("DO {};", dollar_quoted(&body))
    }
}

impl WatchedTable {
    fn quoted(&self) -> String {
        self.schema.as_ref().map_or(self.name.to_string(), |schema| format!("{schema}.{}", self.name))
    }

    /// What follows `SELECT` in a query for the tags of `rows`. A tag is null if one of its columns is.
    fn select_tags(&self, rows: &str) -> String {
        let piece = |piece: &Piece<Name>| match piece {
            Piece::Text(text) => literal(text),
            // Under a column's own collation, DISTINCT might take `A` and `a` for one tag.
            Piece::Hole(column) => format!(r#"r.{column}::text COLLATE "C""#),
        };
        let tag = |tag: &Template<Name>| tag.pieces().iter().map(piece).collect::<Vec<_>>().join(" || ");
        let tags: Vec<_> = self.tags.iter().map(tag).collect();
        format!("unnest(ARRAY[{}]) FROM {rows} r", tags.join(", "))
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
