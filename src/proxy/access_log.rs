//! One log line for each request. It has no query and no headers, which may hold secrets.

use std::net::IpAddr;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderValue, Method, Uri};

use super::forwarding::request_id;
use crate::cache::Answer;
use crate::policy::outcome::Outcome;

pub(super) struct Line {
    id: HeaderValue,
    client: IpAddr,
    method: Method,
    uri: Uri,
}

impl Line {
    pub(super) fn begin(head: &mut Parts, client: IpAddr) -> Box<Self> {
        let id = request_id(&mut head.headers).clone();
        Box::new(Self { id, client, method: head.method.clone(), uri: head.uri.clone() })
    }

    /// `took` is the time to the answer's head.
    pub(super) fn write(&self, route: &str, answer: &Answer, took: Duration) {
        let reason = match answer.outcome {
            Outcome::Uncached(reason) => Some(reason.name()),
            _ => None,
        };
        tracing::info!(
            id = self.id.to_str().unwrap_or_default(),
            client = %self.client,
            method = self.method.as_str(),
            path = self.uri.path(),
            status = answer.response.status().as_u16(),
            outcome = Outcome::NAMES[answer.outcome.index()],
            reason,
            route,
            ms = (took.as_secs_f64() * 1e6).round() / 1e3,
            "request"
        );
    }
}
