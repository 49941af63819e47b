//! One connection to PostgreSQL. This and its child are the only users of tokio-postgres.

mod url;

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Error, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::url::PostgresUrl;
use super::error::PostgresError;
use crate::tls;

/// For connecting, and for each query. A server that is silent for longer counts as away.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    client: Client,
    notifications: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    pub(super) async fn open(url: &PostgresUrl) -> Result<Self, PostgresError> {
        let tls = tls::client(&url.trust, url.identity.as_ref())
            .map_err(|error| PostgresError::Connection(format!("cannot set up TLS: {error}")))?;
        let is_tls_optional = url.config.get_ssl_mode() == SslMode::Prefer;
        let (client, mut socket) =
            in_time(url.config.connect(MakeRustlsConnect::new(tls))).await.map_err(|error| match error {
                PostgresError::Connection(why) | PostgresError::Refused(why)
                    if is_tls_optional
                        && (why.contains("TLS handshake") || why.ends_with("SSL encryption")) =>
                {
                    PostgresError::OptionalTls(why)
                }
                other => other,
            })?;
        let notifications = Arc::new(Notify::new());
        let wake = notifications.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(_)) = poll_fn(|context| socket.poll_message(context)).await {
                wake.notify_one();
            }
            // Whoever waits finds the connection closed now, and not at the next poll.
            drop(socket);
            wake.notify_one();
        });
        Ok(Self { client, notifications, _driver: AbortOnDropHandle::new(driver) })
    }

    /// Runs statements, and returns the first column of their rows. Nothing is prepared, so this works
    /// through a pooler that gives each transaction another session.
    pub(super) async fn query(&self, statements: &str) -> Result<Vec<String>, PostgresError> {
        let first_column = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(String::from),
            _ => None,
        };
        Ok(in_time(self.client.simple_query(statements)).await?.iter().filter_map(first_column).collect())
    }

    /// Returns at once if a notification has come since the last call. Fails if the connection has closed.
    pub(super) async fn notified(&self) -> Result<(), PostgresError> {
        if !self.client.is_closed() {
            self.notifications.notified().await;
        }
        if self.client.is_closed() {
            Err(PostgresError::Connection("connection closed".into()))
        } else {
            Ok(())
        }
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, PostgresError> {
    let result = timeout(TIMEOUT, call).await.map_err(|_| PostgresError::Silent(TIMEOUT))?;
    result.map_err(|error| match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => PostgresError::Refused(refusal.message().into()),
        (None, Some(cause)) => PostgresError::Connection(format!("{error}: {cause}")),
        (None, None) => PostgresError::Connection(error.to_string()),
    })
}
