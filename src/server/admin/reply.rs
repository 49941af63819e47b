//! How the API reads requests, and how it says no.

use std::fmt::Display;

use axum::Json;
use axum::extract::FromRequest;
use axum::extract::Request;
use axum::extract::rejection::JsonRejection;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::http::json::{self, Event};
use crate::tasks::{INSTANCE, Workers};

/// More than any call takes. It is checked before a body's lists are built, which weigh many times their text.
const MOST_VALUES: usize = 200_000;

/// Sent as `{"error": …}`.
pub(super) struct Refusal {
    status: StatusCode,
    error: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string() }
    }

    /// For work that did not get its turn on a worker thread.
    pub(super) fn busy() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "earlier admin calls are still running; try again")
    }

    pub(super) fn bad(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(serde_json::json!({ "error": self.error }))).into_response()
    }
}

/// A JSON body, refused in our own format if it is anything else.
pub(super) struct Posted<T>(pub(super) T);

impl<T: DeserializeOwned + Send + 'static, S: Send + Sync> FromRequest<S> for Posted<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let Json(text) = Json::<Box<RawValue>>::from_request(request, state).await?;
        let read =
            Workers::Requests.run_if_long(INSTANCE, text.get().len(), move || read(text.get().as_bytes()));
        read.await.ok_or_else(Refusal::busy)?.map(Self)
    }
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let events = json::Json::parse(body).map_err(|error| Refusal::bad(error.to_string()))?.walk();
    if events.filter(|event| !matches!(event, Event::Open)).nth(MOST_VALUES).is_some() {
        let error = format!("the body has over {MOST_VALUES} values; send fewer at a time");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error));
    }
    Ok(Json::from_bytes(body)?.0)
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        match rejection {
            JsonRejection::JsonDataError(_) => Self::bad(rejection.body_text()),
            _ => Self::new(rejection.status(), rejection.body_text()),
        }
    }
}
