//! Records a shadowed read or a write as it passes, without delaying it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::request::Parts;
use http::{Method, StatusCode};

use super::body_copy::{BodyCopy, LARGEST_HELD};
use super::shadow;
use crate::cache::{Answer, Context, Engine};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::coding::Coding;
use crate::http::path::path_of;
use crate::policy::comparison::Content;
use crate::policy::graphql::{Operation, Reading};
use crate::policy::outcome::{Outcome, Reason};
use crate::route::Route;
use crate::tasks::offload_for;
use crate::telemetry::evidence::{
    Document, IdsBuilder, Observation, ObservedResponse, ObservedWrite, Recorder, WriteLog, hash,
};

/// A read of a longer path is not recorded, and that of a write is cut to this.
const LONGEST_PATH: usize = 512;
/// A write whose client has left goes on at the origin, and is taken to do so for this long.
const UNATTENDED: Duration = Duration::from_secs(1);

/// A request that is waiting for its response. On a GraphQL route, it may turn out a read or a write.
pub(super) struct Watch {
    recorder: Arc<Recorder>,
    route: Arc<Route>,
    head: Parts,
    /// Set once the whole of the request's body has been sent.
    sent: Arc<OnceLock<BodyCopy>>,
    ids: IdsBuilder,
    may_be_read: bool,
    write: Option<OpenWrite>,
}

/// Goes into the log when it is dropped, with whatever is known of it by then.
struct OpenWrite {
    log: Arc<WriteLog>,
    began: Moment,
    seen: Option<ObservedWrite>,
}

impl Drop for OpenWrite {
    fn drop(&mut self) {
        let write = self.seen.take().map(|write| ObservedWrite {
            ended: if write.ended < self.began { Moment::now() + UNATTENDED } else { write.ended },
            ..write
        });
        self.log.close(self.began, write);
    }
}

impl Watch {
    pub(super) fn begin(
        recorder: &Arc<Recorder>,
        route: &Arc<Route>,
        (head, body): (&Parts, &mut Body),
        context: &Context,
        engine: &Engine,
    ) -> Option<Box<Self>> {
        let (rules, method) = (&route.rules, &head.method);
        let may_be_write =
            !method.is_safe() && recorder.writes.is_on() && Operation::Mutation.changes_origin(method, rules);
        let may_be_read = rules.shadow
            && method != Method::HEAD
            && rules.caches(method)
            && head.uri.path().len() <= LONGEST_PATH
            && recorder.samples(&path_of(head));
        if !may_be_read && !may_be_write {
            return None;
        }
        let write = may_be_write.then(|| {
            let (path, began) = (path_of(head), context.began);
            recorder.writes.open(began);
            let seen = ObservedWrite {
                began,
                ended: Moment(i64::MIN),
                method: method.as_str().into(),
                route: route.name.as_str().into(),
                path: path[..path.floor_char_boundary(LONGEST_PATH)].into(),
                ..ObservedWrite::default()
            };
            OpenWrite { log: recorder.writes.clone(), began, seen: Some(seen) }
        });
        let (mut head, mut ids, sent) = (head.clone(), IdsBuilder::default(), Arc::new(OnceLock::new()));
        rules.drop_ignored_cookies(&mut head.headers);
        ids.add_query(head.uri.query());
        if let Some(claims) = &context.key.claims {
            ids.add_claims(&claims.values);
        }
        let slot = sent.clone();
        BodyCopy::of(body, &engine.buffers, move |copy| drop(slot.set(copy)));
        Some(Box::new(Self {
            recorder: recorder.clone(),
            route: route.clone(),
            head,
            sent,
            ids,
            may_be_read,
            write,
        }))
    }

    /// Has the exchange recorded once its client has read all of the response.
    pub(super) fn observe(mut self: Box<Self>, answer: &mut Answer, context: &Context, engine: &Engine) {
        let status = answer.response.status();
        let may_have_acted = !status.is_client_error()
            || matches!(status, StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED);
        if !may_have_acted || !(answer.is_own_error || matches!(answer.outcome, Outcome::Uncached(_))) {
            self.forget_write();
        }
        if let Some(write) = self.write.as_mut().and_then(|write| write.seen.as_mut()) {
            (write.ended, write.has_succeeded) = (Moment::now(), status.as_u16() < 400);
        }
        let read =
            self.may_be_read.then(|| shadow::observation(&self.route, &self.head, answer, context)).flatten();
        if read.is_none() && self.write.is_none() {
            return;
        }
        let (coding, tasks, client) =
            (Coding::of(answer.response.headers()), engine.tasks.clone(), context.client);
        BodyCopy::of(answer.response.body_mut(), &engine.buffers, move |copy| {
            let received = if coding.is_some() { LARGEST_HELD } else { copy.bytes().map_or(0, <[u8]>::len) };
            let work = received + self.sent_bytes().len();
            tasks.spawn(offload_for(client, work, move || {
                self.record(read, &Received { status, coding, copy });
            }));
        });
    }

    /// Empty if the body was too large to hold, or has not all been sent.
    fn sent_bytes(&self) -> &[u8] {
        self.sent.get().and_then(BodyCopy::bytes).unwrap_or_default()
    }

    /// Keeps the request out of the log of writes.
    fn forget_write(&mut self) {
        if let Some(mut write) = self.write.take() {
            write.seen = None;
        }
    }

    fn record(mut self, mut read: Option<Observation>, received: &Received) {
        if self.route.rules.takes_as_graphql(&self.head.method) {
            let operation = Reading::of(&self.head, self.sent_bytes()).operation;
            read = read.filter(|_| operation == Operation::Query);
            if operation != Operation::Mutation {
                self.forget_write();
            }
        }
        let mut ids = std::mem::take(&mut self.ids);
        ids.add_json(self.sent_bytes(), Document::Request);
        if let Some(write) = self.write.as_mut().and_then(|write| write.seen.as_mut()) {
            received.with_body(|body| ids.add_json(body, Document::WriteResponse));
            write.ids = ids.finish();
        } else if let (Some(mut read), Some(sent)) = (read, self.sent.get()) {
            if received.copy.hasher.count() > self.route.rules.max_body as u64 {
                (read.unstorable, read.is_forceable) = (Some(Reason::TooLarge), false);
            }
            read.variant = hash((read.variant, &self.head.method, sent.hasher.finalize()));
            (read.ids, read.reply) = (ids.finish(), self.response(received));
            self.recorder.observed(&path_of(&self.head), read);
        }
    }

    /// Most responses have been seen before, and are then neither read nor held again.
    fn response(&self, received: &Received) -> Arc<ObservedResponse> {
        let (status, volatile) = (received.status, &self.route.rules.volatile);
        let identity = hash((status, received.copy.hasher.finalize(), &self.route.name));
        self.recorder.known_response(identity).unwrap_or_else(|| {
            let read = received.with_body(|body| ObservedResponse::new(status, body, volatile));
            let response =
                read.unwrap_or_else(|| ObservedResponse { status, digest: identity, ..Default::default() });
            Arc::new(ObservedResponse { identity, ..response })
        })
    }
}

struct Received {
    status: StatusCode,
    coding: Option<Coding>,
    copy: BodyCopy,
}

impl Received {
    /// Calls `read` with the decoded body, unless that was too large to hold.
    fn with_body<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let bytes = self.copy.bytes()?;
        Some(match self.coding {
            None => read(bytes),
            coding => read(
                &Content { status: self.status, coding, body: bytes.to_vec().into() }.decoded(LARGEST_HELD),
            ),
        })
    }
}
