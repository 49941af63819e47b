//! Commands and flags, with their help.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args as Flags, Parser, Subcommand, ValueEnum};
use tower::BoxError;

use super::advise::AdviseFlags;
use super::client::Client;
use super::evidence::TailFlags;
use crate::http::fields::header_line;
use crate::proxy::config::{Inputs, address, admin_token, listen_address};

#[derive(Parser)]
#[command(name = "herdless", version, about)]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run the proxy
    Serve {
        #[command(flatten)]
        upstream: UpstreamFlag,
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        log: LogFlag,
    },
    /// Run the proxy in front of a built-in slow API, and print what to try
    Demo {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        log: LogFlag,
        /// Make traffic, so that the dashboard has something to show
        #[arg(long)]
        traffic: bool,
        /// Run only the slow API, at --listen
        #[arg(long, requires = "listen", conflicts_with_all = ["traffic", "config", "redis", "shadow"])]
        api_only: bool,
    },
    /// Check a config file, and print its routes
    Check {
        #[command(flatten)]
        upstream: UpstreamFlag,
        #[command(flatten)]
        sources: Sources,
    },
    /// Print the SQL that makes the tables in `[postgres]` purge, for you to run
    Postgres {
        /// Print the SQL that removes the triggers and the outbox instead
        #[arg(long)]
        uninstall: bool,
        #[command(flatten)]
        upstream: UpstreamFlag,
        #[command(flatten)]
        sources: Sources,
    },
    /// Show which route, key and settings apply to a URL, and the state of its entry
    Explain {
        /// A path such as /shop/1, or a whole URL
        url: String,
        #[command(flatten)]
        variant: Variant,
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Remove entries from every instance
    Purge {
        #[command(flatten)]
        targets: PurgeTargets,
        /// Only mark them stale, so that they still answer while they are refreshed
        #[arg(long)]
        soft: bool,
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Fetch a URL now, whatever the age of its entry
    Refresh {
        /// A path such as /shop/1, or a whole URL
        url: String,
        #[command(flatten)]
        variant: Variant,
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Fetch the URLs of a list, a sitemap or an access log that have no fresh entry
    Warm {
        /// A file, - for standard input, or the path of a sitemap at the origin. It may be gzipped
        source: PathBuf,
        /// Take only this many URLs of an access log, the most requested first
        #[arg(long, value_name = "N", value_parser = count_of_urls)]
        top: Option<NonZeroUsize>,
        #[command(flatten)]
        variant: Variant,
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Say which routes, settings and purges the traffic seen in shadow mode supports
    Advise {
        #[command(flatten)]
        flags: AdviseFlags,
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Explain the latest hits that `verify` found to differ from the origin's response
    Wrong {
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Show the URLs that cost the origin most, and the parameters that split the cache most
    Top {
        /// How many of each
        #[arg(long, short = 'n', default_value_t = 20)]
        limit: usize,
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Follow requests as they are answered
    Tail {
        #[command(flatten)]
        flags: TailFlags,
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// List the instances that share a Redis, with their versions, configs and totals
    Fleet {
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Have a running instance read its config file again
    Reload {
        #[command(flatten)]
        instance: InstanceFlags,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

// URLs and headers are taken as text and parsed later, because clap would quote a bad one, password and all.
#[derive(Flags)]
pub(super) struct Sources {
    /// A TOML file. Flags overrule it
    #[arg(long, short, env = "HERDLESS_CONFIG", value_name = "FILE")]
    config: Option<OsString>,
    /// Share entries through this Redis, such as `redis://127.0.0.1:6379`
    #[arg(long, env = "HERDLESS_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// Where the proxy listens: an address and a port, or `unix:/path` [default: 127.0.0.1:8080]
    #[arg(long, env = "HERDLESS_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// Where the proxy listens if neither --listen nor the file says, as in a container image
    #[arg(long, env = "HERDLESS_DEFAULT_LISTEN", value_name = "ADDR", hide_short_help = true)]
    default_listen: Option<String>,
    /// Where the dashboard and admin API listen [default: 127.0.0.1:8081]
    #[arg(long, env = "HERDLESS_ADMIN_LISTEN", value_name = "ADDR")]
    admin_listen: Option<String>,
    /// Cache nothing, and record the traffic of every route for `herdless advise`
    #[arg(long)]
    shadow: bool,
    /// The token that the admin API asks for
    #[arg(long, env = "HERDLESS_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

#[derive(Flags)]
pub(super) struct UpstreamFlag {
    /// The origin, such as `http://127.0.0.1:3000`
    #[arg(long, env = "HERDLESS_UPSTREAM", value_name = "URL", hide_env_values = true)]
    pub(super) upstream: Option<String>,
}

#[derive(Flags)]
pub(super) struct LogFlag {
    /// How logs are written to stderr
    #[arg(
        long,
        env = "HERDLESS_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub(super) log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Flags)]
pub(super) struct InstanceFlags {
    /// The admin listener of a running instance
    #[arg(
        long,
        env = "HERDLESS_ADMIN",
        value_name = "URL",
        default_value = "http://127.0.0.1:8081",
        hide_env_values = true
    )]
    admin: String,
    /// Its admin token
    #[arg(long, env = "HERDLESS_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

#[derive(Flags)]
pub(super) struct Variant {
    /// A request header, to pick a variant. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    pub(super) headers: Vec<String>,
}

#[derive(Flags)]
#[group(required = true)]
pub(super) struct PurgeTargets {
    /// These paths, with any host, variant and query. With a ?, that query only
    #[arg(value_name = "URL")]
    pub(super) urls: Vec<String>,
    /// Every path that starts with this. May be repeated
    #[arg(long = "prefix", value_name = "PREFIX")]
    pub(super) prefixes: Vec<String>,
    /// Every entry with this tag. May be repeated
    #[arg(long = "tag", value_name = "TAG")]
    pub(super) tags: Vec<String>,
    /// Everything
    #[arg(long, conflicts_with_all = ["urls", "prefixes", "tags"])]
    pub(super) all: bool,
}

impl Sources {
    pub(super) fn inputs(self, upstream: Option<String>) -> Result<Inputs, BoxError> {
        Ok(Inputs {
            file: self.config.filter(|file| !file.is_empty()).map(PathBuf::from),
            text: String::new(),
            shadow: self.shadow,
            is_mounted: false,
            upstream: parsed("--upstream", upstream, str::parse)?,
            redis: parsed("--redis", self.redis, str::parse)?,
            listen: parsed("--listen", self.listen, listen_address)?,
            default_listen: parsed("--default-listen", self.default_listen, listen_address)?,
            admin_listen: parsed("--admin-listen", self.admin_listen, address)?,
            token: (self.token.as_deref().filter(|token| !token.is_empty()).map(admin_token).transpose())
                .map_err(|error| format!("--token or HERDLESS_ADMIN_TOKEN: {error}"))?,
        })
    }
}

fn count_of_urls(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.trim().parse().map_err(|_| "expected a number of URLs from 1 up; to warm them all, leave out --top")
}

/// A variable that is set to nothing counts as not set.
fn parsed<T, E: Error>(
    flag: &str,
    text: Option<String>,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, BoxError> {
    let text = text.filter(|text| !text.trim().is_empty());
    text.map(|text| parse(text.trim()).map_err(|error| format!("{flag}: {error}").into())).transpose()
}

impl InstanceFlags {
    pub(super) fn client(self) -> Result<Client, BoxError> {
        let scheme = if self.admin.contains("://") { "" } else { "http://" };
        let url =
            format!("{scheme}{}", self.admin.trim()).parse().map_err(|error| format!("--admin: {error}"))?;
        Ok(Client::new(url, self.token.as_deref().map(str::trim).filter(|token| !token.is_empty()))?)
    }
}

impl Variant {
    /// As the API takes them, with a repeated header on one line.
    pub(super) fn named(&self) -> Result<BTreeMap<String, String>, BoxError> {
        let mut named = BTreeMap::<String, String>::new();
        for line in &self.headers {
            let (name, value) = header_line(line).map_err(|error| format!("-H: {error}"))?;
            let (joined, separator) =
                (named.entry(name.to_string()).or_default(), if name == "cookie" { "; " } else { ", " });
            joined.extend([
                if joined.is_empty() { "" } else { separator },
                &String::from_utf8_lossy(value.as_bytes()),
            ]);
        }
        Ok(named)
    }
}
