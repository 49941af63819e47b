//! OpenTelemetry spans: one for each request, with children for its fill, Redis and the origin.
//!
//! A request's span is made current while its future is polled, and goes along to the tasks that it
//! spawns, so that code far from the request can add a child. Until `otlp` has installed a tracer,
//! every span is empty and costs a branch.

#[cfg(not(feature = "opentelemetry"))]
mod no_span;
#[cfg(feature = "opentelemetry")]
mod span;

#[cfg(not(feature = "opentelemetry"))]
pub(crate) use self::no_span::{Span, SpanLink};
#[cfg(feature = "opentelemetry")]
pub(crate) use self::span::{Span, SpanLink, install};
