//! One log line for each request. It has no query and no headers, since those may hold secrets.

use std::net::IpAddr;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Uri};

use crate::clock::milliseconds;
use crate::policy::outcome::Outcome;
use crate::telemetry::trace::Span;

/// What is logged of a request, kept until it has been answered.
#[derive(Clone)]
pub(crate) struct LogLine {
    id: HeaderValue,
    client: IpAddr,
    method: Method,
    uri: Uri,
}

impl LogLine {
    pub(crate) fn new(id: HeaderValue, client: IpAddr, head: &Parts) -> Self {
        Self { id, client, method: head.method.clone(), uri: head.uri.clone() }
    }

    /// `took` is the time to the response's head.
    pub(crate) fn write(
        &self,
        route: &str,
        status: StatusCode,
        outcome: Outcome,
        took: Duration,
        span: &Span,
    ) {
        let (outcome, reason) = outcome.labels();
        tracing::info!(
            id = self.id.to_str().unwrap_or_default(),
            client = %self.client,
            method = self.method.as_str(),
            path = self.uri.path(),
            status = status.as_u16(),
            outcome,
            reason,
            route,
            ms = milliseconds(took),
            trace_id = span.trace_id(),
            "request"
        );
    }
}
