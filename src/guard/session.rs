//! Looks a request's token up among the logins that the application keeps in Redis.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::fleet::SessionStore;
use crate::policy::credentials::cookies;
use crate::policy::outcome::Reason;
use crate::redis::{RedisError, RedisSettings};

const LONGEST_TOKEN: usize = 4096;

#[derive(Clone, PartialEq)]
pub(crate) struct SessionSettings {
    pub(crate) place: TokenPlace,
    /// What comes before and after the token in its key.
    pub(crate) key: (String, String),
    pub(crate) ttl: Duration,
    /// Fields of the hash, each with the header that carries it to the origin.
    pub(crate) forward: Vec<(String, HeaderName)>,
    pub(crate) redis: Option<RedisSettings>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum TokenPlace {
    Header(HeaderName),
    Cookie(String),
}

pub(crate) struct Sessions {
    pub(crate) settings: SessionSettings,
    store: SessionStore,
    denied: AtomicBool,
}

impl Sessions {
    pub(crate) fn new(settings: SessionSettings, shared: &SessionStore) -> Self {
        let store = settings.redis.clone().map_or_else(|| shared.clone(), SessionStore::connect);
        Self { store, settings, denied: false.into() }
    }

    pub(crate) async fn tried(&self) {
        self.store.tried().await;
    }

    /// Whether only we may set this header. Some origins read `x_user` as `x-user`.
    pub(crate) fn forwards(&self, name: &str) -> bool {
        let folded = |byte| if byte == b'_' { b'-' } else { byte };
        let is =
            |ours: &str| ours.len() == name.len() && ours.bytes().map(folded).eq(name.bytes().map(folded));
        self.settings.forward.iter().any(|(_, ours)| is(ours.as_str()))
    }

    /// Whether the request has the session's header or cookie, even one that cannot be a live token.
    pub(crate) fn has_token(&self, request: &HeaderMap) -> bool {
        self.presented(request).is_some()
    }

    fn presented<'a>(&self, request: &'a HeaderMap) -> Option<&'a [u8]> {
        match &self.settings.place {
            TokenPlace::Cookie(wanted) => {
                Some(cookies(request).find(|(name, _)| *name == wanted.as_bytes())?.1)
            }
            TokenPlace::Header(name) => Some(request.get(name)?.as_bytes()),
        }
    }

    fn token<'a>(&self, request: &'a HeaderMap) -> Option<&'a str> {
        let token = str::from_utf8(self.presented(request)?).ok()?;
        let bare = token.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        Some(bare.map_or(token, |(_, token)| token.trim()))
            .filter(|token| (1..=LONGEST_TOKEN).contains(&token.len()))
    }

    /// Slides the session's expiry, and tells the origin whose it is.
    pub(crate) async fn identify(&self, request: &mut HeaderMap) -> Result<(), Reason> {
        let SessionSettings { key: (before, after), ttl, forward, .. } = &self.settings;
        let key = [before, self.token(request).ok_or(Reason::NoSession)?, after].concat();
        let touched = self.store.touch(&key, *ttl, forward.iter().map(|(field, _)| field.as_str())).await;
        if let Err(RedisError::Denied(_)) = touched
            && !self.denied.swap(true, Ordering::Relaxed)
        {
            // Redis's own words may quote the key, and so the token.
            tracing::warn!("Redis refuses to look sessions up; let its ACL user reach {before}*");
        }
        let values = touched.map_err(|_| Reason::SessionUnavailable)?.ok_or(Reason::NoSession)?;
        for ((_, name), value) in forward.iter().zip(values) {
            // A value with a line break in it is left out.
            if let Some(value) = value.and_then(|value| HeaderValue::from_bytes(&value).ok()) {
                request.insert(name, value);
            }
        }
        Ok(())
    }
}
