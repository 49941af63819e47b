//! What the library's calls fail with.

use std::sync::Arc;

use crate::policy::outcome::{Failure, Reason};

/// Why a call gave no value. Trouble with Redis is never one of these: the cache goes on without it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting of the [`Builder`](crate::Builder), or of a proxy's TOML, cannot work.
    #[error("{0}")]
    Settings(String),
    /// The loader failed or panicked, and there was no stale copy. Callers that waited for it share its error.
    #[error("the loader failed: {0}")]
    Loader(Arc<dyn std::error::Error + Send + Sync>),
    /// A loader for this key has just failed, here or on another instance, so none is run for a second.
    #[error("a loader for this key has just failed")]
    Backoff,
    /// The loader took longer than the policy's [`timeout`](crate::Policy::timeout).
    #[error("the loader timed out")]
    Timeout,
    /// The value does not go to JSON and come back.
    #[error("the value does not go to JSON and come back: {0}")]
    Json(#[from] serde_json::Error),
    /// The value's JSON is over 8 MiB, or too many large values are being stored at once.
    #[error("the value is too large to store")]
    TooLarge,
    /// A URL or a prefix to purge is not valid.
    #[error("{0}")]
    Url(String),
}

/// A loader's value went to JSON, but did not come back.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct Unreadable(pub(super) serde_json::Error);

impl Error {
    pub(super) fn settings(cause: impl std::error::Error) -> Self {
        Self::Settings(cause.to_string())
    }

    pub(super) fn url(cause: impl std::error::Error) -> Self {
        Self::Url(cause.to_string())
    }

    pub(super) fn of(failure: Failure) -> Self {
        match (failure.reason, failure.cause) {
            (Reason::Backoff, _) => Self::Backoff,
            (Reason::Timeout, _) => Self::Timeout,
            (_, Some(cause)) if cause.is::<Unreadable>() => Self::Json(serde::de::Error::custom(cause)),
            (reason, cause) => {
                Self::Loader(cause.unwrap_or_else(|| tower::BoxError::from(reason.advice()).into()))
            }
        }
    }
}
