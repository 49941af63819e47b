//! The application behind the fleet: rows whose content is a version number, which each change raises.
//! It may read from a replica that lags, and it may leave the outcome of a write unknown.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use fastrand::Rng;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::chance::{milliseconds, pick};
use super::history::{Change, Fetch};
use super::plan::Plan;
use super::recorder::Recorder;

pub(super) const PREFIX: &str = "/rows/";
/// The header in which a write gives the index of its purge in the history.
pub(super) const PURGE: &str = "x-purge";

pub(super) struct Origin {
    plan: Plan,
    recorder: Arc<Recorder>,
    rng: Mutex<Rng>,
}

/// How the origin responds to a write, which it always commits in the end.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Confirmed,
    FailsAfterCommit,
    Accepted,
    BreaksOff,
    AfterTimeout,
}

pub(super) fn path(row: usize) -> String {
    format!("{PREFIX}{row}")
}

/// Every other row has the same tag.
pub(super) fn tag(row: usize) -> &'static str {
    ["even", "odd"][row % 2]
}

impl Origin {
    pub(super) fn new(plan: &Plan, recorder: Arc<Recorder>, rng: Rng) -> Self {
        Self { plan: plan.clone(), recorder, rng: rng.into() }
    }

    /// Commits a change now, behind the cache's back.
    pub(super) fn change(&self, row: usize, purge: usize) {
        self.commit(row, purge, Duration::ZERO, true);
    }

    pub(super) async fn answer(&self, process: usize, request: Request) -> std::io::Result<Response> {
        let row = request.uri().path().strip_prefix(PREFIX).unwrap().parse().unwrap();
        let takes = milliseconds(&mut self.rng.lock(), 0..=self.plan.origin_time);
        match request.headers().get(PURGE).map(|purge| purge.to_str().unwrap().parse().unwrap()) {
            Some(purge) => self.write(row, purge, takes).await,
            None => Ok(self.read(Fetch { process, row, began: self.recorder.now(), takes }).await),
        }
    }

    /// The row is read at once, so a slow response has old content by the time it arrives.
    async fn read(&self, fetch: Fetch) -> Response {
        let Fetch { row, began, takes, .. } = fetch;
        let version = self.recorder.history().version(row, began);
        self.recorder.add(fetch, |history| &mut history.fetches);
        sleep(takes).await;
        Response::builder().header("cache-tag", tag(row)).body(Body::from(version.to_string())).unwrap()
    }

    async fn write(&self, row: usize, purge: usize, takes: Duration) -> std::io::Result<Response> {
        use Ending::{Accepted, AfterTimeout, BreaksOff, Confirmed, FailsAfterCommit};
        let (ending, late) = self.plan.latest_commit.map_or((Confirmed, Duration::ZERO), |latest| {
            let rng = &mut self.rng.lock();
            let endings =
                [(1, Confirmed), (1, FailsAfterCommit), (1, Accepted), (1, BreaksOff), (1, AfterTimeout)];
            (pick(rng, &endings), latest * rng.u32(..=10) / 10)
        });
        let delay = if matches!(ending, Confirmed | FailsAfterCommit) { Duration::ZERO } else { late };
        self.commit(row, purge, delay, ending == Confirmed);
        sleep(if ending == AfterTimeout { self.plan.timeout() * 2 } else { takes }).await;
        let status = match ending {
            Confirmed | AfterTimeout => StatusCode::NO_CONTENT,
            FailsAfterCommit => StatusCode::INTERNAL_SERVER_ERROR,
            Accepted => StatusCode::ACCEPTED,
            BreaksOff => return Err(std::io::ErrorKind::ConnectionReset.into()),
        };
        Ok(Response::builder().status(status).body(Body::empty()).unwrap())
    }

    fn commit(&self, row: usize, purge: usize, delay: Duration, is_confirmed: bool) {
        let change = Change { row, visible: self.recorder.now() + delay + self.plan.lag, is_confirmed };
        self.recorder.history().purges[purge].change = Some(change);
    }
}
