//! `[server]` and `[admin]`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;

use super::inputs::Inputs;
use super::setting::{UNBRACED, lacks_braces};
use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::address::Address;
use crate::tls::{self, Identity};

pub(super) const SERVER: Keys = &[
    "listen",
    "trusted_proxies",
    "purge_from",
    "drain_delay",
    "drain_timeout",
    "access_log",
    "max_connections",
    "idle_timeout",
    "health_path",
    "tls",
];
pub(super) const TLS: Keys = &["cert", "key"];
pub(super) const ADMIN: Keys = &["listen", "token"];

#[derive(Clone)]
pub(crate) struct ServerSettings {
    pub(crate) listen: Address,
    pub(crate) drain_delay: Duration,
    pub(crate) drain_timeout: Duration,
    pub(crate) max_connections: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) health_path: Option<String>,
    pub(crate) tls: Option<Arc<rustls::ServerConfig>>,
}

impl ServerSettings {
    /// Most load balancers keep an idle connection for a minute. This is longer, so that they are
    /// the ones to close it and no request of theirs crosses a close of ours.
    pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
}

#[derive(Clone, PartialEq)]
pub(crate) struct AdminSettings {
    pub(crate) listen: SocketAddr,
    pub(crate) token: Option<String>,
}

/// `tls = { cert, key }`, in `[server]` and wherever a client certificate is taken.
impl Setting for Identity {
    fn read(item: Item) -> Result<Self, ConfigError> {
        let table = item.table(TLS)?;
        let (cert, key): (PathBuf, PathBuf) = (table.require("cert")?, table.require("key")?);
        Self::load(&cert, &key).map_err(|error| item.error(error))
    }
}

/// Reads the part of `[server]` that is about the listener, and not about requests.
pub(super) fn server(top: &Table, inputs: &Inputs) -> Result<ServerSettings, ConfigError> {
    let table = top.table("server", SERVER)?;
    let tls = table.get("tls")?.as_ref().map(tls::server);
    Ok(ServerSettings {
        listen: inputs
            .listen
            .clone()
            .or(table.get("listen")?)
            .or_else(|| inputs.default_listen.clone())
            .unwrap_or(Address::Tcp((Ipv4Addr::LOCALHOST, 8080).into())),
        drain_delay: table.get("drain_delay")?.unwrap_or_default(),
        drain_timeout: table.get("drain_timeout")?.unwrap_or(Duration::from_secs(20)),
        max_connections: table.count("max_connections", 1..=10_000_000)?.unwrap_or(20_000),
        idle_timeout: table.duration_or("idle_timeout", ServerSettings::IDLE_TIMEOUT)?,
        health_path: health_path(&table)?,
        tls: tls.transpose().map_err(|error| table.error("tls", error))?,
    })
}

/// The path is compared with a probe's as it was sent, so it has to be one that can be sent.
fn health_path(server: &Table) -> Result<Option<String>, ConfigError> {
    let path: Option<String> = server.get("health_path")?;
    let is_path =
        |path: &String| path.starts_with('/') && path.parse().is_ok_and(|uri: Uri| uri.path() == path);
    server.check(
        "health_path",
        path.as_ref().is_none_or(is_path),
        r#"expected a path such as "/healthz""#,
    )?;
    Ok(path)
}

#[derive(Debug, thiserror::Error)]
#[error("the admin token must be ASCII, not empty, and without spaces")]
pub(crate) struct BadToken;

pub(crate) fn admin_token(text: &str) -> Result<String, BadToken> {
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(BadToken);
    }
    Ok(token.into())
}

pub(super) fn admin(
    top: &Table,
    inputs: &Inputs,
    server: &ServerSettings,
) -> Result<AdminSettings, ConfigError> {
    let table = top.table("admin", ADMIN)?;
    let listen = inputs.admin_listen.or(table.get("listen")?).unwrap_or((Ipv4Addr::LOCALHOST, 8081).into());
    let token = match &inputs.token {
        Some(token) => Some(token.clone()),
        None => table
            .get::<String>("token")?
            .as_deref()
            .map(admin_token)
            .transpose()
            .map_err(|error| table.error("token", error))?,
    };
    let written = table.item("token").and_then(|item| item.value.as_str());
    table.check(
        "token",
        !written.is_some_and(|text| text.trim().starts_with('$') && lacks_braces(text)),
        UNBRACED,
    )?;
    if token.is_none() && !listen.ip().is_loopback() {
        let fix =
            "an admin listener that is not on loopback needs a token; set `token` or HERDLESS_ADMIN_TOKEN";
        return Err(table.error("listen", fix));
    }
    if Some(listen) == server.listen.tcp() && listen.port() != 0 {
        return Err(table.error(
            "listen",
            format!("the proxy listens on {listen}; give the admin listener another port"),
        ));
    }
    Ok(AdminSettings { listen, token })
}

/// Warns of the settings that a proxy which is mounted in another program has no use for.
pub(super) fn warn_of_unused(top: &Table) -> Result<(), ConfigError> {
    const UNUSED: &str = "this has no effect in a mounted proxy, whose application has the listeners";
    let server = top.table("server", SERVER)?;
    for key in
        ["listen", "tls", "max_connections", "idle_timeout", "health_path", "drain_delay", "drain_timeout"]
    {
        server.warn_unless(key, false, UNUSED);
    }
    top.warn_unless("admin", false, UNUSED);
    Ok(())
}
