//! Stands in for `connection` in a build without the `postgres` feature, where no URL is accepted.

#![expect(clippy::unused_async, reason = "these have the signatures of the real connection")]

use std::convert::Infallible;
use std::fmt;

use super::error::PostgresError;
use crate::tls::Certificates;

#[derive(Clone, PartialEq)]
pub(crate) struct PostgresUrl(Infallible);

#[derive(Debug, thiserror::Error)]
#[error("this herdless was built without its `postgres` feature")]
pub(crate) struct UrlError;

pub(super) struct Connection(Infallible);

impl PostgresUrl {
    pub(crate) fn parse(_: &str, _: Option<Certificates>) -> Result<Self, UrlError> {
        Err(UrlError)
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {}
    }
}

impl Connection {
    pub(super) async fn open(url: &PostgresUrl) -> Result<Self, PostgresError> {
        match url.0 {}
    }

    pub(super) async fn query(&self, _: &str) -> Result<Vec<String>, PostgresError> {
        match self.0 {}
    }

    pub(super) async fn notified(&self) -> Result<(), PostgresError> {
        match self.0 {}
    }
}
