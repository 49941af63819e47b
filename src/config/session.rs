//! `[session]`.

use std::time::Duration;

use http::header;

use super::setting::{Setting, Span};
use super::table::{ConfigError, Item, Keys, Table};
use crate::guard::{SessionSettings, TokenPlace};
use crate::redis::RedisSettings;

pub(super) const SESSION: Keys = &["header", "cookie", "key", "ttl", "forward", "redis"];

pub(super) fn read(
    top: &Table,
    shared: Option<&RedisSettings>,
) -> Result<Option<SessionSettings>, ConfigError> {
    let table = top.table("session", SESSION)?;
    if !table.is_present() {
        return Ok(None);
    }
    table.check("cookie", !table.has("header"), "the token is in a `header` or a `cookie`, not both")?;
    table.check(
        "cookie",
        table.get::<String>("cookie")?.is_some_and(|name| !name.is_empty()),
        "the name is empty",
    )?;
    let place = match table.get("cookie")? {
        Some(name) => TokenPlace::Cookie(name),
        None => TokenPlace::Header(table.get("header")?.unwrap_or(header::AUTHORIZATION)),
    };
    // With nothing before the token, a client could name any hash in Redis.
    let key: String = table.require("key")?;
    let key =
        key.split_once("{token}").filter(|(before, after)| !before.is_empty() && !after.contains("{token}"));
    let (before, after) = key.ok_or_else(|| {
        table.error("key", r#"expected a prefix and one {token}, as in "login:token:{token}""#)
    })?;
    let redis = match (table.get("redis")?, shared) {
        (None, None) => {
            return Err(table.error("redis", "sessions live in Redis; set this, or add [redis]"));
        }
        (None, Some(_)) => None,
        (Some(url), None) => Some(RedisSettings::new(url)),
        (Some(url), Some(shared)) => Some(RedisSettings { url, ..shared.clone() }),
    };
    let forward = table.item("forward").map(Item::entries).transpose()?.unwrap_or_default();
    Ok(Some(SessionSettings {
        place,
        key: (before.into(), after.into()),
        ttl: table.get("ttl")?.map_or(Duration::from_mins(30), |Span(span)| span),
        forward: forward
            .into_iter()
            .map(|item| Ok((item.key.into(), Setting::read(item)?)))
            .collect::<Result<_, _>>()?,
        redis,
    }))
}
