//! How to reach Redis.

use std::path::Path;
use std::time::Duration;

use fred::types::config::{Config, Server, ServerConfig};
use percent_encoding::percent_decode_str;

use crate::address::{BadSocketPath, socket_path};
use crate::tls::ClientTls;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RedisSettingsError {
    #[error("expected a URL such as redis://127.0.0.1:6379: {0}")]
    NotAUrl(String),
    #[error(
        "expected a URL such as redis://127.0.0.1:6379; rediss, redis-sentinel, redis-cluster and unix work too"
    )]
    UnknownScheme,
    #[error("a password goes as in redis://:PASSWORD@HOST, with any special characters percent-encoded")]
    MisplacedPassword,
    #[error(transparent)]
    SocketPath(#[from] BadSocketPath),
    #[error("the query of a Unix socket takes db, username and password, as in unix:/run/redis.sock?db=1")]
    SocketQuery,
    #[error("the prefix must not be empty or have any of {{ }} * ? [ ] \\")]
    BadPrefix,
}

#[derive(Clone, PartialEq)]
pub(crate) struct RedisSettings {
    pub(crate) url: RedisUrl,
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) purge_log: usize,
    /// Whether a purge waits until the other instances have applied it.
    pub(crate) purge_wait: bool,
    pub(crate) tls: ClientTls,
}

impl RedisSettings {
    pub(crate) const PREFIX: &str = "herdless";
    pub(crate) const TIMEOUT: Duration = Duration::from_millis(250);
    pub(crate) const PURGE_LOG: usize = 100_000;

    pub(crate) fn new(url: RedisUrl) -> Self {
        Self {
            url,
            prefix: Self::PREFIX.into(),
            timeout: Self::TIMEOUT,
            purge_log: Self::PURGE_LOG,
            purge_wait: true,
            tls: ClientTls::default(),
        }
    }

    /// Braces in a prefix would move its keys' hash tags, and the other characters are wildcards to `SCAN`.
    pub(crate) fn check_prefix(prefix: &str) -> Result<(), RedisSettingsError> {
        if prefix.is_empty() || prefix.contains(['{', '}', '*', '?', '[', ']', '\\']) {
            return Err(RedisSettingsError::BadPrefix);
        }
        Ok(())
    }

    pub(super) fn config(&self) -> Result<Config, rustls::Error> {
        let mut config = self.url.config.clone();
        if self.url.secure {
            config.tls = Some(self.tls.config()?.into());
        }
        Ok(config)
    }
}

/// Prints without its passwords.
#[derive(Clone, PartialEq)]
pub(crate) struct RedisUrl {
    config: Config,
    pub(crate) secure: bool,
    shown: String,
}

impl RedisUrl {
    pub(super) fn hosts(&self) -> Vec<Server> {
        self.config.server.hosts()
    }

    pub(crate) fn database(&self) -> u8 {
        self.config.database.unwrap_or(0)
    }

    /// A socket's URL has no host for a login to stand before, so that goes in the query, as in redis-py.
    fn of_socket(path: &Path, query: &str) -> Option<Self> {
        let mut config = Config { server: ServerConfig::new_unix_socket(path), ..Config::default() };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=')? {
                ("db", number) => config.database = Some(number.parse().ok()?),
                ("username", name) => config.username = Some(decoded(name)),
                ("password", password) => config.password = Some(decoded(password)),
                _ => return None,
            }
        }
        Some(Self { config, secure: false, shown: format!("unix:{}", path.display()) })
    }
}

impl std::str::FromStr for RedisUrl {
    type Err = RedisSettingsError;

    fn from_str(text: &str) -> Result<Self, RedisSettingsError> {
        let (location, query) = text.split_once('?').unwrap_or((text, ""));
        if let Some(path) = socket_path(location)? {
            return Self::of_socket(&path, query).ok_or(RedisSettingsError::SocketQuery);
        }
        let url = url::Url::parse(text).map_err(|error| RedisSettingsError::NotAUrl(error.to_string()))?;
        let (family, layout) = url.scheme().split_once('-').unwrap_or((url.scheme(), ""));
        if !matches!((family, layout), ("redis" | "rediss", "" | "sentinel" | "cluster")) {
            return Err(RedisSettingsError::UnknownScheme);
        }
        let is_misplaced = (!url.username().is_empty() && url.password().is_none())
            || url.fragment().is_some()
            || url.query_pairs().any(|(name, _)| name == "password");
        if is_misplaced {
            return Err(RedisSettingsError::MisplacedPassword);
        }
        // For `rediss`, fred would set up TLS its own way, which knows nothing of `ca`.
        let plain = url.as_str().replacen(family, "redis", 1);
        let mut config =
            Config::from_url(&plain).map_err(|error| RedisSettingsError::NotAUrl(error.details().into()))?;
        config.username = Some(decoded(url.username())).filter(|name| !name.is_empty());
        config.password = url.password().map(decoded);
        let shown =
            format!("{}://{}:{}", url.scheme(), url.host_str().unwrap_or(""), url.port().unwrap_or(6379));
        Ok(Self { config, secure: family == "rediss", shown })
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl std::fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.shown)
    }
}
