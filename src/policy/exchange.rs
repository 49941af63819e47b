//! A request to the origin and the head of its response: the input to every decision about storing.

use std::time::{Duration, SystemTime};

use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::outcome::{Failure, Reason};
use super::rules::Rules;
use crate::clock::Moment;
use crate::http::fields::{date, delta_seconds, list, retry_after};

pub(crate) struct Exchange<'a> {
    pub(crate) request: &'a Parts,
    pub(crate) status: StatusCode,
    pub(crate) response: &'a HeaderMap,
    pub(crate) arrival: Arrival,
}

/// The clocks when a response arrived, and a random number, so that decisions need read neither.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) now: Moment,
    pub(crate) wall: SystemTime,
    /// From sending the request to receiving the response's head.
    pub(crate) delay: Duration,
    /// From 0 to 1, for `jitter`.
    pub(crate) random: f64,
}

impl Rules {
    /// Why an answer with this status counts as a failed fetch, if it does.
    pub(crate) fn failure_by_status(&self, status: StatusCode) -> Option<Reason> {
        match status.as_u16() {
            _ if self.error_if.status.contains(&status) => Some(Reason::ErrorIf),
            408 | 429 | 500.. => Some(Reason::OriginError),
            _ => None,
        }
    }
}

impl Exchange<'_> {
    /// The failure that the response's status amounts to, if it does.
    pub(crate) fn failure(&self, rules: &Rules) -> Option<Failure> {
        let reason = rules.failure_by_status(self.status)?;
        Some(Failure::answered(reason, self.status, retry_after(self.response, self.arrival.wall)))
    }

    /// The response's `Date`, or its arrival if that is missing or invalid.
    pub(super) fn date(&self) -> SystemTime {
        self.response.get(header::DATE).and_then(date).unwrap_or(self.arrival.wall)
    }

    /// The response's `Age`. By RFC 9111 §5.1 the first member counts, and an invalid one is ignored.
    pub(super) fn age(&self) -> Duration {
        list(self.response, header::AGE).next().and_then(delta_seconds).unwrap_or_default()
    }
}
