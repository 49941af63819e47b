//! The owner of the traffic recording, which the proxy tells of each request and origin call.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::field::Field;
use super::observation::Observation;
use super::splits::{Splits, header_fields};
use super::tail::{Tail, TailLine};
use super::timelines::{Timeline, Timelines};
use super::visits::{Event, Top, Visit, Visits, draw};
use crate::clock::{Moment, milliseconds};
use crate::policy::key::headers::KeyedHeaders;
use crate::policy::outcome::Outcome;
use crate::route::Route;

/// An origin call that takes this long is always recorded, since a few such can be most of the cost.
const SLOW_CALL: Duration = Duration::from_millis(20);

/// A request, and what became of it.
pub(crate) struct Answered<'a> {
    pub(crate) route: &'a Arc<Route>,
    pub(crate) method: &'a Method,
    pub(crate) uri: &'a Uri,
    pub(crate) began: Moment,
    pub(crate) status: StatusCode,
    pub(crate) outcome: Outcome,
}

impl Answered<'_> {
    #[cold]
    fn tail_line(&self) -> TailLine {
        let (outcome, reason) = self.outcome.labels();
        TailLine {
            method: self.method.to_string(),
            path: self.uri.path().into(),
            route: self.route.name.clone(),
            status: self.status.as_u16(),
            outcome: outcome.into(),
            reason: reason.map(String::from),
            ms: milliseconds(self.began.elapsed()),
        }
    }
}

pub(crate) struct Recorder {
    /// In bytes. With 0, nothing is recorded.
    pub(crate) size: usize,
    timelines: Mutex<Timelines>,
    visits: Mutex<Visits>,
    splits: Mutex<Splits>,
    tail: Tail,
}

impl Recorder {
    pub(crate) const DEFAULT_SIZE: usize = 32 << 20;

    pub(crate) fn new(size: usize) -> Self {
        let for_visits = size / 8;
        let (timelines, visits) = (Timelines::new(size - for_visits).into(), Visits::new(for_visits).into());
        Self { size, timelines, visits, splits: Mutex::default(), tail: Tail::new() }
    }

    /// Every request comes here, so one that is not sampled must cost next to nothing.
    #[inline]
    pub(crate) fn requested(&self, route: &Arc<Route>, head: &Parts, keyed: &KeyedHeaders, began: Moment) {
        if self.size > 0
            && let Some(weight) = draw(began)
        {
            self.add_request(route, head, keyed, began, weight);
        }
    }

    #[inline]
    pub(crate) fn answered(&self, request: &Answered) {
        self.tail.publish(|| request.tail_line());
    }

    fn add_request(
        &self,
        route: &Arc<Route>,
        head: &Parts,
        keyed: &KeyedHeaders,
        began: Moment,
        weight: u32,
    ) {
        let headers = header_fields(keyed, &[], &head.headers);
        for header in &headers {
            self.splits.lock().count(&route.name, header);
        }
        let event =
            Event::Request { route: route.clone(), parameters: Field::of_query(head.uri.query()), headers };
        self.visits.lock().add(Visit::new(began, head.uri.path(), weight, event));
    }

    pub(crate) fn called_origin(&self, uri: &Uri, began: Moment) {
        let took = began.elapsed();
        if self.size > 0
            && let Some(weight) = if took >= SLOW_CALL { Some(1) } else { draw(began) }
        {
            let visit = Visit::new(began, uri.path(), weight, Event::OriginCall { took });
            self.visits.lock().add(visit);
        }
    }

    /// The number of writes that a path has had, or `None` if its reads are not recorded.
    pub(crate) fn writes_to(&self, path: &str) -> Option<u32> {
        (self.size > 0).then(|| self.timelines.lock().writes_to(path)).flatten()
    }

    pub(crate) fn count_write(&self, path: &str) {
        self.timelines.lock().count_write(path);
    }

    pub(crate) fn observed(&self, path: &str, observation: Observation) {
        self.timelines.lock().add(path, observation);
    }

    /// This works through the whole recording, so it belongs on a worker thread.
    pub(crate) fn top(&self, limit: usize) -> Top {
        let visits = self.visits.lock().snapshot();
        Top::of(&visits, limit, Moment::now())
    }

    pub(crate) fn timelines(&self) -> Vec<Timeline> {
        self.timelines.lock().snapshot()
    }

    pub(crate) fn follow(&self) -> broadcast::Receiver<Arc<TailLine>> {
        self.tail.follow()
    }
}
