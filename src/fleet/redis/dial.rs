//! Connects to Redis through the first of several hosts that answers, since some may be dead.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fred::prelude::*;
use fred::types::config::{HostMapping, Server, TlsHostMapping};
use futures_util::future::select_ok;
use parking_lot::Mutex;

use super::client::{Client, Node};
use super::connection::{Connection, Purpose};
use super::error::RedisError;
use super::script::Script;
use super::settings::RedisSettings;
use super::value::Value;

/// The head start that each host has over the next, as in RFC 8305.
const STAGGER: Duration = Duration::from_millis(100);
/// How many of a cluster's primaries are remembered as hosts to try.
const REMEMBERED: usize = 5;

pub(super) struct Dialer {
    pub(super) settings: RedisSettings,
    purpose: Purpose,
    /// Made at the first attempt, since reading the system's certificates takes a while.
    config: Mutex<Option<Config>>,
    /// A cluster's primaries as last seen. The hosts in the URL may be the ones that have died.
    primaries: Mutex<Vec<Server>>,
    /// Held by an attempt that has reached Redis, while it opens its other clients. Other attempts
    /// wait, since on a busy machine their TLS handshakes would keep any from finishing.
    finishing: tokio::sync::Mutex<()>,
}

/// Expects every node of a cluster to have a certificate for this name.
#[derive(Debug)]
struct SharedName(String);

impl HostMapping for SharedName {
    fn map(&self, _: &IpAddr, _: &str) -> Option<String> {
        Some(self.0.clone())
    }
}

impl Dialer {
    pub(super) fn new(settings: RedisSettings, purpose: Purpose) -> Self {
        Self {
            settings,
            purpose,
            config: Mutex::default(),
            primaries: Mutex::default(),
            finishing: tokio::sync::Mutex::default(),
        }
    }

    pub(super) async fn dial(&self) -> Result<Connection, RedisError> {
        let timeout = self.settings.timeout;
        drop(self.finishing.lock().await);
        let attempts = self.candidates()?.into_iter().zip(0..).map(|(config, rank)| {
            Box::pin(async move {
                tokio::time::sleep(STAGGER * rank).await;
                Client::open(config, timeout).await
            })
        });
        let control = select_ok(attempts).await?.0;
        *self.primaries.lock() = control.primaries().into_iter().take(REMEMBERED).collect();
        let _finishing = self.finishing.lock().await;
        let mut connection = Connection::around(control, self.purpose, timeout).await?;
        refuse_lone_cluster_node(&connection).await?;
        if let Purpose::Cache = self.purpose {
            connection.takes_any_keys = takes_any_keys(&connection, &self.settings.prefix).await;
        }
        Ok(connection)
    }

    /// One configuration for each host. Given several, fred tries them one by one in sorted order,
    /// and waits out every dead one.
    fn candidates(&self) -> Result<Vec<Config>, RedisError> {
        let known = self.config.lock().clone();
        let config = known
            .map_or_else(|| self.settings.config(), Ok)
            .map_err(|error| RedisError::Away(error.to_string().into()))?;
        *self.config.lock() = Some(config.clone());

        let mut hosts = config.server.hosts();
        let shared_name = hosts.first().map(|server| server.host.to_string());
        let remembered = self.primaries.lock().clone();
        for primary in remembered {
            if !hosts.contains(&primary) {
                hosts.push(primary);
            }
        }
        let mut candidates = Vec::new();
        for host in hosts {
            let mut candidate = config.clone();
            if let ServerConfig::Clustered { hosts, .. } | ServerConfig::Sentinel { hosts, .. } =
                &mut candidate.server
            {
                *hosts = vec![host];
            }
            // Nodes announce addresses. Their certificates are for those, or else for the name in the URL.
            let by_name = shared_name.as_deref().and_then(|name| expecting_name(&candidate, name));
            candidates.push(candidate);
            candidates.extend(by_name);
        }
        Ok(candidates)
    }
}

/// `None` unless this is a cluster with TLS, and `name` is not an address.
fn expecting_name(config: &Config, name: &str) -> Option<Config> {
    let mut config = config.clone();
    config.tls.as_mut()?.hostnames = TlsHostMapping::Custom(Arc::new(SharedName(name.to_owned())));
    (config.server.is_clustered() && name.parse::<IpAddr>().is_err()).then_some(config)
}

/// One node of a cluster serves only some keys, so it would seem to come and go with every request.
async fn refuse_lone_cluster_node(connection: &Connection) -> Result<(), RedisError> {
    let control = &connection.control;
    // A server that refuses INFO is taken at its URL's word. So is a cluster that says it has one primary.
    let says = async |command, argument: &str, line: &str| {
        let reply = connection
            .control()
            .run(async { Ok(control.run_on(&Node(None), command, vec![argument.into()]).await) })
            .await;
        matches!(reply, Ok(Ok(text)) if Value(text.clone()).text().lines().any(|said| said == line))
    };
    if control.config().server.is_centralized()
        && says("INFO", "cluster", "cluster_enabled:1").await
        && !says("CLUSTER", "INFO", "cluster_size:1").await
    {
        return Err(RedisError::Away("this is a node of a Redis Cluster, so write redis-cluster:// in the URL (rediss-cluster:// with TLS)".into()));
    }
    Ok(())
}

/// A hosted service may be sharded behind one address, so the server is asked and not only its URL.
async fn takes_any_keys(connection: &Connection, prefix: &str) -> bool {
    static NOTHING: Script = Script::new("return 1");
    let (control, keys) = (&connection.control, ["a", "b"].map(|tag| format!("{prefix}:{{{tag}}}").into()));
    let try_both = async { Ok(control.eval(&NOTHING, keys.into(), Vec::new()).await) };
    !control.config().server.is_clustered() && matches!(connection.control().run(try_both).await, Ok(Ok(_)))
}
