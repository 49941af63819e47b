//! An upstream as an [`Origin`]: its replicas, with failover, behind a limiter and their breakers.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode, Uri};
use http_body::Body as _;
use parking_lot::Mutex;
use serde::Serialize;

use super::breaker::{Breaker, Call, Kind, PAUSE, Prospect};
use super::exchange::{Reply, exchange};
use super::limiter::Limiter;
use super::pool::Pool;
use super::settings::UpstreamSettings;
use crate::body::{Body, IdleTimeout, Observed, Progress};
use crate::clock::Moment;
use crate::fleet::Limits;
use crate::metrics::BETWEEN_WARNINGS;
use crate::origin::{Origin, OriginResponse, Permit, Turn};
use crate::policy::fields::{is_event_stream, strip_hop_by_hop};
use crate::policy::outcome::{Class, Failure, Reason};
use crate::policy::path::canonical;

pub(crate) struct Upstream {
    pub(crate) settings: UpstreamSettings,
    replicas: Vec<Arc<Replica>>,
    rotation: AtomicUsize,
    limiter: Limiter,
    urls: RandomState,
}

struct Replica {
    pool: Pool,
    breaker: Mutex<Breaker>,
    logged: Mutex<Logged>,
}

/// What the log last said of a breaker, and when it last said that it opened.
#[derive(Default)]
struct Logged {
    open: bool,
    at: Option<Moment>,
}

/// A request on its way, through as many connections as it takes.
struct RetryState {
    unsent: Option<(Parts, Body)>,
    writes: bool,
    /// How a write that may have reached the origin went unanswered. No later failure hides that.
    lost: Option<Failure>,
}

#[derive(Serialize)]
pub(crate) struct UpstreamState {
    pub(crate) name: String,
    pub(crate) in_flight: usize,
    pub(crate) queued: usize,
    max_concurrency: usize,
    pub(crate) replicas: Vec<ReplicaState>,
}

#[derive(Serialize)]
pub(crate) struct ReplicaState {
    pub(crate) url: String,
    pub(crate) breaker: &'static str,
}

impl Upstream {
    pub(crate) fn new(settings: UpstreamSettings, limits: Limits) -> Result<Self, rustls::Error> {
        let pools = settings.urls.iter().map(|url| Pool::new(url.clone(), &settings.ca));
        let replicas = pools.map(|pool| {
            Ok(Arc::new(Replica { pool: pool?, breaker: Mutex::default(), logged: Mutex::default() }))
        });
        Ok(Self {
            replicas: replicas.collect::<Result<_, rustls::Error>>()?,
            rotation: AtomicUsize::new(0),
            limiter: Limiter::new(&settings, limits),
            urls: RandomState::new(),
            settings,
        })
    }

    pub(crate) fn state(&self) -> UpstreamState {
        let replica = |replica: &Arc<Replica>| ReplicaState {
            url: replica.pool.url.to_string(),
            breaker: if replica.breaker.lock().is_open() { "open" } else { "closed" },
        };
        UpstreamState {
            name: self.settings.name.clone(),
            in_flight: self.limiter.in_flight(),
            queued: self.limiter.queued(),
            max_concurrency: self.settings.max_concurrency,
            replicas: self.replicas.iter().map(replica).collect(),
        }
    }

    /// The healthiest replica that has not been `tried`, by turns among equals.
    fn best(&self, rotation: usize, tried: &[usize], kind: Kind, now: Moment) -> Option<usize> {
        let count = self.replicas.len();
        let untried =
            (0..count).map(|step| (rotation % count + step) % count).filter(|index| !tried.contains(index));
        let prospects = untried.map(|index| (index, self.replicas[index].breaker.lock().prospect(kind, now)));
        prospects
            .filter(|(_, prospect)| *prospect != Prospect::Shut)
            .min_by_key(|(_, prospect)| *prospect)
            .map(|(i, _)| i)
    }

    async fn call(&self, request: Request<Body>, turn: Turn) -> Result<OriginResponse, Failure> {
        let mut failure = Failure::retry_after(Reason::BreakerOpen, PAUSE);
        let kind = Kind::of(request.uri().path());
        // Before the queue, which is slow to move when the origin has stopped answering.
        let is_shut = |replica: &Arc<Replica>| {
            let breaker = replica.breaker.lock();
            breaker.is_open() && breaker.prospect(kind, Moment::now()) == Prospect::Shut
        };
        if self.replicas.iter().all(is_shut) {
            return Err(failure);
        }
        let permit = self.limiter.admit(turn).await?;
        let (rotation, mut tried) = (self.rotation.fetch_add(1, Ordering::Relaxed), Vec::new());
        let (head, body) = request.into_parts();
        let mut retry = RetryState { writes: !head.method.is_safe(), unsent: Some((head, body)), lost: None };
        loop {
            let now = Moment::now();
            let (Some(index), Some((head, _))) = (self.best(rotation, &tried, kind, now), &retry.unsent)
            else {
                return Err(retry.lost.unwrap_or(failure));
            };
            let (replica, uri) = (&self.replicas[index], head.uri.clone());
            if replica.breaker.lock().admit(kind, now) {
                let answer = self.try_replica(replica, &mut retry, now).await;
                self.record(index, answer.as_ref().map(|reply| reply.response.status()), &uri, kind, now);
                match answer {
                    Ok(reply) => {
                        let response = self.adopt(reply, replica, permit, now);
                        return Ok(OriginResponse { response, was_resent: retry.lost.is_some() });
                    }
                    Err(failed) => failure = failed,
                }
            }
            tried.push(index);
        }
    }

    /// Leaves the request in the retry if it is safe to send again.
    async fn try_replica(
        &self,
        replica: &Replica,
        RetryState { unsent, writes, lost }: &mut RetryState,
        now: Moment,
    ) -> Result<Reply, Failure> {
        let mut reused = replica.pool.reuse(now).await;
        loop {
            let is_fresh = reused.is_none();
            let sender = match reused.take() {
                Some(sender) => sender,
                None => Box::pin(replica.pool.connect(self.settings.timeout)).await.map_err(unreachable)?,
            };
            let (mut head, body) = unsent.take().ok_or(Reason::CutOff)?;
            // A whole body is one that we buffered, which is only done for reads.
            if let Body::Whole(bytes) = &body
                && (head.method.is_idempotent() || !bytes.is_empty())
            {
                *unsent = Some((head.clone(), Body::Whole(bytes.clone())));
            }
            self.settings
                .aim(&mut head, &replica.pool.url)
                .map_err(|error| Failure::caused(Reason::BadRequest, error))?;
            let failure = match exchange(sender, head, body, self.settings.timeout).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            unsent.take_if(|_| failure.reason != Reason::CutOff);
            *lost = writes.then(|| failure.clone());
            // Otherwise the origin closed an idle connection just as we took it up.
            if is_fresh || unsent.is_none() {
                return Err(failure);
            }
        }
    }

    fn record(
        &self,
        index: usize,
        result: Result<StatusCode, &Failure>,
        uri: &Uri,
        kind: Kind,
        began: Moment,
    ) {
        let call = match result {
            Ok(status) if !matches!(status.as_u16(), 502..=504) => Call::Succeeded,
            Err(failure) if failure.reason.class() == Class::Refused => return,
            Err(failure) if failure.reason == Reason::Unreachable => Call::NotConnected,
            // If another replica can do it, the URL is not to blame.
            _ if self.works_elsewhere(index, kind, began) => Call::Failed(None),
            // An origin that answers is alive, and gets the benefit of the doubt about queries.
            _ => Call::Failed(Some(
                self.urls.hash_one((canonical(uri.path()), uri.query().filter(|_| result.is_err()))),
            )),
        };
        let Replica { pool, breaker, logged } = &*self.replicas[index];
        let mut breaker = breaker.lock();
        let was_open = breaker.is_open();
        breaker.record(call, kind, if call == Call::Succeeded { began } else { Moment::now() });
        if breaker.is_open() == was_open {
            return;
        }
        let mut logged = logged.lock();
        if breaker.is_open() && logged.at.is_none_or(|at| at.elapsed() > BETWEEN_WARNINGS) {
            *logged = Logged { open: true, at: Some(Moment::now()) };
            let why = result.map_or_else(ToString::to_string, |status| status.to_string());
            tracing::warn!(origin = %pool.url, "breaker opened: {why}");
        } else if !breaker.is_open() && std::mem::take(&mut logged.open) {
            tracing::info!(origin = %pool.url, "breaker closed");
        }
    }

    fn works_elsewhere(&self, index: usize, kind: Kind, now: Moment) -> bool {
        self.replicas.iter().enumerate().filter(|(other, _)| *other != index).any(|(_, replica)| {
            let breaker = replica.breaker.lock();
            !breaker.is_open() && breaker.works_for(kind, now)
        })
    }

    /// The permit travels in the body, and the connection goes back to the pool when that ends.
    fn adopt(
        &self,
        Reply { response, sender }: Reply,
        replica: &Arc<Replica>,
        permit: Permit,
        now: Moment,
    ) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        head.version = http::Version::HTTP_11;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            return Response::from_parts(head, Body::empty());
        }
        strip_hop_by_hop(&mut head.headers, |_| false);
        self.settings.relocate(&mut head.headers, &replica.pool.url);
        if is_event_stream(&head.headers) {
            return Response::from_parts(head, Body::with_idle_timeout(body, Duration::MAX));
        }
        let mut held = Some((replica.clone(), sender, permit));
        let mut observer = move |progress| {
            if let Some((replica, Some(sender), _permit)) = held.take_if(|_| progress == Progress::Ended) {
                replica.pool.put_back(sender, now);
            }
        };
        if body.is_end_stream() {
            observer(Progress::Ended);
            return Response::from_parts(head, Body::empty());
        }
        Response::from_parts(
            head,
            Body::stream(Observed { body: IdleTimeout::new(body, self.settings.timeout), observer }),
        )
    }
}

impl Origin for Upstream {
    fn send(&self, request: Request<Body>, turn: Turn) -> BoxFuture<'_, Result<OriginResponse, Failure>> {
        Box::pin(self.call(request, turn))
    }

    fn try_reserve(&self) -> Option<Permit> {
        self.limiter.try_reserve()
    }

    fn reserve(&self) -> BoxFuture<'_, Result<Permit, Failure>> {
        Box::pin(self.limiter.reserve())
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    fn queue_timeout(&self) -> Duration {
        self.settings.queue_timeout
    }
}

fn unreachable(error: std::io::Error) -> Failure {
    let timed_out = error.kind() == std::io::ErrorKind::TimedOut;
    let status = if timed_out { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    Failure { status, ..Failure::caused(Reason::Unreachable, error) }
}
