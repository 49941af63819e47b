//! How each kind of value is written.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode};
use ipnet::IpNet;
use toml::de::DeValue;

use super::table::{ConfigError, Item, Setting, Table, suggestion};
use crate::address::{Address, BadSocketPath, socket_path};
use crate::fleet::redis::RedisUrl;
use crate::http::json::FieldPointer;
use crate::policy::key::claims::ClaimName;
use crate::policy::rules::{Choice, Globs, LONGEST, NEVER};
use crate::proxy::upstream::OriginUrl;
use crate::route::Rate;
use crate::tls::{self, Certificates};

/// A duration above zero.
pub(super) struct Positive(pub(super) Duration);
/// A duration above zero, or `"never"`.
pub(super) struct Lifetime(pub(super) Duration);
/// A duration, which may be zero, or `"never"`.
pub(super) struct Limit(pub(super) Duration);
pub(super) struct Size(pub(super) u64);
pub(super) struct Word<T>(pub(super) T);

impl Item<'_> {
    /// A string or a number as text, without spaces around it and with each `${VAR}` filled in.
    fn text(self) -> Result<String, ConfigError> {
        let mut rest = match self.value {
            DeValue::String(text) => text.as_ref(),
            DeValue::Integer(number) => {
                let number = i64::from_str_radix(number.as_str(), number.radix());
                return number.map(|number| number.to_string()).map_err(|error| self.error(error));
            }
            DeValue::Float(number) => return Ok(number.as_str().into()),
            _ => return Err(self.expected("a string or a number")),
        };
        if lacks_braces(rest) {
            self.warn(UNBRACED);
        }
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').ok_or_else(|| self.error("a ${ has no closing }"))?;
            let value = std::env::var(name)
                .map_err(|_| self.error(format!("the environment variable {name} is not set")))?;
            text.extend([before, value.trim()]);
            rest = after;
        }
        Ok((text + rest).trim().into())
    }

    /// For a value that is no secret, and so can be quoted back.
    fn parsed<T>(self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, ConfigError> {
        let text = self.text()?;
        parse(&text).ok_or_else(|| self.error(format!("expected {expected}, not {text:?}")))
    }

    /// The same for a duration, which may also be too long.
    fn timed(self, expected: &str, parse: fn(&str) -> Option<Duration>) -> Result<Duration, ConfigError> {
        let text = self.text()?;
        if any_duration(&text).is_some_and(|span| span > LONGEST) {
            let instead = if parse("never").is_some() { r#"; for no limit, write "never""# } else { "" };
            return Err(self.error(format!("{text:?} is over ten years, the longest duration{instead}")));
        }
        self.parsed(expected, parse)
    }
}

impl<'a> Table<'a> {
    /// A duration above zero, or `default` if the key is not there.
    pub(super) fn duration_or(&self, key: &'a str, default: Duration) -> Result<Duration, ConfigError> {
        Ok(self.get(key)?.map_or(default, |Positive(span)| span))
    }
}

macro_rules! settings {
    ($($kind:ty: |$item:ident| $read:expr;)*) => {$(
        impl Setting for $kind {
            fn read($item: Item) -> Result<Self, ConfigError> {
                $read
            }
        }
    )*};
}

settings! {
    String: |item| item.text();
    bool: |item| match item.value {
        DeValue::Boolean(value) => Ok(*value),
        _ => item.parsed("true or false", |text| text.to_ascii_lowercase().parse().ok()),
    };
    i64: |item| item.parsed("a whole number", |text| text.parse().ok());
    f64: |item| item.parsed("a number", |text| text.parse().ok());
    Duration: |item| item.timed(r#"a duration such as "90s" or "1h 30m""#, duration);
    Positive: |item| item.timed(r#"a duration above zero, such as "90s" or "1h 30m""#, span).map(Self);
    Lifetime: |item| item.timed(r#"a duration above zero, such as "90s" or "1h 30m", or "never""#, |text| {
        if text.eq_ignore_ascii_case("never") { Some(NEVER) } else { span(text) }
    }).map(Self);
    Limit: |item| item.timed(r#"a duration such as "90s" or "1h 30m", or "never""#, |text| {
        if text.eq_ignore_ascii_case("never") { Some(NEVER) } else { duration(text) }
    }).map(Self);
    Size: |item| item.parsed(r#"a size such as "8MiB""#, |text| text.parse().ok()).map(|size: bytesize::ByteSize| Self(size.0));
    Rate: |item| item.parsed(r#"a rate such as "100/s", "60/m" or "1000/h""#, rate);
    SocketAddr: |item| address(&item.text()?).map_err(|error| item.error(error));
    Address: |item| listen_address(&item.text()?).map_err(|error| item.error(error));
    IpNet: |item| item.parsed(r#"an address or a network such as "10.0.0.0/8""#, |text| {
        text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
    });
    HeaderName: |item| item.parsed("the whole name of one header", |text| text.parse().ok().filter(|_| !text.contains('*') && !text.ends_with('.')));
    ClaimName: |item| item.parsed(r#"the name of one claim, or a JSON pointer such as "/org/id""#, |text| {
        (!text.is_empty() && !text.contains(", ")).then(|| Self::new(text))
    });
    FieldPointer: |item| item.parsed(r#"a JSON pointer such as "/generated_at" or "/items/*/seen""#, Self::parse);
    Method: |item| item.parsed(r#"a method such as "GET""#, |text| text.to_ascii_uppercase().parse().ok().filter(|_| text != "*"));
    StatusCode: |item| item.parsed("a status such as 403", |text| text.parse().ok());
    OriginUrl: |item| item.text()?.parse::<Self>().map_err(|error| item.error(error));
    RedisUrl: |item| item.text()?.parse::<Self>().map_err(|error| item.error(error));
    PathBuf: |item| Ok(item.file.folder.join(item.text()?));
    Certificates: |item| tls::certificates(&PathBuf::read(item)?).map_err(|error| item.error(error));
    Globs: |item| {
        let glob = |text: &str| (!text.is_empty() && !text.trim_end_matches('*').contains(['*', ',', ' '])).then(|| text.into());
        let globs = item.members().into_iter().map(|member| member.parsed("one name, or a prefix and then *", glob));
        globs.collect::<Result<_, _>>().map(Self)
    };
    serde_json::Value: |item| Ok(match item.value {
        DeValue::Boolean(value) => (*value).into(),
        DeValue::Integer(_) => i64::read(item)?.into(),
        DeValue::Float(_) => f64::read(item)?.into(),
        _ => item.text()?.into(),
    });
}

impl<T: Setting> Setting for Vec<T> {
    fn read(item: Item) -> Result<Self, ConfigError> {
        item.members().into_iter().map(T::read).collect()
    }
}

impl<T: Choice> Setting for Word<T> {
    fn read(item: Item) -> Result<Self, ConfigError> {
        let (text, words) = (item.text()?, T::WORDS.iter().map(|(word, _)| *word).collect::<Vec<_>>());
        let found = T::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        found
            .map(|(_, value)| Self(*value))
            .ok_or_else(|| item.error(format!("unknown value {text:?}; {}", suggestion(&text, &words))))
    }
}

pub(super) const UNBRACED: &str =
    "a $NAME is plain text; to read the environment, put the name in braces: ${NAME}";

pub(super) fn lacks_braces(text: &str) -> bool {
    text.split('$').skip(1).any(|after| after.starts_with(|c: char| c.is_ascii_uppercase()))
}

/// Units take any letter case, so `5M` is minutes and never months.
fn any_duration(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    }
}

fn duration(text: &str) -> Option<Duration> {
    any_duration(text).filter(|&span| span <= LONGEST)
}

fn span(text: &str) -> Option<Duration> {
    duration(text).filter(|span| span.as_millis() > 0)
}

fn rate(text: &str) -> Option<Rate> {
    let (count, unit) = text.split_once('/')?;
    let period =
        span(&format!("1{}", unit.trim())).filter(|period| matches!(period.as_secs(), 1 | 60 | 3600))?;
    Some(Rate { count: count.trim().parse().ok().filter(|&count| count > 0)?, period })
}

#[derive(Debug, thiserror::Error)]
#[error(r#"expected an address and a port, such as "127.0.0.1:8080" or "0.0.0.0:8080", not {0:?}"#)]
pub(crate) struct NotAnAddress(String);

pub(crate) fn address(text: &str) -> Result<SocketAddr, NotAnAddress> {
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| NotAnAddress(text.into()))
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadListenAddress {
    #[error(transparent)]
    Tcp(#[from] NotAnAddress),
    #[error(transparent)]
    Unix(#[from] BadSocketPath),
}

pub(crate) fn listen_address(text: &str) -> Result<Address, BadListenAddress> {
    Ok(match socket_path(text)? {
        Some(path) => Address::Unix(path),
        None => address(text)?.into(),
    })
}
