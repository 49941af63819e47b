//! The queries that a running instance makes, and the purges that their results stand for.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::connection::{Connection, PostgresUrl};
use super::error::PostgresError;
use super::schema::{MOST_ROWS, MOST_TAGS, Schema};
use super::sql::literal;
use super::trigger::Trigger;
use crate::purge::family::Family;
use crate::purge::marker::{KeyHash, Marker};

/// One connection to an outbox.
pub(super) struct Outbox<'a> {
    pub(super) connection: Connection,
    schema: &'a Schema,
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Format {
    /// As release 0.1 made it. Its rows do not say which transaction wrote them, so the only way to tell the
    /// new ones is to delete those that have been purged.
    Version1,
    Version2,
}

/// A place in the outbox: every transaction that `snapshot` can see has been read.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Position {
    /// Snapshots can be compared only within one history. A crash or a failover begins another.
    history: String,
    snapshot: String,
}

/// The rows that were committed between two positions, summed up.
#[derive(Deserialize)]
pub(super) struct Batch {
    #[serde(flatten)]
    pub(super) end: Position,
    /// False if rows may have gone before they were read.
    pub(super) is_complete: bool,
    changes: Vec<Change>,
    /// Only in version 1.
    #[serde(default)]
    ids: Vec<i64>,
}

/// The rows of a batch that one table's triggers wrote, or that `purge` and `purge_all` did.
#[derive(Deserialize)]
struct Change {
    /// The table's tags, as the config had them when the script was printed.
    templates: Option<Vec<String>>,
    /// A null stands for more than can be listed.
    tags: Vec<Option<String>>,
    rows: u64,
    age_seconds: f64,
}

/// What the catalog says of the listed tables.
pub(super) struct Survey {
    /// Why changes may go unnoticed.
    pub(super) problem: Option<String>,
    /// For each table, a number that changes with whatever may have changed its rows without firing a trigger.
    pub(super) versions: Vec<i64>,
}

impl<'a> Outbox<'a> {
    pub(super) async fn open(url: &PostgresUrl, schema: &'a Schema) -> Result<Self, PostgresError> {
        let connection = Connection::open(url).await?;
        let query = schema.fill(
            "SELECT coalesce((
               SELECT to_json(CASE attname WHEN 'id' THEN 'Version1' ELSE 'Version2' END) FROM pg_attribute
               WHERE attrelid = to_regclass(@outbox_name@) AND attname IN ('id', 'xid') AND EXISTS (
                 SELECT FROM pg_proc JOIN pg_namespace home ON home.oid = pronamespace
                 WHERE nspname = @schema_name@ AND proname = 'purge_all')), 'null')",
            &[],
        );
        let format = json::<Option<Format>>(&connection, &query).await?.ok_or(PostgresError::NotInstalled)?;
        Ok(Self { connection, schema, format })
    }

    /// Asks for notifications of commits, and returns whether they will come.
    ///
    /// Behind a pooler, `LISTEN` would stay on a session that the application gets next. A pooler shows by
    /// setting the application's name with `SET`, where a direct client has it in its startup message.
    pub(super) async fn listen(&self) -> Result<bool, PostgresError> {
        if !self.schema.notify {
            return Ok(false);
        }
        let is_direct = "SELECT to_json(source = 'client') FROM pg_settings WHERE name = 'application_name'";
        if !json::<bool>(&self.connection, is_direct).await? {
            tracing::info!("PostgreSQL is behind a connection pooler, so its outbox is polled");
            return Ok(false);
        }
        self.connection.query(&format!("LISTEN {}", self.schema.name)).await?;
        Ok(true)
    }

    /// With no position, it reads every row.
    pub(super) async fn read(&self, since: Option<&Position>) -> Result<Batch, PostgresError> {
        let schema = &self.schema.name;
        let query = match (self.format, since) {
            (Format::Version2, Some(Position { history, snapshot })) => {
                format!("SELECT {schema}.herdless_read({}, {})", literal(history), literal(snapshot))
            }
            (Format::Version2, None) => format!("SELECT {schema}.herdless_read(NULL, NULL)"),
            (Format::Version1, _) => format!(
                "SET LOCAL jit = off;
                 WITH news AS (SELECT *, NULL::text[] AS templates FROM {schema}.outbox ORDER BY id LIMIT {MOST_ROWS} + 1)
                 SELECT json_build_object('history', 'version 1', 'snapshot', '1:1:', 'is_complete', true,
                   'ids', ARRAY(SELECT id FROM news), 'changes', ({}))",
                self.schema.changes(),
            ),
        };
        json(&self.connection, &query).await
    }

    /// Says that a batch has been purged.
    pub(super) async fn acknowledge(&self, batch: &Batch) -> Result<(), PostgresError> {
        if !batch.ids.is_empty() {
            let ids: Vec<_> = batch.ids.iter().map(i64::to_string).collect();
            let (schema, ids) = (&self.schema.name, ids.join(","));
            self.connection
                .query(&format!("DELETE FROM {schema}.outbox WHERE id = ANY ('{{{ids}}}')"))
                .await?;
        }
        Ok(())
    }

    /// Removes the rows that every reader which has got as far as `position` has read.
    pub(super) async fn trim(&self, position: &Position) -> Result<(), PostgresError> {
        let (schema, snapshot) = (&self.schema.name, literal(&position.snapshot));
        let trim = format!("SELECT to_json({schema}.herdless_trim(pg_snapshot_xmin({snapshot})))");
        while self.format == Format::Version2 && json::<bool>(&self.connection, &trim).await? {}
        Ok(())
    }

    pub(super) async fn survey(&self) -> Result<Survey, PostgresError> {
        #[derive(Deserialize)]
        struct Check {
            problem: Option<String>,
            version: i64,
        }

        if self.format == Format::Version1 {
            let problem = "the triggers are those of herdless 0.1, which cannot be checked".to_owned();
            return Ok(Survey { problem: Some(problem), versions: Vec::new() });
        }
        let Schema { name: schema, tables, .. } = self.schema;
        let calls = tables.iter().map(|table| {
            let (trigger, name) = (Trigger::of(self.schema, table), literal(table.name.as_str()));
            format!("{schema}.herdless_check('{}', {name}, {})", trigger.function_name(), trigger.arguments())
        });
        let query = format!("SELECT to_json(ARRAY[{}]::json[])", calls.collect::<Vec<_>>().join(", "));
        let checks: Vec<Check> = json(&self.connection, &query).await?;
        let problems = tables.iter().zip(&checks).filter_map(|(table, check)| {
            Some(format!("the triggers on {table} do not work: {}", check.problem.as_ref()?))
        });
        Ok(Survey {
            problem: problems.reduce(|all, next| format!("{all}; {next}")),
            versions: checks.iter().map(|check| check.version).collect(),
        })
    }
}

impl Batch {
    pub(super) fn markers(&self) -> Vec<Marker> {
        if self.changes.iter().map(|change| change.rows).sum::<u64>() > MOST_ROWS {
            return vec![Marker::all()];
        }
        self.changes.iter().flat_map(Change::markers).collect()
    }

    /// How long its oldest row had been waiting, by the database's clock. `None` if it has no rows.
    pub(super) fn age(&self) -> Option<Duration> {
        self.changes
            .iter()
            .map(|change| Duration::try_from_secs_f64(change.age_seconds).unwrap_or_default())
            .max()
    }
}

impl Change {
    fn markers(&self) -> Vec<Marker> {
        let marker = |tag: &Option<String>| Some(KeyHash::tag(tag.as_ref()?.as_bytes()).into());
        let listed: Option<Vec<_>> = self.tags.iter().map(marker).collect();
        match (listed.filter(|markers| markers.len() <= MOST_TAGS), &self.templates) {
            (Some(markers), _) => markers,
            (None, Some(templates)) => templates.iter().flat_map(|template| covering(template)).collect(),
            (None, None) => vec![Marker::all()],
        }
    }
}

/// The markers that purge every tag which a template can give.
pub(super) fn covering(template: &str) -> Vec<Marker> {
    match template.split_once('{') {
        Some((start, _)) => Family::covering(start.as_bytes()).markers().into(),
        None => vec![KeyHash::tag(template.as_bytes()).into()],
    }
}

/// Runs a query whose result is one JSON value.
async fn json<T: DeserializeOwned>(connection: &Connection, query: &str) -> Result<T, PostgresError> {
    let json = connection.query(query).await?.pop().unwrap_or_default();
    serde_json::from_str(&json).map_err(|error| PostgresError::Unreadable(error.to_string()))
}
