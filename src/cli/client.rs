//! Calls a running instance's admin API, and says what to do when that fails.

use std::time::Duration;

use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::BoxError;

use crate::body::Body;
use crate::policy::fields::X_CACHE_TTL;
use crate::tls::ClientTls;
use crate::upstream::{Connector, OriginUrl};

/// Above all that a refresh can wait for under the default settings.
const TIMEOUT: Duration = Duration::from_mins(10);
const LARGEST_ANSWER: usize = 16 << 20;

pub(super) struct Client {
    connector: Connector,
    authorization: Option<HeaderValue>,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Client {
    pub(super) fn new(url: OriginUrl, token: Option<&str>) -> Result<Self, String> {
        let authorization = token.map(|token| format!("Bearer {token}").parse()).transpose();
        Ok(Self {
            connector: Connector::new(url, &ClientTls::default())
                .map_err(|error| format!("cannot set up TLS: {error}"))?,
            authorization: authorization.map_err(|_| "--token: a token is ASCII, on one line")?,
        })
    }

    /// A POST if there is a `body`, and otherwise a GET.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        target: &str,
        body: Option<serde_json::Value>,
    ) -> Result<T, String> {
        let url = &self.connector.url;
        let answer = tokio::time::timeout(TIMEOUT, self.exchange(target, body))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let (head, body) = answer.map_err(|error| {
            format!("no instance answers at {url}: {error}; name its admin listener with --admin URL")
        })?;
        let stranger = || {
            format!(
                "what answers at {url} is not the admin listener of a herdless; name that with --admin URL"
            )
        };
        match head.status {
            _ if head.headers.contains_key(X_CACHE_TTL) => Err(stranger()),
            StatusCode::UNAUTHORIZED if self.authorization.is_some() => {
                Err(format!("{url} refused the token; check --token or HERDLESS_ADMIN_TOKEN"))
            }
            StatusCode::UNAUTHORIZED => {
                Err(format!("{url} wants its admin token; give it with --token or HERDLESS_ADMIN_TOKEN"))
            }
            status if status.is_success() => serde_json::from_slice(&body).map_err(|_| stranger()),
            _ => Err(serde_json::from_slice(&body).map_or_else(|_| stranger(), |Refusal { error }| error)),
        }
    }

    async fn exchange(
        &self,
        target: &str,
        body: Option<serde_json::Value>,
    ) -> Result<(http::response::Parts, bytes::Bytes), BoxError> {
        let mut request = Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri([&self.connector.url.base, target].concat())
            .header(header::HOST, &self.connector.url.authority)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.map_or(Body::empty(), |body| Body::Whole(body.to_string().into())))?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        let mut sender = self.connector.connect().await?.requests;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head, Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes()))
    }
}
