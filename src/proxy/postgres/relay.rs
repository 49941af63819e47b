//! The task that carries purges from the outbox to the purge log. It connects, and again after each failure.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::error::PostgresError;
use super::outbox::Outbox;
use super::reader::{Reader, Session};
use super::settings::PostgresSettings;
use super::status::{PostgresHealth, Reporter, State, Status};
use super::upkeep;
use crate::cache::Engine;

const RECONNECT: Duration = Duration::from_millis(500);

/// It runs for as long as this lives.
pub(crate) struct Relay {
    pub(crate) settings: Arc<PostgresSettings>,
    status: watch::Receiver<Status>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Relay {
    /// After a reload, `engine` already has entries, which changes may have outdated unnoticed.
    pub(crate) fn start(settings: PostgresSettings, engine: &Arc<Engine>, is_reload: bool) -> Self {
        let settings = Arc::new(settings);
        let (reporter, status) = Reporter::new(&engine.fleet.purges.mirror().hearing);
        let reader = Reader::new(&settings, engine, reporter, is_reload);
        let task = tokio::spawn(run(settings.clone(), engine.clone(), reader));
        Self { settings, status, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits until the changes that were waiting at start have been purged, or the attempt has failed.
    pub(crate) async fn tried(&self) {
        let _ = self.status.clone().wait_for(|status| status.state != State::Connecting).await;
    }
}

impl PostgresHealth {
    pub(crate) fn of(relay: Option<&Relay>) -> Self {
        relay.map_or(Self::OFF, |relay| relay.status.borrow().health())
    }
}

async fn run(settings: Arc<PostgresSettings>, engine: Arc<Engine>, mut reader: Reader) -> Infallible {
    engine.fleet.link.tried().await;
    loop {
        let Err(error) = connect_and_follow(&settings, &mut reader).await;
        reader.on_failure(error);
        sleep(RECONNECT).await;
    }
}

async fn connect_and_follow(
    PostgresSettings { url, schema, .. }: &PostgresSettings,
    reader: &mut Reader,
) -> Result<Infallible, PostgresError> {
    let for_upkeep = Outbox::open(url, schema).await?;
    let (survey_sender, surveys) = mpsc::channel(1);
    let (purged, purged_receiver) = watch::channel(None);
    let session = Session {
        outbox: Outbox::open(url, schema).await?,
        survey: Some(for_upkeep.survey().await?),
        state: State::Connecting,
        surveys,
        purged,
    };
    tokio::select! {
        failure = reader.follow(session) => failure,
        failure = upkeep::run(for_upkeep, survey_sender, purged_receiver) => failure,
    }
}
