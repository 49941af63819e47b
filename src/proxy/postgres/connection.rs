//! One connection to PostgreSQL. This and its child are the only users of tokio-postgres.

mod url;

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::url::PostgresUrl;
use crate::tls;

/// For connecting, and for each query. A server that is silent for longer counts as away.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    client: Client,
    notifications: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    pub(super) async fn open(url: &PostgresUrl) -> Result<Self, String> {
        let tls = tls::client(&url.trust, url.identity.as_ref())
            .map_err(|error| format!("cannot set up TLS: {error}"))?;
        let (client, mut socket) = in_time(url.config.connect(MakeRustlsConnect::new(tls))).await?;
        let notifications = Arc::new(Notify::new());
        let wake = notifications.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(_)) = poll_fn(|context| socket.poll_message(context)).await {
                wake.notify_one();
            }
            // The next query fails, so the loss is noticed now and not at the next poll.
            wake.notify_one();
        });
        Ok(Self { client, notifications, _driver: AbortOnDropHandle::new(driver) })
    }

    /// Runs statements, and returns the first column of their rows. Nothing is prepared, so this works
    /// through a pooler that gives each transaction another session.
    pub(super) async fn query(&self, statements: &str) -> Result<Vec<String>, String> {
        let first_column = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(String::from),
            _ => None,
        };
        Ok(in_time(self.client.simple_query(statements)).await?.iter().filter_map(first_column).collect())
    }

    /// Returns at once if a notification has come since the last call.
    pub(super) async fn notified(&self) {
        self.notifications.notified().await;
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, String> {
    let result = timeout(TIMEOUT, call).await.map_err(|_| format!("no answer in {} s", TIMEOUT.as_secs()))?;
    result.map_err(|error| match (error.as_db_error(), error.source()) {
        (Some(refusal), _) if refusal.code() == &SqlState::UNDEFINED_TABLE => {
            format!("{}; run the SQL from `herdless postgres`", refusal.message())
        }
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    })
}
