//! Finds a request's token, and puts it to the one source that is configured.

use std::sync::Arc;

use http::HeaderMap;
use serde::Serialize;
use serde_json::Value;

use super::identity::{Identity, NotLive};
use super::jwt::Jwt;
use super::logins::Logins;
use super::lookup::{self, Lookup};
use super::settings::{SessionSettings, SourceSettings};
use super::token::Token;
use crate::cache::Engine;
use crate::clock::Moment;
use crate::http::fields::is_same_name;
use crate::policy::key::claims::{ClaimName, Claims};
use crate::proxy::upstream::Upstream;
use crate::purge::marker::KeyHash;

/// An origin that leaves the checking of tokens to the proxy might go by the one that was not checked.
/// Logins in Redis go by the first token instead, since the origin has only their `forward` headers to read.
const AMBIGUOUS: NotLive = NotLive::Rejected("the request has more than one token");

pub(crate) struct Sessions {
    pub(crate) settings: SessionSettings,
    source: Source,
}

enum Source {
    Jwt(Jwt),
    Lookup(Box<Lookup>),
    Logins(Logins),
}

/// What `explain` says about a request's token.
#[derive(Serialize)]
pub(crate) struct SessionReport {
    live: bool,
    why: &'static str,
    /// For a JWT that is not live, these are what it says of itself, unverified.
    claims: Option<Value>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SessionError {
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("the lookup has no upstream")]
    NoUpstream,
}

impl Sessions {
    /// Keeps `before`, and all that it remembers, if nothing that it depends on has changed.
    pub(crate) fn start(
        settings: SessionSettings,
        upstreams: &[Arc<Upstream>],
        engine: &Arc<Engine>,
        before: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, SessionError> {
        let is_current = |kept: &&Arc<Self>| match &kept.source {
            _ if kept.settings != settings => false,
            Source::Lookup(lookup) => {
                upstreams.iter().any(|upstream| Arc::ptr_eq(upstream, &lookup.upstream))
            }
            Source::Jwt(_) | Source::Logins(_) => true,
        };
        if let Some(kept) = before.filter(is_current) {
            return Ok(kept.clone());
        }
        let source = match &settings.source {
            SourceSettings::Jwt(jwt) => {
                let before = if let Some(Source::Jwt(jwt)) = before.map(|before| &before.source) {
                    Some(jwt)
                } else {
                    None
                };
                Source::Jwt(Jwt::new(jwt.clone(), engine, before)?)
            }
            SourceSettings::Lookup(lookup) => {
                let upstream = upstreams.iter().find(|upstream| upstream.settings.name == lookup.upstream);
                let upstream = upstream.ok_or(SessionError::NoUpstream)?;
                Source::Lookup(Box::new(Lookup::new(lookup, &settings.place, upstream, engine)))
            }
            SourceSettings::Logins(logins) => {
                Source::Logins(Logins::new(logins.clone(), &engine.fleet.sessions))
            }
        };
        Ok(Arc::new(Self { settings, source }))
    }

    /// Returns once the source's server has been tried, with or without success.
    pub(crate) async fn tried(&self) {
        match &self.source {
            Source::Jwt(jwt) => jwt.tried().await,
            Source::Logins(logins) => logins.tried().await,
            Source::Lookup(_) => {}
        }
    }

    /// The route that the metrics count the source's calls to the origin under, if it makes any.
    pub(crate) fn metrics_route(&self) -> Option<&'static str> {
        matches!(self.source, Source::Lookup(_)).then_some(lookup::ROUTE)
    }

    /// With a JWKS, whether its last reading succeeded and gave a key.
    pub(crate) fn has_current_keys(&self) -> Option<bool> {
        if let Source::Jwt(jwt) = &self.source { jwt.has_current_keys() } else { None }
    }

    /// Whether only the proxy may set this header.
    pub(crate) fn forwards(&self, name: &str) -> bool {
        self.settings.forward.iter().any(|(_, ours)| is_same_name(name.as_bytes(), ours.as_str()))
    }

    /// Whether a token has to be identified even on a route that makes no use of its claims: to
    /// forward them, or to slide its expiry.
    pub(crate) fn has_side_effects(&self) -> bool {
        !self.settings.forward.is_empty()
            || matches!(&self.settings.source, SourceSettings::Logins(logins) if logins.ttl.is_some())
    }

    pub(crate) fn token<'a>(&self, request: &'a HeaderMap) -> Option<Token<'a>> {
        self.settings.place.find(request)
    }

    /// The tag that purges a token's lookup, if tokens are looked up.
    pub(crate) fn tag(&self, token: Token) -> Option<KeyHash> {
        matches!(self.source, Source::Lookup(_)).then(|| KeyHash::tag(Lookup::tag(token).as_bytes()))
    }

    /// The identity of a request's token, if that is known without waiting.
    pub(crate) fn recognise(&self, token: Token, request: &HeaderMap, now: Moment) -> Option<Identity> {
        match &self.source {
            Source::Logins(_) => None,
            _ if token.is_ambiguous => Some(Err(AMBIGUOUS)),
            Source::Jwt(jwt) => jwt.recognise(token, &self.settings.forward, now),
            Source::Lookup(lookup) => lookup.recognise(token, request, now),
        }
    }

    /// `wanted` are the claims that the caller will read. A source may leave the others out.
    pub(crate) async fn identify(&self, request: &HeaderMap, wanted: &[&ClaimName]) -> Identity {
        let (token, forward) = (self.token(request).ok_or(NotLive::NoToken)?, &self.settings.forward);
        match &self.source {
            Source::Logins(logins) => logins.identify(token, forward, wanted).await,
            _ if token.is_ambiguous => Err(AMBIGUOUS),
            Source::Jwt(jwt) => jwt.identify(token, forward).await,
            Source::Lookup(lookup) => lookup.identify(token, request, forward).await,
        }
    }

    /// What a JWT that is not live says, if its signature is good.
    pub(crate) fn signed_claims(&self, request: &HeaderMap) -> Option<Claims> {
        let Source::Jwt(jwt) = &self.source else { return None };
        jwt.signed_claims(self.token(request)?)
    }

    pub(crate) fn report(&self, request: &HeaderMap, identity: &Identity) -> SessionReport {
        let why = match (identity, &self.source) {
            (Ok(_), Source::Jwt(_)) => "the token's signature, times and claims are in order",
            (Ok(_), Source::Lookup(_)) => "the lookup answered 2xx",
            (Ok(_), Source::Logins(_)) => "Redis has a hash under the token's key",
            (Err(NotLive::NoToken), _) => "the request has no token",
            (Err(NotLive::Rejected(why) | NotLive::Unknown(why)), _) => why,
        };
        let claims = match (identity, &self.source) {
            (Ok(session), _) => Some(session.claims.values.clone()),
            (Err(_), Source::Jwt(_)) => self.token(request).and_then(Jwt::unverified_claims),
            (Err(_), _) => None,
        };
        SessionReport { live: identity.is_ok(), why, claims }
    }
}
