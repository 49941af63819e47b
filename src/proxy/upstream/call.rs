//! One request's way to the head of a response, through as many connections as it may safely try.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::balancer::{Balancer, Checkout};
use super::connector::{Connection, cut_off};
use super::health::HealthSignal;
use super::limiter::Limiter;
use super::replica::Replica;
use super::settings::UpstreamSettings;
use super::slow_clients::Transfer;
use super::upload;
use crate::clock::Moment;
use crate::http::body::Body;
use crate::policy::outcome::{Failure, Reason};

pub(super) struct Call<'a> {
    pub(super) settings: &'a UpstreamSettings,
    pub(super) balancer: &'a Balancer,
    pub(super) limiter: &'a Arc<Limiter>,
    pub(super) transfer: &'a Arc<Mutex<Transfer>>,
    /// Only a write has this. Any other call is dropped when its client leaves, or is for other clients too.
    pub(super) client_gone: Option<CancellationToken>,
}

/// A response whose body has yet to be read.
pub(super) struct ResponseHead {
    pub(super) response: Response<Incoming>,
    pub(super) replica: Arc<Replica>,
    pub(super) connection: Connection,
    /// False if the origin answered in the middle of an upload, which leaves the connection busy.
    pub(super) is_reusable: bool,
    pub(super) was_resent: bool,
    pub(super) was_told_https: bool,
}

impl Call<'_> {
    pub(super) async fn run(&self, request: Request<Body>) -> Result<ResponseHead, Failure> {
        let (mut head, mut body) = request.into_parts();
        let (is_write, was_told_https) = (!head.method.is_safe(), self.settings.tells_https(&head.headers));
        let (mut tried, mut was_resent) = (Vec::new(), false);
        let mut checkout = self.balancer.checkout(&tried, Moment::now()).await.map_err(unreachable)?;
        if self.client_gone.as_ref().is_some_and(CancellationToken::is_cancelled) {
            checkout.attempt.signal = HealthSignal::Inconclusive;
            return Err(Reason::ClientGone.into());
        }
        loop {
            let Checkout { attempt, mut connection, is_reused } = checkout;
            let (replica, spare) = (attempt.replica.clone(), copy_for_retry(&head, &body));
            self.transfer.lock().attempt = Some(attempt);
            let result = self.exchange(&replica, &mut connection, head, body).await;
            self.transfer.lock().judge(signal(result.as_ref().map(|(response, _)| response.status())));
            let failure = match result {
                Ok((response, is_reusable)) => {
                    return Ok(ResponseHead {
                        response,
                        replica,
                        connection,
                        is_reusable,
                        was_resent,
                        was_told_https,
                    });
                }
                Err(failure) => failure,
            };
            let attempt = self.transfer.lock().attempt.take();
            let (Reason::CutOff, Some(attempt), Some(spare)) = (failure.reason, attempt, spare) else {
                return Err(failure);
            };
            ((head, body), was_resent) = (spare, is_write);
            let next = if is_reused {
                // The origin probably closed the idle connection just as it was taken up.
                self.balancer.connect(attempt, &tried).await
            } else {
                tried.push(attempt.replica.address.clone());
                self.balancer.checkout(&tried, Moment::now()).await
            };
            // The first failure is the one to report: `Unreachable` would claim that a write had
            // no effect, and this one may have arrived.
            checkout = next.map_err(|_| failure)?;
        }
    }

    /// Resolves at the response's head, with whether the whole request had been sent by then.
    async fn exchange(
        &self,
        replica: &Replica,
        connection: &mut Connection,
        mut head: Parts,
        body: Body,
    ) -> Result<(Response<Incoming>, bool), Failure> {
        let timeout = self.settings.timeout;
        let rewritten = self.settings.rewrite_request(&mut head, &replica.connector.url);
        rewritten.map_err(|error| Failure::caused(Reason::BadRequest, error))?;
        if let Body::Stream(_) = body {
            self.limiter.slow_clients.watch(self.transfer, connection.task.clone());
            return Box::pin(upload::send(connection, (head, body), self.transfer, self.limiter, timeout))
                .await;
        }
        connection.timer.as_mut().reset(Instant::now() + timeout);
        let response = pin!(connection.requests.send_request(Request::from_parts(head, body)));
        match select(response, &mut connection.timer).await {
            Either::Left((Ok(response), _)) => Ok((response, true)),
            Either::Left((Err(error), _)) => Err(cut_off(&error)),
            Either::Right(_) => Err(Reason::Timeout.into()),
        }
    }
}

/// A copy of the request, if it is safe to send twice. A body is whole only if the cache buffered
/// it, which it does only for reads, so a POST with a whole body is a query.
fn copy_for_retry(head: &Parts, body: &Body) -> Option<(Parts, Body)> {
    let Body::Whole(bytes) = body else { return None };
    (head.method.is_idempotent() || !bytes.is_empty()).then(|| (head.clone(), Body::Whole(bytes.clone())))
}

fn signal(result: Result<StatusCode, &Failure>) -> HealthSignal {
    match result {
        Ok(status) => status.into(),
        Err(failure) if matches!(failure.reason, Reason::Timeout | Reason::CutOff) => {
            HealthSignal::Unanswered
        }
        Err(_) => HealthSignal::Inconclusive,
    }
}

fn unreachable(error: io::Error) -> Failure {
    let timed_out = error.kind() == io::ErrorKind::TimedOut;
    let status = if timed_out { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    Failure { status, ..Failure::caused(Reason::Unreachable, error) }
}
