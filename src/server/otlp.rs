//! Sends spans to an OpenTelemetry collector, if the standard `OTEL_*` variables name one.
//!
//! The SDK samples, and batches on a thread of its own. Its queue is bounded and drops what does not
//! fit, so no request ever waits for the collector.

mod collector;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use percent_encoding::percent_decode_str;
use tower::BoxError;

use self::collector::Collector;
use crate::policy::rules::LONGEST;
use crate::proxy::upstream::{Connector, OriginUrl};
use crate::telemetry::trace;
use crate::tls::{ClientTls, Identity, certificates};

const BAD_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT, or its TRACES form, must be a URL such as http://127.0.0.1:4318, with any secret in OTEL_EXPORTER_OTLP_HEADERS";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an exit waits for the last spans to be sent.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

/// Runs `work` with tracing on, if that is configured, and then sends the last spans.
pub(crate) async fn with_traces<T>(work: impl Future<Output = T>) -> T {
    // These variables are often set for a whole cluster, so a mistake in them must not stop the proxy.
    let provider = provider().unwrap_or_else(|error| {
        tracing::warn!("traces are off: {error}");
        None
    });
    let Some(provider) = provider else { return work.await };
    trace::install(provider.tracer("herdless"));
    let result = work.await;
    let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(LONGEST_FLUSH)).await;
    result
}

fn provider() -> Result<Option<SdkTracerProvider>, BoxError> {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| {
        variable("OTEL_EXPORTER_OTLP_ENDPOINT")
            .map(|base| format!("{}/v1/traces", base.trim_end_matches('/')))
    });
    let Some(endpoint) =
        endpoint.filter(|_| !is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none"))
    else {
        return Ok(None);
    };
    check_exporter()?;
    let sampler = sampler()?;
    let url: OriginUrl = endpoint.parse().map_err(|_| BAD_ENDPOINT)?;
    let connector = Connector::new(url, &tls()?).map_err(|error| format!("cannot set up TLS: {error}"))?;
    let timeout = exporter_variable("TIMEOUT")
        .map_or(Ok(DEFAULT_TIMEOUT), |text| text.parse().map(Duration::from_millis))
        .map_err(|_| "OTEL_EXPORTER_OTLP_TIMEOUT must be a number of milliseconds")?;
    // The specification has 0 mean no limit.
    let timeout = if timeout.is_zero() { LONGEST } else { timeout.min(LONGEST) };
    let shown = connector.url.to_string();
    let exporter = SpanExporter::builder()
        .with_http()
        .with_endpoint(endpoint)
        .with_timeout(timeout)
        .with_http_client(Collector::new(connector, timeout))
        .build()?;
    tracing::info!(collector = shown, "sending traces");
    Ok(Some(
        SdkTracerProvider::builder()
            .with_sampler(sampler)
            .with_resource(resource())
            .with_batch_exporter(exporter)
            .build(),
    ))
}

/// The SDK would pass over these mistakes in silence.
fn check_exporter() -> Result<(), &'static str> {
    let is_wrong =
        |name, is_right: fn(&str) -> bool| exporter_variable(name).is_some_and(|set| !is_right(&set));
    let is_otlp = |name: &str| name.trim().eq_ignore_ascii_case("otlp");
    if variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.split(',').any(is_otlp)) {
        Err("OTEL_TRACES_EXPORTER must be otlp or none")
    } else if is_wrong("PROTOCOL", |protocol| protocol.eq_ignore_ascii_case("http/protobuf")) {
        Err("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which collectors take on port 4318")
    } else if is_wrong("COMPRESSION", |coding| matches!(&*coding.to_lowercase(), "gzip" | "none")) {
        Err("OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none")
    } else if is_wrong("HEADERS", |headers| headers.split_terminator(',').all(|pair| pair.contains('='))) {
        Err("OTEL_EXPORTER_OTLP_HEADERS must be name=value pairs, with commas between them")
    } else if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_some_and(|size| size.parse::<NonZeroUsize>().is_err()) {
        Err("OTEL_BSP_MAX_QUEUE_SIZE must be a number above 0")
    } else {
        Ok(())
    }
}

/// The SDK would take a sampler in capitals, or a share that it does not understand, to mean every request.
fn sampler() -> Result<Sampler, &'static str> {
    let (name, argument) = (variable("OTEL_TRACES_SAMPLER"), variable("OTEL_TRACES_SAMPLER_ARG"));
    if name.is_none() && argument.is_some() {
        return Err("OTEL_TRACES_SAMPLER_ARG needs an OTEL_TRACES_SAMPLER, such as parentbased_traceidratio");
    }
    let name = name.map_or("parentbased_always_on".into(), |name| name.to_lowercase());
    let root = name.strip_prefix("parentbased_");
    let sampler = match root.unwrap_or(&name) {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => Sampler::TraceIdRatioBased(
            argument
                .map_or(Some(1.0), |share| share.parse().ok())
                .filter(|share| (0.0..=1.0).contains(share))
                .ok_or("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, such as 0.01")?,
        ),
        _ => {
            return Err(
                "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or without parentbased_",
            );
        }
    };
    Ok(if root.is_some() { Sampler::ParentBased(Box::new(sampler)) } else { sampler })
}

fn tls() -> Result<ClientTls, BoxError> {
    let file = |name| exporter_variable(name).map(PathBuf::from);
    let identity = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
        (Some(cert), Some(key)) => Some(Identity::load(&cert, &key)?),
        (None, None) => None,
        _ => {
            return Err(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together".into(),
            );
        }
    };
    let ca = file("CERTIFICATE").map(|ca| certificates(&ca)).transpose()?;
    Ok(ClientTls { ca: ca.unwrap_or_default(), identity })
}

/// What the environment says about this service, with `herdless` as its name if it gives none.
fn resource() -> Resource {
    // The SDK leaves these percent-encoded.
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let listed = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let listed = listed.split(',').filter_map(|pair| pair.split_once('='));
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_service_name("herdless")
        .with_attributes(listed.map(|(key, value)| KeyValue::new(decoded(key), decoded(value))))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .with_attribute(KeyValue::new("herdless.version", env!("CARGO_PKG_VERSION")))
        .build()
}

/// A setting of the exporter. The one for traces overrules the one for all signals.
fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// A variable that is set to nothing counts as not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
