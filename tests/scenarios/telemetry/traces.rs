//! OpenTelemetry traces, as a collector that decodes OTLP receives them.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use parking_lot::Mutex;
use prost::Message;

use crate::harness::{Certificate, Instance, Origin, Reply, Rig, Setup, until, until_some};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

struct Collector {
    server: Origin,
    batches: Arc<Mutex<Vec<ResourceSpans>>>,
}

impl Collector {
    fn on(server: Origin) -> Self {
        let batches = Arc::<Mutex<Vec<_>>>::default();
        let received = batches.clone();
        server.on("/v1/traces", move |seen| {
            assert_eq!(seen.header("content-type"), Some("application/x-protobuf"));
            received.lock().extend(ExportTraceServiceRequest::decode(&seen.body[..]).unwrap().resource_spans);
            Reply::ok("")
        });
        Self { server, batches }
    }

    /// A rig with no instance yet, and the settings of one that reports here.
    async fn start() -> (Self, Rig, Setup) {
        let (collector, rig) = (Self::on(Origin::start().await), Rig::fleet(0, "").await);
        let setup = rig.setup().env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.server.url());
        (collector, rig, setup)
    }

    fn spans(&self) -> Vec<Span> {
        let batches = self.batches.lock();
        batches.iter().flat_map(|batch| &batch.scope_spans).flat_map(|scope| scope.spans.clone()).collect()
    }

    /// Every span, once the instance has sent its last ones on the way out.
    async fn spans_at_exit(&self, proxy: &Instance) -> Vec<Span> {
        proxy.process.signal("TERM");
        assert!(proxy.process.until_exit().await.success());
        self.spans()
    }
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}

/// The spans with this attribute.
fn having<'a>(spans: &'a [Span], key: &str, value: &str) -> Vec<&'a Span> {
    spans.iter().filter(|span| attribute(&span.attributes, key) == value).collect()
}

fn children<'a>(spans: &'a [Span], parent: &Span) -> Vec<&'a Span> {
    spans.iter().filter(|span| span.parent_span_id == parent.span_id).collect()
}

#[tokio::test]
async fn a_miss_is_traced_from_the_caller_through_redis_to_the_origin() {
    let (collector, rig, setup) = Collector::start().await;
    let proxy = setup.toml("server.access_log = true\n[[route]]\npath = '/shop/{id}'").start().await;

    let call = proxy.get("/shop/1?key=sesame").header("tracestate", "shop=1");
    call.header("traceparent", &format!("00-{TRACE}-{CALLER}-01")).await;

    let spans = collector.spans_at_exit(&proxy).await;
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE && !format!("{span:?}").contains("sesame")));
    let request = having(&spans, "herdless.outcome", "miss")[0];
    assert_eq!((&*request.name, request.kind()), ("GET /shop/{id}", SpanKind::Server));
    assert_eq!(hex(&request.parent_span_id), CALLER);
    assert_eq!(attribute(&request.attributes, "http.response.status_code"), "200");
    let fill = children(&spans, request).into_iter().find(|span| span.name == "fill").unwrap();
    for parent in [request, fill] {
        assert!(
            having(&spans, "db.system.name", "redis")
                .iter()
                .any(|call| call.parent_span_id == parent.span_id)
        );
    }
    let (call, seen) = (having(&spans, "peer.service", "origin")[0], rig.origin.last("/shop/1"));
    assert_eq!((&call.parent_span_id, call.kind()), (&fill.span_id, SpanKind::Client));
    assert_eq!(seen.header("traceparent").unwrap(), format!("00-{TRACE}-{}-01", hex(&call.span_id)));
    assert_eq!(attribute(&request.attributes, "url.scheme"), "http");
    assert_eq!(
        ["server.address", "server.port", "url.full"].map(|key| attribute(&call.attributes, key)),
        ["127.0.0.1".into(), rig.origin.port.to_string(), rig.origin.url() + "/shop/1"]
    );
    assert_eq!(seen.header("tracestate"), Some("shop=1"));
    proxy.process.until_log(&format!(r#""trace_id":"{TRACE}""#)).await;
    let resource = collector.batches.lock()[0].resource.clone().unwrap();
    assert_eq!(attribute(&resource.attributes, "service.name"), "herdless");
}

#[tokio::test]
async fn a_waiter_links_to_the_fill_and_a_hit_stands_alone() {
    let (collector, rig, setup) = Collector::start().await;
    let (proxy, held) = (setup.start().await, rig.origin.hold("/menu"));
    let crowd = proxy.spawn_gets("/menu", 3);
    proxy.until_stat("/waiters", 2).await;
    held.reply("soup");
    crowd.bodies().await;
    proxy.get("/menu").header("traceparent", "not one").await;

    let spans = collector.spans_at_exit(&proxy).await;

    let fill = spans.iter().find(|span| span.name == "fill").unwrap();
    let links = |span: &&Span| span.links.iter().map(|link| link.span_id.clone()).collect::<Vec<_>>();
    let waiters: Vec<_> = having(&spans, "herdless.outcome", "waited").iter().map(links).collect();
    assert_eq!(waiters, [[fill.span_id.clone()], [fill.span_id.clone()]]);
    let hit = having(&spans, "herdless.outcome", "memory")[0];
    assert!(hit.parent_span_id.is_empty() && hit.links.is_empty() && children(&spans, hit).is_empty());
}

#[tokio::test]
async fn a_write_has_its_purge_as_a_child_and_a_failure_is_an_error() {
    let (collector, rig, setup) = Collector::start().await;
    let proxy = setup.start().await;
    rig.origin.set("/broken", Reply::raw(""));
    proxy.call("PUT", "/menu").await;
    proxy.get("/broken").await;

    let spans = collector.spans_at_exit(&proxy).await;

    let calls = children(&spans, having(&spans, "url.path", "/menu")[0]);
    assert!(["PUT", "EVALSHA"].iter().all(|name| calls.iter().any(|call| call.name == *name)), "{calls:?}");
    for failed in [having(&spans, "url.path", "/broken")[0], having(&spans, "error.type", "cut-off")[0]] {
        assert_eq!(failed.status.as_ref().unwrap().code(), StatusCode::Error);
    }
}

#[tokio::test]
async fn a_background_refresh_does_not_keep_its_request_open() {
    let (collector, mut rig, setup) = Collector::start().await;
    rig.instances
        .push(setup.toml("defaults.mode = 'background'").env("OTEL_BSP_SCHEDULE_DELAY", "20").start().await);
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    let _held = rig.origin.hold("/menu");

    rig.get("/menu").await;

    until("its span arrives", async || having(&collector.spans(), "herdless.outcome", "stale").len() == 1)
        .await;
}

#[tokio::test]
async fn the_standard_variables_pick_the_sampler_the_name_the_headers_and_the_authority() {
    let (certificate, rig) = (Certificate::new(), Rig::fleet(0, "").await);
    let collector = Collector::on(Origin::start_tls(&certificate).await);
    let setup = (rig.setup())
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.server.url() + "/v1/traces")
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", &certificate.ca)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20sesame")
        .env("OTEL_SERVICE_NAME", "edge")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=other, team=tea%2C%20jam")
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "0")
        .env("OTEL_TRACES_EXPORTER", "OTLP")
        .env("OTEL_TRACES_SAMPLER", "ParentBased_TraceIdRatio")
        .env("OTEL_TRACES_SAMPLER_ARG", "0");
    let proxy = setup.start().await;
    proxy.get("/unsampled").await;
    proxy.get("/sampled").header("traceparent", &format!("00-{TRACE}-{CALLER}-01")).await;

    let spans = collector.spans_at_exit(&proxy).await;

    assert!(!spans.is_empty() && spans.iter().all(|span| hex(&span.trace_id) == TRACE));
    assert!(rig.origin.last("/unsampled").header("traceparent").unwrap().ends_with("-00"));
    assert_eq!(collector.server.last("/v1/traces").header("authorization"), Some("Bearer sesame"));
    let resource = collector.batches.lock()[0].resource.clone().unwrap();
    assert_eq!(attribute(&resource.attributes, "service.name"), "edge");
    assert_eq!(attribute(&resource.attributes, "team"), "tea, jam");
}

#[tokio::test]
async fn a_stalled_collector_holds_up_no_request_and_only_a_full_queue_waits_for_it() {
    let (collector, _rig, setup) = Collector::start().await;
    let setup = setup.env("OTEL_BSP_MAX_QUEUE_SIZE", "16").env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "8");
    let (proxy, mut held) = (
        setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").start().await,
        collector.server.hold("/v1/traces"),
    );
    proxy.spawn_gets("/menu", 8).bodies().await;
    let stalled = held.next().await;

    assert_eq!(proxy.spawn_gets("/menu", 200).bodies().await, ["v1"; 200]);
    drop((stalled, held));

    assert_eq!(collector.spans_at_exit(&proxy).await.len(), 8 + 16);
}

#[tokio::test]
async fn a_collector_that_is_away_is_logged_once_and_used_when_it_returns() {
    let (collector, _rig, setup) = Collector::start().await;
    let port = collector.server.port;
    drop(collector);
    let proxy = setup.env("OTEL_BSP_SCHEDULE_DELAY", "20").start().await;
    proxy.get("/menu").await;
    proxy.process.until_log("traces are being dropped").await;

    let collector = Collector::on(Origin::start_on(port).await);

    until_some("a span arrives", async || {
        proxy.get("/menu").await.status.eq(&200).then(|| collector.spans().pop())?
    })
    .await;
    proxy.process.until_log("delivered again").await;
    assert_eq!(proxy.process.logs("traces are being dropped").len(), 1);
}

#[tokio::test]
async fn when_traces_are_off_or_set_up_wrongly_the_callers_traceparent_passes_unchanged() {
    let (collector, rig, setup) = Collector::start().await;
    let traceparent = format!("00-{TRACE}-{CALLER}-01");
    for (name, value, warns) in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", false),
        ("OTEL_SDK_DISABLED", "TRUE", false),
        ("OTEL_TRACES_EXPORTER", "none", false),
        ("OTEL_TRACES_EXPORTER", "console", true),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://ann:sesame@127.0.0.1:1", true),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", true),
        ("OTEL_TRACES_SAMPLER", "ratio", true),
        ("OTEL_TRACES_SAMPLER_ARG", "0.01", true),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd", true),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization: Bearer sesame", true),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0", true),
    ] {
        let proxy = setup.clone().env(name, value).toml("server.access_log = true").start().await;

        proxy.call("POST", "/orders").header("traceparent", &traceparent).await;

        assert_eq!(rig.origin.last("/orders").header("traceparent"), Some(&*traceparent));
        assert!(!proxy.process.until_log("/orders").await.contains("trace_id"));
        assert_eq!(proxy.process.logs(name).len(), usize::from(warns), "{name}");
        assert!(proxy.process.logs("sesame").is_empty() && collector.spans_at_exit(&proxy).await.is_empty());
    }
}
