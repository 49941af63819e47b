//! Holds an uncached response back from its client, for long enough to read its JSON.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use tokio::time::timeout;

use super::backend::Backend;
use super::budget::Budget;
use super::buffer::{BodyBuffer, Stop, broken_response};
use super::context::Context;
use crate::http::body::Body;
use crate::http::coding::Coding;
use crate::http::fields::{is_multipart, media_type};
use crate::http::json::Json;
use crate::policy::outcome::Failure;
use crate::tasks::offload_for;

/// How much of a response is held back, for how long, and on whose account.
pub(super) struct BodyLimits<'a> {
    max_body: usize,
    timeout: Duration,
    pub(super) budget: &'a Budget,
    pub(super) client: IpAddr,
}

impl<'a> BodyLimits<'a> {
    pub(super) fn of(budget: &'a Budget, backend: &Backend, context: &Context) -> Self {
        Self {
            max_body: backend.route.rules.max_body,
            timeout: backend.origin.timeout(),
            budget,
            client: context.client,
        }
    }

    /// Gives `read` the body's JSON, or `None` if it is not JSON. Returns what that makes of it, unless the
    /// body is a stream or is past the limits, and the response as the client is to get it.
    pub(super) async fn read_json<T: Send + 'static>(
        &self,
        response: Response<Body>,
        read: impl FnOnce(Option<Json>) -> T + Send + 'static,
    ) -> (Option<T>, Result<Response<Body>, Failure>) {
        let (head, body) = response.into_parts();
        let (whole, body) = self.buffer(&head.headers, body).await;
        let (coding, limit) = (Coding::of(&head.headers), self.max_body);
        let response = body.map(|body| Response::from_parts(head, body));
        let Some(bytes) = whole else { return (None, response) };
        let length = if coding.is_some() { limit } else { bytes.len() };
        let decode_and_read = move || {
            let plain = match coding {
                Some(coding) => coding.decompress(&bytes, limit).ok().map(Bytes::from),
                None => Some(bytes),
            };
            read(plain.as_deref().and_then(|plain| Json::parse(plain).ok()))
        };
        (offload_for(self.client, length, decode_and_read).await, response)
    }

    /// Returns the bytes if they all came within the limits, and either way the body from its start.
    async fn buffer(&self, headers: &HeaderMap, body: Body) -> (Option<Bytes>, Result<Body, Failure>) {
        if media_type(headers).eq_ignore_ascii_case(b"text/event-stream") || is_multipart(headers) {
            return (None, Ok(body));
        }
        let mut buffer = BodyBuffer::new(body, self.max_body, self.budget);
        match timeout(self.timeout, buffer.run()).await.map(|()| buffer.outcome()) {
            Ok(Ok(())) => {
                let bytes = buffer.finish();
                (Some(bytes.clone()), Ok(Body::Whole(bytes)))
            }
            Ok(Err(Stop::Broken(error))) => (None, Err(broken_response(error))),
            Ok(Err(Stop::TooLarge | Stop::BuffersFull)) | Err(_) => {
                (None, Ok(buffer.hand_over().unwrap_or(Body::empty())))
            }
        }
    }
}
