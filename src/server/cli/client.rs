//! Calls a running instance's admin API, and says what to do when that fails.

use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::BoxError;

use crate::http::body::Body;
use crate::http::fields::X_CACHE_TTL;
use crate::proxy::upstream::{Connector, OriginUrl};
use crate::tls::ClientTls;

/// Above all that a refresh can wait for under the default settings.
const TIMEOUT: Duration = Duration::from_mins(10);
/// Room for the URLs of the largest sitemap.
const LARGEST_ANSWER: usize = 128 << 20;

pub(super) struct Client {
    connector: Connector,
    authorization: Option<HeaderValue>,
}

/// Each `String` but the last is the instance's URL.
#[derive(Debug, thiserror::Error)]
pub(super) enum ClientError {
    #[error("cannot set up TLS: {0}")]
    Tls(rustls::Error),
    #[error("--token: a token is ASCII, on one line")]
    BadToken,
    #[error("no instance answers at {0}: {1}; name its admin listener with --admin URL")]
    NoInstance(String, BoxError),
    #[error("what answers at {0} is not the admin listener of a herdless; name that with --admin URL")]
    WrongListener(String),
    #[error("{0} refused the token; check --token or HERDLESS_ADMIN_TOKEN")]
    WrongToken(String),
    #[error("{0} wants its admin token; give it with --token or HERDLESS_ADMIN_TOKEN")]
    NoToken(String),
    /// The instance's own message.
    #[error("{0}")]
    Refused(String),
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Client {
    pub(super) fn new(url: OriginUrl, token: Option<&str>) -> Result<Self, ClientError> {
        let authorization = token.map(|token| format!("Bearer {token}").parse()).transpose();
        Ok(Self {
            connector: Connector::new(url, &ClientTls::default()).map_err(ClientError::Tls)?,
            authorization: authorization.map_err(|_| ClientError::BadToken)?,
        })
    }

    /// A POST if there is a `body`, and otherwise a GET.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        target: &str,
        body: Option<serde_json::Value>,
    ) -> Result<T, ClientError> {
        self.read(self.open(target, body).await?).await
    }

    /// Like [`Self::call`], but returns the body of a successful answer as it arrives.
    pub(super) async fn open(
        &self,
        target: &str,
        body: Option<serde_json::Value>,
    ) -> Result<Incoming, ClientError> {
        let (head, body) = self.in_time(self.send(target, body)).await?.into_parts();
        match head.status {
            _ if head.headers.contains_key(X_CACHE_TTL) => Err(ClientError::WrongListener(self.url())),
            StatusCode::UNAUTHORIZED if self.authorization.is_some() => {
                Err(ClientError::WrongToken(self.url()))
            }
            StatusCode::UNAUTHORIZED => Err(ClientError::NoToken(self.url())),
            status if status.is_success() => Ok(body),
            _ => Err(ClientError::Refused(self.read::<Refusal>(body).await?.error)),
        }
    }

    async fn read<T: DeserializeOwned>(&self, body: Incoming) -> Result<T, ClientError> {
        let whole = self.in_time(Limited::new(body, LARGEST_ANSWER).collect()).await?;
        serde_json::from_slice(&whole.to_bytes()).map_err(|_| ClientError::WrongListener(self.url()))
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T, BoxError>>) -> Result<T, ClientError> {
        let result = tokio::time::timeout(TIMEOUT, step).await.unwrap_or_else(|late| Err(late.into()));
        result.map_err(|error| ClientError::NoInstance(self.url(), error))
    }

    fn url(&self) -> String {
        self.connector.url.to_string()
    }

    async fn send(
        &self,
        target: &str,
        body: Option<serde_json::Value>,
    ) -> Result<Response<Incoming>, BoxError> {
        let mut request = Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri([&self.connector.url.base, target].concat())
            .header(header::HOST, &self.connector.url.authority)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.map_or(Body::empty(), |body| Body::Whole(body.to_string().into())))?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        let mut sender = self.connector.connect().await?.requests;
        Ok(sender.send_request(request).await?)
    }
}
