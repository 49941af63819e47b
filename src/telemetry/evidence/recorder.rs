//! The owner of the traffic recording, which the proxy tells of each request and origin call.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::differences::{Case, Differences, WrongHit, WrongHits};
use super::field::Field;
use super::observation::{Observation, ObservedResponse};
use super::splits::{Splits, header_fields};
use super::tail::{Tail, TailLine};
use super::timelines::{Timeline, Timelines};
use super::visits::{Event, Top, Visit, Visits, draw};
use super::writes::{WriteHistory, WriteLog};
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

/// What advice is made from.
pub(crate) struct Recording {
    pub(crate) timelines: Vec<Timeline>,
    pub(crate) writes: WriteHistory,
}

pub(crate) struct Recorder {
    /// In bytes. With 0, nothing is recorded.
    pub(crate) size: usize,
    timelines: Mutex<Timelines>,
    visits: Mutex<Visits>,
    pub(crate) writes: Arc<WriteLog>,
    differences: Mutex<Differences>,
    splits: Mutex<Splits>,
    tail: Tail,
}

impl Recorder {
    pub(crate) const DEFAULT_SIZE: usize = 32 << 20;

    pub(crate) fn new(size: usize) -> Self {
        let eighth = size / 8;
        Self {
            size,
            timelines: Timelines::new(size - 2 * eighth).into(),
            visits: Visits::new(eighth).into(),
            writes: WriteLog::new(eighth).into(),
            differences: Mutex::default(),
            splits: Mutex::default(),
            tail: Tail::new(),
        }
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
        // A request that would never be cached splits no entries.
        let has_key = route.rules.cache && route.rules.caches(&head.method);
        // Headers cost more to record than all the rest, and the first requests of each second show enough of them.
        let has_headers = has_key && weight == 1 && keyed.names().next().is_some();
        let headers = if has_headers { header_fields(keyed, &[], &head.headers) } else { Box::default() };
        for header in &headers {
            self.splits.lock().count(&route.name, header);
        }
        let parameters = Field::of_query(head.uri.query().filter(|_| has_key));
        let event = Event::Request { route: route.clone(), parameters, headers };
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

    /// Whether the shadowed reads of a path are recorded.
    pub(crate) fn samples(&self, path: &str) -> bool {
        self.size > 0 && self.timelines.lock().samples(path)
    }

    pub(crate) fn known_response(&self, identity: u64) -> Option<Arc<ObservedResponse>> {
        self.timelines.lock().known_response(identity)
    }

    pub(crate) fn observed(&self, path: &str, observation: Observation) {
        self.timelines.lock().add(path, observation);
    }

    /// This works through the whole recording, so it belongs on a worker thread.
    pub(crate) fn top(&self, limit: usize) -> Top {
        let visits = self.visits.lock().snapshot();
        Top::of(&visits, limit, Moment::now())
    }

    pub(crate) fn recording(&self) -> Recording {
        // Reads that come after this are in the last gap of the writes, and are left out.
        let writes = self.writes.history(Moment::now());
        Recording { timelines: self.timelines.lock().snapshot(), writes }
    }

    /// This and [`Self::wrong_hits`] work through the writes, so they belong on a worker thread.
    pub(crate) fn found_wrong(&self, hit: &WrongHit) {
        let case = Case::new(hit, &self.writes.history(hit.lifetime.end).writes);
        self.differences.lock().add(case);
    }

    pub(crate) fn wrong_hits(&self) -> WrongHits {
        let (now, cases) = (Moment::now(), self.differences.lock().0.clone());
        let writes = self.writes.history(now).writes;
        WrongHits { differences: cases.iter().map(|case| case.report(&writes, now)).collect() }
    }

    pub(crate) fn follow(&self) -> broadcast::Receiver<Arc<TailLine>> {
        self.tail.follow()
    }
}
