//! Notices that Sentinel has named a new primary.
//!
//! After a planned failover the old primary goes on taking writes for some seconds, and fred stays with it.

use std::time::Duration;

use fred::prelude::*;
use fred::types::config::Server;
use tokio::time::{sleep, timeout};

use super::client::{Client, Node};
use super::connection::Connection;
use super::error::RedisError;
use super::settings::RedisSettings;

/// Until an instance notices, its purges go to a primary that the others may have left.
const POLL: Duration = Duration::from_millis(100);

/// Resolves once a sentinel names a primary other than the connection's. Without Sentinel, never.
pub(super) async fn deposed(connection: &Connection, settings: &RedisSettings) -> RedisError {
    let config = connection.control.config();
    if let ServerConfig::Sentinel { service_name, username, password, .. } = &config.server {
        for host in settings.url.hosts().into_iter().cycle() {
            let (server, username, password) =
                (ServerConfig::Centralized { server: host }, username.clone(), password.clone());
            let sentinel = Config { server, username, password, database: None, ..config.clone() };
            let ours = connection.control.servers();
            // A sentinel that does not answer is no reason to leave a primary that does.
            if watch(sentinel, service_name, &ours, settings.timeout).await.is_some() {
                return RedisError::Away("Sentinel has named a new primary".into());
            }
            sleep(POLL).await;
        }
    }
    std::future::pending().await
}

/// Returns the new primary, or `None` if this sentinel stops answering.
async fn watch(config: Config, service: &str, ours: &[Server], limit: Duration) -> Option<Server> {
    let sentinel = Client::open(config, limit).await.ok()?;
    loop {
        let question = vec!["get-master-addr-by-name".into(), service.into()];
        let answer = timeout(limit, sentinel.run_on(&Node(None), "SENTINEL", question)).await.ok()?.ok()?;
        let (host, port): (String, u16) = answer.convert().ok()?;
        if ours.first().is_some_and(|ours| ours.host != host || ours.port != port) {
            return Some(Server::new(host, port));
        }
        sleep(POLL).await;
    }
}
