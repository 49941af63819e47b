//! Stands in for `connection` in a build without the `postgres` feature, where no URL is accepted.

#![expect(clippy::unused_async, reason = "these have the signatures of the real connection")]

use std::convert::Infallible;
use std::fmt;

use crate::tls::Certificates;

#[derive(Clone, PartialEq)]
pub(crate) struct PostgresUrl(Infallible);

pub(super) struct Connection(Infallible);

impl PostgresUrl {
    pub(crate) fn parse(_: &str, _: Option<Certificates>) -> Result<Self, String> {
        Err("this herdless was built without its `postgres` feature".into())
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {}
    }
}

impl Connection {
    pub(super) async fn open(url: &PostgresUrl) -> Result<Self, String> {
        match url.0 {}
    }

    pub(super) async fn query(&self, _: &str) -> Result<Vec<String>, String> {
        match self.0 {}
    }

    pub(super) async fn notified(&self) {
        match self.0 {}
    }
}
