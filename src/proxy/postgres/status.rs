//! Whether this instance would hear of a commit. While it would not, its trust in entries is limited.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;

use super::error::PostgresError;
use crate::clock::Moment;
use crate::purge::mirror::{Deafness, Hearing, Source};

#[derive(Clone, PartialEq)]
pub(super) enum State {
    Connecting,
    Up,
    /// The outbox is being read, but for this reason some changes may not reach it.
    Outdated(String),
    Away(PostgresError),
}

#[derive(Clone, Copy)]
enum Lag {
    /// How long the oldest change in the last batch waited for its purge.
    Last(Duration),
    /// Changes from this moment on may be waiting still.
    Since(Moment),
}

pub(super) struct Status {
    pub(super) state: State,
    lag: Lag,
}

/// Publishes the status, and holds the limit on trust while the state is not `Up`.
pub(super) struct Reporter {
    status: watch::Sender<Status>,
    hearing: Arc<Hearing>,
    deafness: Option<Deafness>,
    /// When the outbox was last known to have been read to its end.
    last_read: Moment,
}

/// For `/stats` and the metrics.
#[derive(Serialize)]
pub(crate) struct PostgresHealth {
    pub(crate) state: &'static str,
    /// What is wrong, unless the state is `up` or `off`.
    problem: Option<String>,
    pub(crate) lag_seconds: f64,
}

impl Reporter {
    pub(super) fn new(hearing: &Arc<Hearing>) -> (Self, watch::Receiver<Status>) {
        let now = Moment::now();
        let (status, receiver) = watch::channel(Status { state: State::Connecting, lag: Lag::Since(now) });
        let deafness = Some(hearing.lose(Source::Postgres, now));
        (Self { status, hearing: hearing.clone(), deafness, last_read: now }, receiver)
    }

    /// Logs a state when it begins, and not each time that it is found again.
    pub(super) fn enter(&mut self, state: State) {
        match (&self.status.borrow().state, &state) {
            (before, now) if before == now => return,
            (State::Away(_), State::Away(_)) | (_, State::Connecting) => {}
            (_, State::Up) => tracing::info!("following PostgreSQL"),
            (_, State::Outdated(problem)) => tracing::warn!("{}", with_remedy(problem)),
            (_, State::Away(error)) => {
                tracing::warn!(%error, "PostgreSQL is away, so its changes wait for their purges");
            }
        }
        if state == State::Up {
            self.deafness = None;
        } else if self.deafness.is_none() {
            self.deafness = Some(self.hearing.lose(Source::Postgres, self.last_read));
        }
        if let State::Away(_) = state {
            self.fall_behind(self.last_read);
        }
        self.status.send_modify(|status| status.state = state);
    }

    /// A read that began at `began` has been purged. `age` is how long its oldest row had waited by then.
    /// Unless `is_shared`, Redis has yet to take some of this instance's purges.
    pub(super) fn on_purged(&mut self, began: Moment, age: Option<Duration>, is_shared: bool) {
        self.last_read = began;
        if is_shared {
            let lag = age.map_or(Duration::ZERO, |age| age + began.elapsed());
            self.status.send_modify(|status| status.lag = Lag::Last(lag));
        } else if let Some(age) = age {
            self.fall_behind(began - age);
        }
    }

    fn fall_behind(&self, since: Moment) {
        self.status.send_modify(|status| {
            if let Lag::Last(_) = status.lag {
                status.lag = Lag::Since(since);
            }
        });
    }
}

impl PostgresHealth {
    pub(crate) const STATES: [&str; 4] = ["off", "up", "outdated", "away"];
    pub(super) const OFF: Self = Self { state: "off", problem: None, lag_seconds: 0.0 };
}

impl Status {
    pub(super) fn health(&self) -> PostgresHealth {
        let (state, problem) = match &self.state {
            State::Up => ("up", None),
            State::Outdated(problem) => ("outdated", Some(with_remedy(problem))),
            State::Connecting => ("away", Some("it is connecting".into())),
            State::Away(error) => ("away", Some(error.to_string())),
        };
        let lag = match self.lag {
            Lag::Last(lag) => lag,
            Lag::Since(moment) => moment.elapsed(),
        };
        PostgresHealth { state, problem, lag_seconds: lag.as_secs_f64() }
    }
}

fn with_remedy(problem: &str) -> String {
    format!("{problem}; run the SQL from `herdless postgres`")
}
