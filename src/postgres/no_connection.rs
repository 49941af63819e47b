//! Stands in for `connection` in a build without the `postgres` feature, where no URL is accepted.

#![expect(clippy::unused_async, reason = "these have the signatures of the real connection")]

use std::fmt;

use crate::tls::Certificates;

#[derive(Clone, PartialEq)]
pub(crate) enum PostgresUrl {}

pub(super) enum Connection {}

impl PostgresUrl {
    pub(crate) fn parse(_: &str, _: Option<Certificates>) -> Result<Self, String> {
        Err("this herdless was built without its `postgres` feature".into())
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl Connection {
    pub(super) async fn open(url: &PostgresUrl) -> Result<Self, String> {
        match *url {}
    }

    pub(super) async fn query(&self, _: &str) -> Result<Vec<String>, String> {
        match *self {}
    }

    pub(super) async fn notified(&self) {
        match *self {}
    }
}
