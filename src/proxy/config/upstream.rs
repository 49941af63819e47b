//! `[upstream]` and `[upstreams.NAME]`.

use std::net::Ipv4Addr;

use http::{HeaderName, HeaderValue};

use super::inputs::Inputs;
use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::address::Address;
use crate::http::fields::is_hop_by_hop;
use crate::proxy::upstream::{OriginUrl, UpstreamSettings};

pub(super) const UPSTREAM: Keys = &[
    "url",
    "timeout",
    "idle_timeout",
    "max_concurrency",
    "max_slow_clients",
    "max_queue",
    "queue_timeout",
    "preserve_host",
    "rate",
    "headers",
    "query",
    "ca",
    "tls",
];

/// Reads every upstream. `[upstream]` is first in the result, if there is one.
pub(super) fn read(
    top: &Table,
    inputs: &Inputs,
    listen: &Address,
) -> Result<Vec<UpstreamSettings>, ConfigError> {
    let mut upstreams = Vec::new();
    let table = top.table("upstream", UPSTREAM)?;
    if table.is_present() || inputs.upstream.is_some() {
        upstreams.push(upstream(UpstreamSettings::DEFAULT_NAME, &table, inputs.upstream.clone())?);
    }
    for named in top.entries("upstreams")? {
        if upstreams.iter().any(|upstream| upstream.name == named.key) {
            return Err(named.error("this is the name of [upstream]; choose another"));
        }
        upstreams.push(upstream(named.key, &named.table(UPSTREAM)?, None)?);
    }
    let is_us = |url: &OriginUrl| match listen {
        Address::Tcp(listen) => {
            url.is_loopback_port(listen.port())
                && (listen.ip().is_unspecified() || listen.ip() == Ipv4Addr::LOCALHOST)
        }
        Address::Unix(_) => url.literal_address().as_ref() == Some(listen),
    };
    if upstreams.iter().flat_map(|upstream| &upstream.urls).any(is_us) {
        let fix = format!(
            "an upstream is {listen}, where the proxy itself listens; move the proxy with --listen, or `listen` in [server]"
        );
        return Err(ConfigError { at: None, message: fix });
    }
    Ok(upstreams)
}

fn upstream(name: &str, table: &Table, url: Option<OriginUrl>) -> Result<UpstreamSettings, ConfigError> {
    let urls: Vec<OriginUrl> = url.map_or_else(|| table.require("url"), |url| Ok(vec![url]))?;
    table.check("url", !urls.is_empty(), "the list of replicas is empty")?;
    for key in ["ca", "tls"] {
        table.check(key, urls.iter().any(|url| url.secure), "this needs an https url")?;
    }
    let mut settings = UpstreamSettings::new(name, urls);
    settings.timeout = table.duration_or("timeout", settings.timeout)?;
    settings.max_concurrency =
        table.count("max_concurrency", 1..=1_000_000)?.unwrap_or(settings.max_concurrency);
    settings.max_slow_clients =
        table.count("max_slow_clients", 1..=1_000_000)?.unwrap_or(settings.max_slow_clients);
    settings.max_queue = table.count("max_queue", 0..=10_000_000)?.unwrap_or(settings.max_queue);
    settings.rate = table.get("rate")?;
    table.set("queue_timeout", &mut settings.queue_timeout)?;
    table.set("preserve_host", &mut settings.preserve_host)?;
    table.set("idle_timeout", &mut settings.idle_timeout)?;
    table.set("ca", &mut settings.tls.ca)?;
    settings.tls.identity = table.get("tls")?;
    for item in table.entries("headers")? {
        let (name, mut value) = header(item)?;
        value.set_sensitive(true);
        settings.headers.push((name, value));
    }
    for item in table.entries("query")? {
        settings.query.push((item.key.into(), String::read(item)?));
    }
    Ok(settings)
}

/// One entry of a table of headers.
pub(super) fn header(item: Item) -> Result<(HeaderName, HeaderValue), ConfigError> {
    let name: HeaderName = item.key.parse().map_err(|_| item.error("this is not the name of a header"))?;
    if is_hop_by_hop(name.as_str()) || name == http::header::CONTENT_LENGTH {
        return Err(item.error("this header belongs to the connection, and cannot be set"));
    }
    let value = HeaderValue::try_from(String::read(item)?)
        .map_err(|_| item.error("a header has no line breaks or control characters"))?;
    Ok((name, value))
}
