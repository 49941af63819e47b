//! Posts the SDK's batches to the collector, and says once when that starts to fail and once when it works again.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Limited};
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::Handle;

use crate::http::body::Body;
use crate::proxy::upstream::Connector;

const LARGEST_ANSWER: usize = 1 << 20;

pub(super) struct Collector {
    connector: Arc<Connector>,
    timeout: Duration,
    /// The SDK calls from its own thread, which has no runtime.
    runtime: Handle,
    is_failing: AtomicBool,
}

impl Collector {
    pub(super) fn new(connector: Connector, timeout: Duration) -> Self {
        Self { connector: Arc::new(connector), timeout, runtime: Handle::current(), is_failing: false.into() }
    }

    fn report(&self, failure: Option<String>) {
        let collector = &self.connector.url;
        match (self.is_failing.swap(failure.is_some(), Ordering::Relaxed), failure) {
            (false, Some(error)) => tracing::warn!(
                %collector,
                "traces are being dropped: {error}; the endpoint must take OTLP over HTTP, usually on port 4318"
            ),
            (true, None) => tracing::info!(%collector, "traces are being delivered again"),
            _ => {}
        }
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (connector, timeout) = (self.connector.clone(), self.timeout);
        let posting = async move { tokio::time::timeout(timeout, post(&connector, request)).await? };
        let result = self.runtime.spawn(posting).await?;
        self.report(match &result {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("the collector answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        });
        result
    }
}

/// Each batch has a connection of its own. At hundreds of spans a batch, keeping one would save little.
async fn post(connector: &Connector, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
    let mut request = request.map(Body::Whole);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    request.headers_mut().insert(header::HOST, connector.url.authority.clone());
    let mut sender = connector.connect().await?.requests;
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes()))
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}
