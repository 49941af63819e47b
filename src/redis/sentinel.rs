//! Notices that Sentinel has named a new primary.
//!
//! After a planned failover the old one goes on taking writes for some seconds, and fred stays with it.

use std::time::Duration;

use fred::prelude::*;
use fred::types::config::Server;
use fred::types::{ClusterHash, CustomCommand};

use super::connection::Connection;
use super::error::RedisError;

/// What a purge is promised to take to reach every instance.
const POLL: Duration = Duration::from_millis(100);

/// Resolves once a sentinel names a primary other than `primary`'s. Without Sentinel, never.
pub(super) async fn deposed(primary: &Connection, timeout: Duration) -> RedisError {
    let config = primary.client.client_config();
    if let ServerConfig::Sentinel { hosts, service_name, username, password } = &config.server {
        for host in hosts.iter().cycle() {
            let (server, username, password) =
                (ServerConfig::Centralized { server: host.clone() }, username.clone(), password.clone());
            let sentinel = Config { server, username, password, database: None, ..config.clone() };
            // A sentinel that does not answer is no reason to leave a primary that does.
            if watch(sentinel, service_name, &primary.client.active_connections(), timeout).await.is_ok() {
                return RedisError::Away("Sentinel has named a new primary".into());
            }
            tokio::time::sleep(POLL).await;
        }
    }
    std::future::pending().await
}

async fn watch(config: Config, service: &str, ours: &[Server], timeout: Duration) -> Result<(), RedisError> {
    let sentinel = Connection::open(config, timeout).await?;
    loop {
        let command = CustomCommand::new_static("SENTINEL", ClusterHash::Random, false);
        let named: Option<(String, u16)> =
            sentinel.run(sentinel.client.custom(command, vec!["get-master-addr-by-name", service])).await?;
        let is_other = |(host, port): (String, u16)| {
            ours.first().is_some_and(|ours| ours.host != host || ours.port != port)
        };
        if named.is_some_and(is_other) {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
