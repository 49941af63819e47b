//! Why the outbox cannot be read.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only a real connection can fail"))]
pub(super) enum PostgresError {
    #[error("no response in {} s", .0.as_secs())]
    Silent(Duration),
    /// The connection could not be made, or has broken.
    #[error("{0}")]
    Connection(String),
    /// libpq would try again without TLS.
    #[error("{0}; if this connection needs no encryption, add sslmode=disable to the URL")]
    OptionalTls(String),
    /// The server's own message.
    #[error("{0}")]
    Refused(String),
    #[error("the schema has no outbox; run the SQL from `herdless postgres`")]
    NotInstalled,
    #[error("cannot read the result of a query: {0}")]
    Unreadable(String),
}
