//! Sends a request whose body is still arriving from the client, and tells whose fault a failure is.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http::{HeaderValue, Request, Response, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::connector::{Connection, cut_off};
use super::limiter::{Limiter, overloaded};
use super::slow_clients::{CountedAs, Transfer};
use crate::clock::Moment;
use crate::http::body::{Body, BodyError};
use crate::policy::outcome::{Failure, Reason};

/// How far the request's body has got.
#[derive(Clone)]
enum Stage {
    /// The origin was given a part of the body at this time, and has not asked for the next.
    Sending(Moment),
    /// The wait is for the client or for a place in `max_concurrency`, and so not the origin's.
    Paused,
    /// The origin was given the last of the body at this time.
    Sent(Moment),
    Failed(Failure),
}

/// The client's body, as the connection to the origin reads it.
struct Upload {
    body: Body,
    stage: Arc<Mutex<Stage>>,
    transfer: Weak<Mutex<Transfer>>,
    limiter: Arc<Limiter>,
}

/// Resolves at the response's head, with whether the whole request had been sent by then.
/// `timeout` counts from the last part of the body that the origin took.
pub(super) async fn send(
    connection: &mut Connection,
    (mut head, body): (Parts, Body),
    transfer: &Arc<Mutex<Transfer>>,
    limiter: &Arc<Limiter>,
    timeout: Duration,
) -> Result<(Response<Incoming>, bool), Failure> {
    // The framing is spelled out, because hyper would send a GET of unknown length with no body.
    match body.size_hint().exact() {
        Some(length) => head.headers.insert(header::CONTENT_LENGTH, length.into()),
        None => head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
    let stage = Arc::new(Mutex::new(Stage::Sending(Moment::now())));
    let upload =
        Upload { body, stage: stage.clone(), transfer: Arc::downgrade(transfer), limiter: limiter.clone() };
    let frames = stream::unfold(upload, async |mut upload| Some((upload.next_frame().await?, upload)));
    let request = Request::from_parts(head, Body::stream(StreamBody::new(frames)));

    let mut response = pin!(connection.requests.send_request(request));
    let mut time_left = timeout;
    loop {
        let result = tokio::time::timeout(time_left, &mut response).await;
        time_left = match (result, stage.lock().clone()) {
            (Ok(Ok(response)), stage) => return Ok((response, matches!(stage, Stage::Sent(_)))),
            (_, Stage::Failed(failure)) => return Err(failure),
            _ if matches!(transfer.lock().place, CountedAs::Evicted) => {
                return Err(overloaded(Duration::ZERO));
            }
            (Ok(Err(error)), _) => return Err(cut_off(&error)),
            (Err(_), Stage::Paused) => timeout,
            (Err(_), Stage::Sending(at) | Stage::Sent(at)) => {
                timeout.checked_sub(at.elapsed()).ok_or(Reason::Timeout)?
            }
        };
    }
}

impl Upload {
    async fn next_frame(&mut self) -> Option<Result<Frame<Bytes>, BodyError>> {
        *self.stage.lock() = Stage::Paused;
        let (stage, frame) = match self.read().await {
            Ok((frame, true)) => (Stage::Sent(Moment::now()), frame.map(Ok)),
            Ok((frame, false)) => (Stage::Sending(Moment::now()), frame.map(Ok)),
            Err(failure) => (Stage::Failed(failure), Some(Err(BodyError::CutOff(None)))),
        };
        *self.stage.lock() = stage;
        frame
    }

    /// The client's next frame, and whether the body ends with it.
    async fn read(&mut self) -> Result<(Option<Frame<Bytes>>, bool), Failure> {
        self.update_transfer(|transfer| transfer.upload_waits = true);
        let frame = self.body.frame().await;
        self.update_transfer(|transfer| transfer.upload_waits = false);
        let frame = frame.transpose().map_err(|error| match error {
            BodyError::Stalled => Reason::SlowRequest,
            BodyError::CutOff(_) => Reason::BadRequest,
        })?;
        let is_last = frame.as_ref().is_none_or(Frame::is_trailers) || self.body.is_end_stream();
        // The origin sets to work once it has the whole body. So the end of a slow upload waits for
        // a place, or uploads that end together would overrun `max_concurrency`.
        let if_slow = |transfer: &mut Transfer| {
            matches!(transfer.place, CountedAs::Slow { .. }).then_some(transfer.client)
        };
        if is_last && let Some(client) = self.update_transfer(if_slow).flatten() {
            let permit = self.limiter.reserve(client).await?;
            self.update_transfer(|transfer| transfer.place = CountedAs::Active { _permit: permit });
        }
        Ok((frame, is_last))
    }

    /// Does nothing if the origin has already sent its whole response.
    fn update_transfer<T>(&self, update: impl FnOnce(&mut Transfer) -> T) -> Option<T> {
        self.transfer.upgrade().map(|transfer| update(&mut transfer.lock()))
    }
}
