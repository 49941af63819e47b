//! Stands in for `span` in a build without the `opentelemetry` feature. Nothing is recorded.

#![expect(clippy::unused_self, reason = "the methods mirror those of the real span")]

use std::net::IpAddr;

use http::request::Parts;
use http::{Request, StatusCode};

#[derive(Clone, Default)]
pub(crate) struct Span(());

#[derive(Clone, Default, PartialEq)]
pub(crate) struct SpanLink(());

impl Span {
    pub(crate) fn of_request<'a>(_: &Parts, _: impl FnOnce() -> &'a str, _: IpAddr) -> Self {
        Self(())
    }

    pub(crate) fn current() -> Self {
        Self(())
    }

    pub(crate) fn of_fill() -> Self {
        Self(())
    }

    pub(crate) fn of_origin_call<B>(_: &mut Request<B>) -> Self {
        Self(())
    }

    pub(crate) fn set_server(&self, _: &str, _: u16, _: impl FnOnce() -> String, _: &str) {}

    pub(crate) fn of_redis_call(_: &'static str) -> Self {
        Self(())
    }

    pub(crate) fn scope<F: Future>(self, work: F) -> F {
        work
    }

    pub(crate) fn set_status(&self, _: StatusCode) {}

    pub(crate) fn fail(&self, _: &str) {}

    pub(crate) fn end_request(&self, _: StatusCode, _: &'static str, _: Option<&'static str>) {}

    pub(crate) fn is_on(&self) -> bool {
        false
    }

    pub(crate) fn trace_id(&self) -> Option<String> {
        None
    }

    pub(crate) fn link(&self) -> SpanLink {
        SpanLink(())
    }

    pub(crate) fn add_link(&self, _: &SpanLink) {}
}
