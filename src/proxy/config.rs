//! A TOML file and the command line, as routes and settings. The file's shape stays in here.

mod authorize;
mod hash;
mod inputs;
mod listeners;
mod postgres;
mod purging;
mod rewriting;
mod route;
mod rules;
mod session;
mod setting;
mod sharing;
mod table;
mod upstream;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use toml::de::DeValue;

pub(crate) use self::hash::fleet_hash;
pub(crate) use self::inputs::Inputs;
pub(crate) use self::listeners::{AdminSettings, ServerSettings, admin_token};
use self::setting::Size;
pub(crate) use self::setting::{address, listen_address};
use self::table::{ConfigError, File, Item, Keys, Table};
use crate::cache::memory::Memory;
use crate::fleet::redis::RedisSettings;
use crate::proxy::gateway::SiteSettings;
use crate::proxy::list::{self, ListError};
use crate::proxy::postgres::PostgresSettings;
use crate::proxy::warm::WarmSettings;
use crate::telemetry::evidence::Recorder;

const LARGEST_FILE: u32 = 16 << 20;
const MOST_WARNINGS: usize = 50;

const TOP: Keys = &[
    "server",
    "admin",
    "upstream",
    "upstreams",
    "redis",
    "memory",
    "defaults",
    "route",
    "session",
    "warm",
    "postgres",
];
const REDIS: Keys = &["url", "prefix", "timeout", "purge_log", "purge_wait", "ca", "tls"];
const MEMORY: Keys = &["size", "record"];
const WARM: Keys = &["urls", "file", "keep_fresh"];

pub(crate) struct Config {
    pub(crate) server: ServerSettings,
    pub(crate) admin: AdminSettings,
    pub(crate) redis: Option<RedisSettings>,
    pub(crate) memory: u64,
    pub(crate) site: SiteSettings,
    pub(crate) warm: WarmSettings,
    pub(crate) postgres: Option<PostgresSettings>,
    /// Settings that do nothing where they stand, or are probably not what was meant.
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error(transparent)]
    Unreadable(#[from] ListError),
    /// It starts with `FILE:LINE` if one line is to blame. It never quotes the file, which may hold secrets.
    #[error("{0}")]
    Invalid(String),
}

impl Inputs {
    pub(crate) fn load(&self) -> Result<Config, LoadError> {
        let text = match &self.file {
            Some(file) => list::read(file, LARGEST_FILE)?,
            None => self.text.clone(),
        };
        self.parse(&text).map_err(|error| LoadError::Invalid(self.locate(error, &text)))
    }

    fn locate(&self, ConfigError { at, message }: ConfigError, text: &str) -> String {
        match (&self.file, at) {
            (Some(file), Some(at)) => {
                let line = text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
                format!("{}:{line}: {message}", file.display())
            }
            (Some(file), None) => format!("{}: {message}", file.display()),
            (None, _) => message,
        }
    }

    fn parse(&self, text: &str) -> Result<Config, ConfigError> {
        let document = toml::de::DeTable::parse(text).map_err(|error| ConfigError {
            at: error.span().map(|span| span.start),
            message: format!(
                "this is not valid TOML: {}; text, durations and sizes go in quotes",
                error.message()
            ),
        })?;
        let document = toml::Spanned::new(document.span(), DeValue::Table(document.into_inner()));
        let file = File {
            folder: self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")),
            warnings: RefCell::default(),
        };
        let top = Item::root(&document, &file).table(TOP)?;

        let server = listeners::server(&top, self)?;
        let admin = listeners::admin(&top, self, &server)?;
        if self.is_mounted {
            listeners::warn_of_unused(&top)?;
        }
        let redis = self.redis(&top.table("redis", REDIS)?)?;
        let upstreams = upstream::read(&top, self, &server.listen)?;
        let session = session::read(&top, redis.as_ref(), &upstreams)?;
        let routes = route::read(&top, &upstreams, session.as_ref(), self.shadow)?;
        let requests = top.table("server", listeners::SERVER)?;
        let site = SiteSettings {
            routes,
            config_text: text.into(),
            upstreams,
            session,
            trusted_proxies: requests.get("trusted_proxies")?.unwrap_or_default(),
            purge_from: requests.get("purge_from")?,
            access_log: requests.get("access_log")?.unwrap_or(false),
            record_size: record_size(&top.table("memory", MEMORY)?)?,
            secure: server.tls.is_some(),
        };
        let (memory, warm) = (memory(&top.table("memory", MEMORY)?)?, warm(&top.table("warm", WARM)?)?);
        let postgres = postgres::read(&top)?;
        // A warning about `[defaults]` comes up once for each route, so repeats are dropped.
        let warnings: BTreeSet<_> = file.warnings.take().into_iter().collect();
        let warnings =
            warnings.into_iter().take(MOST_WARNINGS).map(|warning| self.locate(warning, text)).collect();
        Ok(Config { server, admin, redis, memory, site, warm, postgres, warnings })
    }

    fn redis(&self, table: &Table) -> Result<Option<RedisSettings>, ConfigError> {
        let mut settings = match self.redis.clone() {
            Some(url) => RedisSettings::new(url),
            None if table.is_present() => RedisSettings::new(table.require("url")?),
            None => return Ok(None),
        };
        table.set("prefix", &mut settings.prefix)?;
        RedisSettings::check_prefix(&settings.prefix).map_err(|error| table.error("prefix", error))?;
        settings.timeout = table.duration_or("timeout", settings.timeout)?;
        table.warn_unless(
            "timeout",
            settings.timeout.as_secs() < 2 || table.item("timeout").is_some_and(|item| item.value.is_str()),
            r#"a bare number is seconds; for milliseconds write "250ms""#,
        );
        settings.purge_log = table.count("purge_log", 1..=10_000_000)?.unwrap_or(settings.purge_log);
        table.set("purge_wait", &mut settings.purge_wait)?;
        for key in ["ca", "tls"] {
            table.check(key, settings.url.secure, "this needs a rediss:// url")?;
        }
        table.set("ca", &mut settings.tls.ca)?;
        settings.tls.identity = table.get("tls")?;
        Ok(Some(settings))
    }
}

fn memory(table: &Table) -> Result<u64, ConfigError> {
    let size = table.get("size")?.map_or(Memory::DEFAULT_SIZE, |Size(bytes)| bytes);
    table.warn_unless(
        "size",
        !(1..16 << 10).contains(&size),
        r#"this holds almost nothing; a bare number is bytes, so write "256MiB""#,
    );
    Ok(size)
}

fn record_size(table: &Table) -> Result<usize, ConfigError> {
    let Some(Size(bytes)) = table.get("record")? else { return Ok(Recorder::DEFAULT_SIZE) };
    let size = usize::try_from(bytes).ok().filter(|_| bytes == 0 || (64 << 10..=1 << 30).contains(&bytes));
    size.ok_or_else(|| {
        table.error("record", r#"expected a size from "64KiB" to "1GiB", or 0 to record nothing"#)
    })
}

fn warm(table: &Table) -> Result<WarmSettings, ConfigError> {
    let mut urls: Vec<String> = table.get("urls")?.unwrap_or_default();
    if let Some(file) = table.get::<PathBuf>("file")? {
        urls.extend(list::urls(&file).map_err(|error| table.error("file", error))?);
    }
    if let Some(error) =
        urls.iter().find_map(|url| Some(format!("`{url}`: {}", crate::route::parse_url(url).err()?)))
    {
        return Err(table.error(if table.has("file") { "file" } else { "urls" }, error));
    }
    table.check("keep_fresh", table.has("urls") || table.has("file"), "this needs `urls` or `file`")?;
    Ok(WarmSettings { urls, keep_fresh: table.get("keep_fresh")?.unwrap_or(false) })
}

#[cfg(test)]
mod tests;
