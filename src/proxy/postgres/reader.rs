//! Reads the outbox from the fleet's cursor, and purges what is new.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::error::PostgresError;
use super::outbox::{Batch, Outbox, Position, Survey, covering};
use super::settings::PostgresSettings;
use super::status::{Reporter, State};
use crate::cache::{Engine, WaitingWrite};
use crate::clock::Moment;
use crate::fleet::{CursorTurn, Reach, SharedCursor};
use crate::purge::marker::Marker;

/// The safety net under `NOTIFY`, which finds the rows of an instance that died in its turn.
const POLL: Duration = Duration::from_secs(1);
const POLL_WITHOUT_NOTIFY: Duration = Duration::from_millis(30);
/// The least time before a read that no write waits for, so that a stream of commits is read in batches.
const PAUSE: Duration = Duration::from_millis(20);
/// How often writes look whether another instance has finished its turn.
const TURN_POLL: Duration = Duration::from_millis(1);
/// A database that takes longer over a read counts as away, until it responds.
const SLOW: Duration = Duration::from_secs(1);

/// All that has been purged. Redis keeps the fleet's as JSON.
#[derive(Clone, Deserialize, Serialize)]
struct Cursor {
    position: Position,
    /// From the last [`Survey`].
    versions: Vec<i64>,
}

/// It outlasts its connections.
pub(super) struct Reader {
    settings: Arc<PostgresSettings>,
    engine: Arc<Engine>,
    reporter: Reporter,
    shared: SharedCursor,
    /// The fleet's cursor when it was last seen. While there is no Redis, this instance moves it alone.
    cursor: Option<Cursor>,
    /// Whether this instance has served without this reader: before a reload, or while it could not connect.
    has_served: bool,
}

/// What a reader has for as long as one connection lasts.
pub(super) struct Session<'a> {
    pub(super) outbox: Outbox<'a>,
    /// Waits for this instance's next turn, in which the tables that have changed are purged.
    pub(super) survey: Option<Survey>,
    /// What the last survey that was acted on found.
    pub(super) state: State,
    pub(super) surveys: mpsc::Receiver<Survey>,
    /// How far the whole fleet has purged.
    pub(super) purged: watch::Sender<Option<Position>>,
}

enum Role {
    ForFleet(CursorTurn),
    /// There is no Redis, or it is away.
    Alone,
    /// Another instance does the reading.
    Bystander,
}

impl Reader {
    pub(super) fn new(
        settings: &Arc<PostgresSettings>,
        engine: &Arc<Engine>,
        reporter: Reporter,
        has_served: bool,
    ) -> Self {
        let shared = engine.fleet.cursor(&settings.cursor_name());
        let (settings, engine) = (settings.clone(), engine.clone());
        Self { settings, engine, reporter, shared, cursor: None, has_served }
    }

    /// Reads whenever a commit is announced, a write waits or a poll is due, until the connection fails.
    pub(super) async fn follow(&mut self, mut session: Session<'_>) -> Result<Infallible, PostgresError> {
        let poll = if session.outbox.listen().await? { POLL } else { POLL_WITHOUT_NOTIFY };
        let mut waiting = if self.settings.wait {
            self.engine.commits.waiting_writes()
        } else {
            mpsc::unbounded_channel().1
        };
        let mut writes = Vec::new();
        loop {
            match self.role(!writes.is_empty()).await {
                Role::ForFleet(turn) => self.catch_up(&mut session, Some(turn), &mut writes).await?,
                Role::Alone => self.catch_up(&mut session, None, &mut writes).await?,
                Role::Bystander => writes.clear(),
            }
            let poll = if session.survey.is_some() { Duration::ZERO } else { poll };
            let connection = &session.outbox.connection;
            let due = async {
                sleep(PAUSE).await;
                // A bystander sends no query, so only this tells it that its connection has closed.
                timeout(poll, connection.notified()).await.unwrap_or(Ok(()))
            };
            tokio::select! {
                1.. = waiting.recv_many(&mut writes, usize::MAX) => {}
                Some(survey) = session.surveys.recv() => session.survey = Some(survey),
                open = due => open?,
            }
        }
    }

    pub(super) fn on_failure(&mut self, error: PostgresError) {
        self.has_served = true;
        self.reporter.enter(State::Away(error));
    }

    /// An instance that is in its turn hears of later commits itself, so a poll can be left to it. Writes
    /// need a read that began after them, so they wait for a later turn, whichever instance gets that.
    async fn role(&mut self, has_writes: bool) -> Role {
        let mut too_early = None;
        loop {
            let Ok(turns) = self.shared.ask_for_turn().await else { return Role::Alone };
            if let Ok(cursor) = serde_json::from_str(&turns.cursor) {
                self.cursor = Some(cursor);
            }
            if turns.is_granted {
                return Role::ForFleet(turns.latest);
            }
            if !has_writes || turns.last_finished > *too_early.get_or_insert(turns.latest) {
                return Role::Bystander;
            }
            sleep(TURN_POLL).await;
        }
    }

    /// Purges all that has been committed since the cursor, and lets `writes` go on.
    async fn catch_up(
        &mut self,
        session: &mut Session<'_>,
        turn: Option<CursorTurn>,
        writes: &mut Vec<WaitingWrite>,
    ) -> Result<(), PostgresError> {
        let began = Moment::now();
        let batch = self.read(&session.outbox).await?;
        let survey = session.survey.take();
        let mut markers = batch.markers();
        markers.extend(self.gap(&batch, survey.as_ref(), turn.is_some()));
        let reach = self.engine.purge(&markers).await;
        writes.clear();
        session.outbox.acknowledge(&batch).await?;

        let mut versions = self.cursor.take().map(|cursor| cursor.versions).unwrap_or_default();
        if let Some(survey) = survey {
            (versions, session.state) = (survey.versions, survey.problem.map_or(State::Up, State::Outdated));
        }
        let cursor = self.cursor.insert(Cursor { position: batch.end.clone(), versions });
        // This instance's queue of purges would die with it, so the fleet's cursor waits until Redis has them.
        let is_for_fleet = match (turn, serde_json::to_string(cursor)) {
            (Some(turn), Ok(json)) => reach == Reach::Fleet && self.shared.finish(turn, &json).await.is_ok(),
            _ => self.engine.fleet.link.is_off(),
        };
        if is_for_fleet {
            session.purged.send_replace(Some(batch.end.clone()));
        }
        self.reporter.on_purged(began, batch.age(), self.engine.fleet.purges.reach() == Reach::Fleet);
        self.reporter.enter(session.state.clone());
        Ok(())
    }

    async fn read(&mut self, outbox: &Outbox<'_>) -> Result<Batch, PostgresError> {
        let mut read = pin!(outbox.read(self.cursor.as_ref().map(|cursor| &cursor.position)));
        if let Ok(batch) = timeout(SLOW, &mut read).await {
            return batch;
        }
        self.reporter.enter(State::Away(PostgresError::Silent(SLOW)));
        read.await
    }

    /// What to purge for the changes since the cursor that have left no row in the outbox.
    fn gap(&self, batch: &Batch, survey: Option<&Survey>, is_for_fleet: bool) -> Vec<Marker> {
        // An instance that has just started alone has no entries yet, but a fleet with no cursor may have.
        let has_lost_rows = match &self.cursor {
            Some(_) => !batch.is_complete,
            None => self.has_served || (is_for_fleet && !batch.is_complete),
        };
        let has_changed = |index: usize| {
            let known = self.cursor.as_ref().and_then(|cursor| cursor.versions.get(index));
            known
                .zip(survey.and_then(|survey| survey.versions.get(index)))
                .is_some_and(|(old, new)| old != new)
        };
        let mut markers = Vec::new();
        if has_lost_rows {
            tracing::warn!(
                "changes in PostgreSQL may have been missed, so its tables' tags are purged and other entries turn stale"
            );
            // The lost rows may have come from `herdless.purge`, which takes any tag.
            markers.push(Marker::all().soft(true));
        }
        for (index, table) in self.settings.schema.tables.iter().enumerate() {
            if has_changed(index) {
                tracing::info!(%table, "a table or its triggers have changed, so all of its tags are purged");
            }
            if has_lost_rows || has_changed(index) {
                markers.extend(table.tags.iter().flat_map(|tag| covering(&tag.to_string())));
            }
        }
        markers
    }
}
