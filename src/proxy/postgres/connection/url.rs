//! `postgres.url`, with its `ssl` parameters read as libpq reads them.

use std::error::Error as _;
use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use crate::tls::{self, Certificates, Identity, Trust};

const EXPECTED: &str = "expected a URL such as postgres://USER:PASSWORD@HOST:5432/DATABASE, \
                        with special characters in the password percent-encoded";

/// libpq's parameters that tokio-postgres refuses, and that cannot matter to this connection.
const IGNORED: [&str; 7] = [
    "client_encoding",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "sslcompression",
    "sslsni",
];

/// None of these quotes the password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UrlError {
    #[error("{EXPECTED}")]
    Malformed,
    /// tokio-postgres's own reason.
    #[error("{0}; {EXPECTED}")]
    Rejected(String),
    #[error("herdless does not take the parameter {0}; remove it from the URL")]
    UnknownParameter(String),
    #[error("this names no host; {EXPECTED}")]
    NoHost,
    #[error("herdless has no GSSAPI encryption; use sslmode=require in place of gssencmode=require")]
    Gssapi,
    #[error("the outbox can only be read on the primary; remove target_session_attrs")]
    Standby,
    #[error("sslmode is one of disable, prefer, require, verify-ca and verify-full")]
    UnknownMode,
    #[error("sslmode=disable leaves no use for a certificate authority")]
    UnusedAuthority,
    #[error("sslmode=verify-ca needs the authority's certificate in `ca`")]
    NoAuthority,
    #[error("a client certificate needs both sslcert and sslkey")]
    HalfAnIdentity,
    #[error("{0}")]
    Pem(Box<dyn std::error::Error>),
}

/// It prints without its user and password.
#[derive(Clone, PartialEq)]
pub(crate) struct PostgresUrl {
    pub(super) config: Config,
    pub(super) trust: Trust,
    pub(super) identity: Option<Identity>,
}

impl PostgresUrl {
    /// `ca` overrules the URL's `sslrootcert`.
    pub(crate) fn parse(text: &str, mut ca: Option<Certificates>) -> Result<Self, UrlError> {
        let has_scheme = text.starts_with("postgres://") || text.starts_with("postgresql://");
        if !has_scheme || text.matches('@').count() > 1 {
            return Err(UrlError::Malformed);
        }
        let after_login = text.find('@').unwrap_or(0);
        let query_start = text[after_login..].find('?').map_or(text.len(), |at| after_login + at);
        let (base, query) = text.split_at(query_start);

        // tokio-postgres knows neither the modes that verify nor the parameters that name files.
        let (mut mode, mut cert, mut key, mut others) = ("prefer", None, None, Vec::new());
        let file = |name| PathBuf::from(&*percent_decode_str(name).decode_utf8_lossy());
        for parameter in query.trim_start_matches('?').split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", _)) if ca.is_some() => {}
                Some(("sslrootcert", "system")) => ca = Some(Certificates::default()),
                Some(("sslrootcert", name)) => ca = Some(tls::certificates(&file(name)).map_err(pem)?),
                Some(("sslcert", name)) => cert = Some(file(name)),
                Some(("sslkey", name)) => key = Some(file(name)),
                Some(("gssencmode", "require")) => return Err(UrlError::Gssapi),
                Some(("target_session_attrs", "standby" | "read-only")) => return Err(UrlError::Standby),
                Some(("gssencmode" | "target_session_attrs", _)) => {}
                Some((name, _)) if IGNORED.contains(&name) => {}
                _ => others.push(parameter),
            }
        }
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|error| rejection(&error))?;
        if config.get_hosts().is_empty() {
            return Err(UrlError::NoHost);
        }
        // Of several hosts, this picks the primary.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let (mode, trust) = security(mode, ca)?;
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("herdless");
        }
        let identity = match (cert, key) {
            (None, None) => None,
            (Some(cert), Some(key)) => Some(Identity::load(&cert, &key).map_err(pem)?),
            _ => return Err(UrlError::HalfAnIdentity),
        };
        Ok(Self { config, trust, identity })
    }
}

fn rejection(error: &tokio_postgres::Error) -> UrlError {
    let Some(why) = error.source().map(ToString::to_string) else { return UrlError::Malformed };
    match why.strip_prefix("unknown option ") {
        Some(name) => UrlError::UnknownParameter(name.into()),
        None => UrlError::Rejected(why),
    }
}

fn pem(error: impl Into<Box<dyn std::error::Error>>) -> UrlError {
    UrlError::Pem(error.into())
}

/// `prefer` and `require` only encrypt. Debian's PostgreSQL and many hosted ones sign for themselves.
fn security(mode: &str, ca: Option<Certificates>) -> Result<(SslMode, Trust), UrlError> {
    Ok(match (&*mode.to_ascii_lowercase(), ca) {
        ("disable", None) => (SslMode::Disable, Trust::Anyone),
        ("disable", Some(_)) => return Err(UrlError::UnusedAuthority),
        ("allow" | "prefer", None) => (SslMode::Prefer, Trust::Anyone),
        ("require", None) => (SslMode::Require, Trust::Anyone),
        ("verify-ca", Some(ca)) if !ca.is_empty() => (SslMode::Require, Trust::SignedBy(ca)),
        ("verify-ca", _) => return Err(UrlError::NoAuthority),
        ("allow" | "prefer" | "require" | "verify-full", ca) => {
            (SslMode::Require, Trust::NamedHost(ca.unwrap_or_default()))
        }
        _ => return Err(UrlError::UnknownMode),
    })
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports().iter().chain(std::iter::repeat(&5432));
        let hosts = self.config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => format!("{}:{port}", folder.display()),
        });
        let mode = match (&self.trust, self.config.get_ssl_mode()) {
            (Trust::NamedHost(_), _) => "verify-full",
            (Trust::SignedBy(_), _) => "verify-ca",
            (Trust::Anyone, SslMode::Disable) => "disable",
            (Trust::Anyone, SslMode::Prefer) => "prefer",
            (Trust::Anyone, _) => "require",
        };
        let database = self.config.get_dbname().unwrap_or_default();
        write!(f, "postgres://{}/{database}?sslmode={mode}", hosts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_prints_where_it_leads_and_not_who_logs_in() {
        for (written, printed) in [
            ("postgres://app:hun?ter2@db/shop", "postgres://db:5432/shop?sslmode=prefer"),
            (
                "postgresql://a:1,b:2/shop?password=x&sslmode=Verify-Full",
                "postgres://a:1,b:2/shop?sslmode=verify-full",
            ),
            (
                "postgres://db/shop?sslmode=require&sslrootcert=system",
                "postgres://db:5432/shop?sslmode=verify-full",
            ),
        ] {
            assert_eq!(PostgresUrl::parse(written, None).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (written, named) in [
            ("postgres://app:x@hunter2@db/shop", "percent-encoded"),
            ("mysql://app:hunter2@db/shop", "postgres://"),
            ("postgres://app:hunter2@db/shop?schema=public", "`schema`; remove it"),
            ("postgres://app:hunter2@db/shop?gssencmode=require", "sslmode=require"),
            ("postgres://app:hunter2@db/shop?target_session_attrs=standby", "primary"),
            ("postgres://app:hunter2@db/shop?sslmode=yes", "verify-full"),
            ("postgres://app:hunter2@db/shop?sslmode=verify-ca", "`ca`"),
            ("postgres://app:hunter2@/shop", "no host"),
        ] {
            let error = PostgresUrl::parse(written, None).err().unwrap().to_string();
            assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
        }
    }
}
