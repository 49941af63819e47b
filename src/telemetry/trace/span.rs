//! The spans that are recorded, named and described as OpenTelemetry's semantic conventions say.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use futures_util::future::Either;
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode, Version};
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanBuilder, SpanContext, SpanKind, SpanRef, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

use crate::http::fields::X_FORWARDED_PROTO;

const TRACEPARENT: &str = "traceparent";
const OTHER_METHOD: &str = "_OTHER";
/// A path or a method is cut to this many bytes, so that clients cannot decide what the queue of spans weighs.
const LONGEST_TEXT: usize = 1024;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Turns tracing on for the rest of the process.
pub(crate) fn install(tracer: SdkTracer) {
    TRACER.get_or_init(|| tracer);
}

/// A span, or nothing if tracing is off. It ends when its last clone is dropped, if not before.
#[derive(Clone, Default)]
pub(crate) struct Span(Option<Arc<Context>>);

/// Names a span without keeping it open.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SpanLink(Option<Arc<SpanContext>>);

impl Span {
    /// The span of a client's request, under its `traceparent`. `route` is called only if traces are on.
    #[inline]
    pub(crate) fn of_request<'a>(head: &Parts, route: impl FnOnce() -> &'a str, client: IpAddr) -> Self {
        TRACER.get().map_or(Self(None), |tracer| Self::start_request(tracer, head, route(), client))
    }

    /// The query and the headers are left out, since they may hold secrets.
    #[inline(never)]
    fn start_request(tracer: &SdkTracer, head: &Parts, route: &str, client: IpAddr) -> Self {
        // `tracestate` is not read. It reaches the origin as it came, and spans need not carry its bulk.
        let traceparent = head.headers.get(TRACEPARENT).and_then(|value| value.to_str().ok());
        let carrier: HashMap<_, _> =
            traceparent.map(|value| (TRACEPARENT.into(), value.into())).into_iter().collect();
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let (method, name) = (method_name(&head.method), span_name(&head.method));
        let is_https = head.headers.get(X_FORWARDED_PROTO).is_some_and(|scheme| scheme == "https");
        let span = Self::start(tracer, &parent, name, SpanKind::Server);
        span.record(|span| {
            span.update_name(format!("{name} {route}"));
            span.set_attributes([
                KeyValue::new("http.request.method", method),
                KeyValue::new("http.route", route.to_owned()),
                KeyValue::new("url.path", shortened(head.uri.path()).to_owned()),
                KeyValue::new("url.scheme", if is_https { "https" } else { "http" }),
                KeyValue::new("client.address", client.to_string()),
                KeyValue::new("network.protocol.version", version_name(head.version)),
            ]);
            span.set_attributes(original_method(&head.method));
        });
        span
    }

    /// The span of the request or fill that is being polled.
    pub(crate) fn current() -> Self {
        Self(TRACER.get().map(|_| Context::current()).filter(Context::has_active_span).map(Arc::new))
    }

    pub(crate) fn of_fill() -> Self {
        Self::child("fill", SpanKind::Internal)
    }

    /// The span of a call to the origin, which becomes the request's `traceparent`.
    pub(crate) fn of_origin_call<B>(request: &mut Request<B>) -> Self {
        let Self(Some(_)) = Self::current() else { return Self(None) };
        let method = method_name(request.method());
        let span = Self::child(span_name(request.method()), SpanKind::Client);
        span.record(|span| {
            span.set_attributes(original_method(request.method()));
            span.set_attributes([
                KeyValue::new("http.request.method", method),
                KeyValue::new("peer.service", "origin"),
            ]);
        });
        let mut carrier = HashMap::new();
        if let Some(context) = &span.0 {
            TraceContextPropagator::new().inject_context(context, &mut carrier);
        }
        if let Some(Ok(traceparent)) = carrier.remove(TRACEPARENT).map(HeaderValue::try_from) {
            request.headers_mut().insert(TRACEPARENT, traceparent);
        }
        span
    }

    /// Says where a call to the origin went. `base` is a URL, to which the request's `path` was added.
    pub(crate) fn set_server(&self, host: &str, port: u16, base: impl FnOnce() -> String, path: &str) {
        self.record(|span| {
            span.set_attributes([
                KeyValue::new("server.address", host.to_owned()),
                KeyValue::new("server.port", i64::from(port)),
                KeyValue::new("url.full", base() + shortened(path)),
            ]);
        });
    }

    /// Keys and arguments are left out, since they may hold a session's token.
    pub(crate) fn of_redis_call(command: &'static str) -> Self {
        let span = Self::child(command, SpanKind::Client);
        span.record(|span| {
            span.set_attributes([
                KeyValue::new("db.system.name", "redis"),
                KeyValue::new("db.operation.name", command),
            ]);
        });
        span
    }

    /// Work that no request caused, such as warming, has no current span and so gets no child.
    fn child(name: &'static str, kind: SpanKind) -> Self {
        match (TRACER.get(), Self::current().0) {
            (Some(tracer), Some(parent)) => Self::start(tracer, &parent, name, kind),
            _ => Self(None),
        }
    }

    fn start(tracer: &SdkTracer, parent: &Context, name: &'static str, kind: SpanKind) -> Self {
        let span = SpanBuilder::from_name(name).with_kind(kind).start_with_context(tracer, parent);
        Self(Some(Arc::new(Context::new().with_span(span))))
    }

    /// Runs `describe` only if the span was sampled.
    #[inline]
    fn record(&self, describe: impl FnOnce(SpanRef<'_>)) {
        if let Some(span) = self.0.as_ref().map(|context| context.span()).filter(SpanRef::is_recording) {
            describe(span);
        }
    }

    /// Makes this span the current one whenever `work` is polled.
    pub(crate) fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        match self.0 {
            None => Either::Left(work),
            Some(context) => Either::Right(work.with_context(Context::clone(&context))),
        }
    }

    pub(crate) fn set_status(&self, status: StatusCode) {
        self.record(|span| {
            span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
        });
        if status.is_server_error() {
            self.fail(status.as_str());
        }
    }

    /// `kind` is one of a few fixed words, and never an error's message.
    pub(crate) fn fail(&self, kind: &str) {
        self.record(|span| {
            span.set_attribute(KeyValue::new("error.type", kind.to_owned()));
            span.set_status(Status::error(""));
        });
    }

    /// Ends a request's span, which a fill that goes on in the background would otherwise keep open.
    pub(crate) fn end_request(
        &self,
        status: StatusCode,
        outcome: &'static str,
        reason: Option<&'static str>,
    ) {
        self.set_status(status);
        self.record(|span| {
            span.set_attribute(KeyValue::new("herdless.outcome", outcome));
            span.set_attributes(reason.map(|reason| KeyValue::new("herdless.reason", reason)));
            span.end();
        });
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn trace_id(&self) -> Option<String> {
        self.0.as_ref().map(|context| context.span().span_context().trace_id().to_string())
    }

    pub(crate) fn link(&self) -> SpanLink {
        SpanLink(self.0.as_ref().map(|context| Arc::new(context.span().span_context().clone())))
    }

    pub(crate) fn add_link(&self, other: &SpanLink) {
        if let Some(other) = &other.0 {
            self.record(|span| span.add_link(SpanContext::clone(other), Vec::new()));
        }
    }
}

/// A client can make up any method, and a span's name has to be one of a few.
fn method_name(method: &Method) -> &'static str {
    const KNOWN: [&str; 10] =
        ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "CONNECT", "TRACE"];
    KNOWN.into_iter().find(|known| method == known).unwrap_or(OTHER_METHOD)
}

fn span_name(method: &Method) -> &'static str {
    Some(method_name(method)).filter(|&name| name != OTHER_METHOD).unwrap_or("HTTP")
}

fn original_method(method: &Method) -> Option<KeyValue> {
    (method_name(method) == OTHER_METHOD)
        .then(|| KeyValue::new("http.request.method_original", shortened(method.as_str()).to_owned()))
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}

fn version_name(version: Version) -> &'static str {
    match version {
        Version::HTTP_2 => "2",
        Version::HTTP_10 => "1.0",
        _ => "1.1",
    }
}
