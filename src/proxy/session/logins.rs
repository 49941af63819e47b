//! Claims from the logins that the application keeps in Redis, each a hash under its token.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::identity::{Forward, Identity, NotLive, Session};
use super::token::Token;
use crate::fleet::SessionStore;
use crate::fleet::redis::{RedisError, RedisSettings};
use crate::policy::key::claims::{ClaimName, Claims};

/// A token becomes part of a Redis key, so it is held to less than other sources allow.
const LONGEST_TOKEN: usize = 4096;

#[derive(Clone, PartialEq)]
pub(crate) struct LoginSettings {
    /// What comes before and after the token in its key.
    pub(crate) key: (String, String),
    /// What each request slides the login's expiry to. `None` leaves that to the application.
    pub(crate) ttl: Option<Duration>,
    /// `None` for the cache's own Redis.
    pub(crate) redis: Option<RedisSettings>,
}

impl fmt::Display for LoginSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {}{{token}}{}, ", self.key.0, self.key.1)?;
        match self.ttl {
            Some(ttl) => write!(f, "ttl {}", humantime::format_duration(ttl))?,
            None => f.write_str("slide false")?,
        }
        self.redis.iter().try_for_each(|own| write!(f, ", redis {}", own.url))
    }
}

pub(super) struct Logins {
    settings: LoginSettings,
    store: SessionStore,
    has_warned: AtomicBool,
}

impl Logins {
    pub(super) fn new(settings: LoginSettings, shared: &SessionStore) -> Self {
        let store = settings.redis.clone().map_or_else(|| shared.clone(), SessionStore::connect);
        Self { store, settings, has_warned: false.into() }
    }

    pub(super) async fn tried(&self) {
        self.store.tried().await;
    }

    /// Slides the login's expiry, and reads the fields that `forward` and `wanted` name.
    pub(super) async fn identify(
        &self,
        token: Token<'_>,
        forward: &Forward,
        wanted: &[&ClaimName],
    ) -> Identity {
        let (scheme, token) = token.split(&["bearer"], LONGEST_TOKEN).ok_or(NotLive::TOO_LONG)?;
        let LoginSettings { key: (before, after), ttl, .. } = &self.settings;
        // A forwarded field is named whole even if it starts with a slash, since a hash has no depth to point into.
        let forwarded = forward.iter().map(|(claim, _)| claim.as_str());
        let fields =
            forwarded.chain(wanted.iter().copied().chain(ClaimName::always_read()).map(ClaimName::field));
        let touched = self.store.touch(&[before, token, after].concat(), *ttl, fields.clone()).await;
        if let Err(RedisError::Denied(_)) = touched
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            // Redis's own words may quote the key, and so the token.
            tracing::warn!("Redis refuses to look sessions up; let its ACL user reach {before}*");
        }
        let values = touched
            .map_err(|_| NotLive::Unknown("Redis is away, or refuses to read logins"))?
            .ok_or(NotLive::Rejected("Redis has no hash under the token's key"))?;
        // A value with a line break in it is left out.
        let header = |((_, name), value): (&(_, HeaderName), &Option<Vec<u8>>)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_ref()?).ok()?))
        };
        let forwarded = forward.iter().zip(&values).filter_map(header).collect();
        let claim = |(field, value): (&str, Option<Vec<u8>>)| {
            Some((field.to_owned(), String::from_utf8(value?).ok()?))
        };
        let values: Value = fields.zip(values).filter_map(claim).collect();
        Ok(Arc::new(Session::with_headers(Claims { values, scheme: scheme.into() }, forwarded)))
    }
}
