//! The task that carries purges from the outbox to the purge log, and how it is doing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, PostgresUrl};
use super::outbox::{self, Batch};
use super::schema::Schema;
use crate::cache::Engine;
use crate::clock::Moment;
use crate::fleet::Reach;

/// The safety net under `NOTIFY`, which finds the rows of an instance that died while it had them.
const POLL: Duration = Duration::from_secs(1);
const POLL_WITHOUT_NOTIFY: Duration = Duration::from_millis(30);
/// The least time between two reads, so that a stream of commits is read in batches.
const PAUSE: Duration = Duration::from_millis(20);
const RECONNECT: Duration = Duration::from_millis(500);
const TRIGGER_CHECK: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
pub(crate) struct PostgresSettings {
    pub(crate) url: PostgresUrl,
    pub(crate) schema: Schema,
}

/// It runs for as long as this lives.
pub(crate) struct Relay {
    pub(crate) settings: PostgresSettings,
    status: watch::Receiver<Status>,
    _task: AbortOnDropHandle<Infallible>,
}

/// For `/stats` and the metrics.
#[derive(Serialize)]
pub(crate) struct PostgresHealth {
    pub(crate) state: &'static str,
    /// What is wrong, unless the state is `up` or `off`.
    problem: Option<String>,
    pub(crate) lag_seconds: f64,
}

#[derive(Clone, PartialEq)]
enum State {
    Connecting,
    Up,
    /// The outbox is being read, but these tables do not write the configured tags to it.
    Outdated(Vec<String>),
    Away(String),
}

#[derive(Clone, Copy)]
enum Lag {
    /// How long the oldest change in the last batch waited for its purge.
    Last(Duration),
    /// Changes from this moment on may be waiting still.
    Since(Moment),
}

struct Status {
    state: State,
    lag: Lag,
}

struct Task {
    settings: PostgresSettings,
    engine: Arc<Engine>,
    status: watch::Sender<Status>,
    /// While Redis is away, the last row that has been purged on this instance alone.
    purged_here: Option<i64>,
}

impl Relay {
    pub(crate) fn start(settings: PostgresSettings, engine: &Arc<Engine>) -> Self {
        let (sender, status) =
            watch::channel(Status { state: State::Connecting, lag: Lag::Since(Moment::now()) });
        let task =
            Task { settings: settings.clone(), engine: engine.clone(), status: sender, purged_here: None };
        Self { settings, status, _task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    /// Waits until the changes that were waiting at start have been purged, or the attempt has failed.
    pub(crate) async fn tried(&self) {
        let _ = self.status.clone().wait_for(|status| status.state != State::Connecting).await;
    }
}

impl PostgresHealth {
    pub(crate) const STATES: [&str; 4] = ["off", "up", "outdated", "away"];

    pub(crate) fn of(relay: Option<&Relay>) -> Self {
        let Some(relay) = relay else { return Self { state: "off", problem: None, lag_seconds: 0.0 } };
        let status = relay.status.borrow();
        let (state, problem) = match &status.state {
            State::Up => ("up", None),
            State::Outdated(tables) => ("outdated", Some(outdated(tables))),
            State::Connecting => ("away", Some("it is connecting".into())),
            State::Away(error) => ("away", Some(error.clone())),
        };
        let lag = match status.lag {
            Lag::Last(lag) => lag,
            Lag::Since(moment) => moment.elapsed(),
        };
        Self { state, problem, lag_seconds: lag.as_secs_f64() }
    }
}

fn outdated(tables: &[String]) -> String {
    let tables = tables.join(", ");
    format!(
        "the triggers on {tables} are missing, disabled or out of date; run the SQL from `herdless postgres`"
    )
}

impl Task {
    async fn run(mut self) -> Infallible {
        self.engine.fleet.link.tried().await;
        loop {
            let Err(error) = self.follow().await;
            self.fall_behind(Moment::now());
            self.enter(State::Away(error));
            sleep(RECONNECT).await;
        }
    }

    /// Everything that is done over one connection, until it fails.
    async fn follow(&mut self) -> Result<Infallible, String> {
        let connection = Connection::open(&self.settings.url).await?;
        let Schema { name, notify, .. } = &self.settings.schema;
        if *notify {
            connection.query(&format!("LISTEN {name}")).await?;
        }
        let poll = if *notify { POLL } else { POLL_WITHOUT_NOTIFY };
        let mut next_check = Moment::now();
        loop {
            self.drain(&connection).await?;
            if next_check <= Moment::now() {
                self.enter(self.check_triggers(&connection).await?);
                next_check = Moment::now() + TRIGGER_CHECK;
            }
            sleep(PAUSE).await;
            let _ = timeout(poll, connection.notified()).await;
        }
    }

    /// Purges what is in the outbox. Under a steady stream of commits it still returns.
    async fn drain(&mut self, connection: &Connection) -> Result<(), String> {
        loop {
            if self.engine.fleet.purges.reach() == Reach::Fleet {
                self.purged_here = None;
            }
            let batch = match self.purged_here {
                None => self.purge_for_fleet(connection).await?,
                Some(last_id) => self.purge_here(connection, last_id).await?,
            };
            if !batch.is_some_and(|batch| batch.has_more) {
                return Ok(());
            }
        }
    }

    async fn purge_for_fleet(&mut self, connection: &Connection) -> Result<Option<Batch>, String> {
        let began = Moment::now();
        let take = outbox::take(&self.settings.schema.name);
        let batch = read(connection, &format!("{}; {take}", outbox::BEGIN)).await?;
        let mut lag = Duration::ZERO;
        if let Some(batch) = &batch {
            if self.engine.purge(&batch.markers()).await == Reach::Queued {
                // This instance's queue would die with it, so the rows stay until Redis has their markers.
                connection.query("ROLLBACK").await?;
                self.purged_here = Some(batch.last_id);
                self.fall_behind(began - batch.age());
                return Ok(None);
            }
            lag = batch.age() + began.elapsed();
        }
        connection.query("COMMIT").await?;
        self.status.send_modify(|status| status.lag = Lag::Last(lag));
        Ok(batch)
    }

    /// While Redis is away, each instance purges new rows for itself. This passes over a transaction
    /// that commits after a later one, whose rows then wait for Redis's return.
    async fn purge_here(&mut self, connection: &Connection, after: i64) -> Result<Option<Batch>, String> {
        let batch = read(connection, &outbox::peek(&self.settings.schema.name, after)).await?;
        if let Some(batch) = &batch {
            self.engine.purge(&batch.markers()).await;
            self.purged_here = Some(batch.last_id);
        }
        Ok(batch)
    }

    async fn check_triggers(&self, connection: &Connection) -> Result<State, String> {
        let schema = &self.settings.schema;
        let installed = connection.query(&schema.installed_functions()).await?;
        let missing = schema.tables.iter().filter(|table| !installed.contains(&schema.function_name(table)));
        let missing: Vec<_> = missing.map(ToString::to_string).collect();
        Ok(if missing.is_empty() { State::Up } else { State::Outdated(missing) })
    }

    fn fall_behind(&self, since: Moment) {
        self.status.send_modify(|status| {
            if let Lag::Last(_) = status.lag {
                status.lag = Lag::Since(since);
            }
        });
    }

    /// Logs a state when it begins, and not each time that it is found again.
    fn enter(&self, state: State) {
        match (&self.status.borrow().state, &state) {
            (before, now) if before == now => {}
            (State::Away(_), State::Away(_)) | (_, State::Connecting) => {}
            (_, State::Up) => tracing::info!("following PostgreSQL"),
            (_, State::Outdated(tables)) => tracing::warn!("{}", outdated(tables)),
            (_, State::Away(error)) => {
                tracing::warn!(error, "PostgreSQL is away, so its changes wait for their purges");
            }
        }
        self.status.send_modify(|status| status.state = state);
    }
}

async fn read(connection: &Connection, statements: &str) -> Result<Option<Batch>, String> {
    let json = connection.query(statements).await?.pop();
    json.map(|json| serde_json::from_str(&json).map_err(|error| format!("cannot read the outbox: {error}")))
        .transpose()
}
