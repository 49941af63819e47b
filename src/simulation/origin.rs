//! The application behind the fleet: rows whose content is a version number, which each change raises.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use fastrand::Rng;
use http::Method;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::chance::milliseconds;
use super::history::Fetch;
use super::plan::Plan;
use super::recorder::Recorder;

pub(super) const PREFIX: &str = "/rows/";

pub(super) struct Origin {
    recorder: Arc<Recorder>,
    rng: Mutex<Rng>,
    slowest: u64,
    versions: Mutex<Vec<u64>>,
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
        Self { recorder, rng: rng.into(), slowest: plan.origin_time, versions: vec![0; plan.rows].into() }
    }

    /// Returns the row's new version.
    pub(super) fn change(&self, row: usize) -> u64 {
        let mut versions = self.versions.lock();
        versions[row] += 1;
        versions[row]
    }

    /// The row is read or changed at once, so a slow response has old content by the time it arrives.
    pub(super) async fn answer(&self, process: usize, request: Request) -> Response {
        let row = request.uri().path().strip_prefix(PREFIX).unwrap().parse().unwrap();
        let takes = self.time_to_answer();
        let version = if request.method() == Method::GET {
            let fetch = Fetch { process, row, began: self.recorder.now(), takes };
            self.recorder.add(fetch, |history| &mut history.fetches);
            self.versions.lock()[row]
        } else {
            self.change(row)
        };
        sleep(takes).await;
        Response::builder().header("cache-tag", tag(row)).body(Body::from(version.to_string())).unwrap()
    }

    fn time_to_answer(&self) -> Duration {
        milliseconds(&mut self.rng.lock(), 0..=self.slowest)
    }
}
