//! One request over one connection, up to the answer's head, and whose fault it is if that fails.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use http::request::Parts;
use http::{Request, Response, header};
use http_body::Body as _;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::pool::Sender;
use crate::body::{Body, Observed, Progress};
use crate::clock::Moment;
use crate::policy::outcome::{Failure, Reason};

pub(super) struct Reply {
    pub(super) response: Response<Incoming>,
    /// `None` if the origin answered in the middle of an upload, which leaves the connection busy.
    pub(super) sender: Option<Sender>,
}

pub(super) async fn exchange(
    mut sender: Sender,
    head: Parts,
    body: Body,
    timeout: Duration,
) -> Result<Reply, Failure> {
    if let Body::Stream(_) = body {
        return Box::pin(upload(sender, head, body, timeout)).await;
    }
    sender.timer.as_mut().reset(Instant::now() + timeout);
    let answer = pin!(sender.requests.send_request(Request::from_parts(head, body)));
    let response = match select(answer, &mut sender.timer).await {
        Either::Left((answer, _)) => answer.map_err(|error| Failure::caused(Reason::CutOff, error))?,
        Either::Right(_) => return Err(Reason::Timeout.into()),
    };
    Ok(Reply { response, sender: Some(sender) })
}

/// The origin's time counts from the last chunk that it took, and not while we wait for the client.
async fn upload(
    mut sender: Sender,
    mut head: Parts,
    body: Body,
    timeout: Duration,
) -> Result<Reply, Failure> {
    if body.size_hint().exact().is_none() {
        // Without this, hyper sends a GET as if it had no body.
        head.headers.insert(header::TRANSFER_ENCODING, http::HeaderValue::from_static("chunked"));
    }
    let latest = Arc::new(Mutex::new((Progress::Moved, Moment::now())));
    let seen = latest.clone();
    let body =
        Body::stream(Observed { body, observer: move |progress| *seen.lock() = (progress, Moment::now()) });
    let mut answer = pin!(sender.requests.send_request(Request::from_parts(head, body)));
    let mut left = timeout;
    loop {
        let result = tokio::time::timeout(left, &mut answer).await;
        let (progress, at) = *latest.lock();
        left = match (result, progress) {
            (Ok(Ok(response)), _) => {
                return Ok(Reply { response, sender: (progress == Progress::Ended).then_some(sender) });
            }
            (Ok(Err(_)), Progress::Stalled) => return Err(Reason::SlowRequest.into()),
            (Ok(Err(_)), Progress::CutOff) => return Err(Reason::BadRequest.into()),
            (Ok(Err(error)), _) => return Err(Failure::caused(Reason::CutOff, error)),
            (Err(_), Progress::Waiting) => timeout,
            (Err(_), _) => timeout.checked_sub(at.elapsed()).ok_or(Reason::Timeout)?,
        };
    }
}
