//! Finds a request's token, and puts it to the one source that is configured.

use std::sync::Arc;

use http::HeaderMap;
use serde::Serialize;
use serde_json::Value;

use super::asker::Asker;
use super::identity::{Identity, NotLive, Session};
use super::inquiry::Authority;
use super::jwt::Jwt;
use super::logins::Logins;
use super::lookup::{self, Lookup};
use super::settings::{SessionSettings, SourceSettings};
use super::token::Token;
use crate::cache::Engine;
use crate::clock::Moment;
use crate::http::fields::is_same_name;
use crate::policy::key::claims::{ClaimName, Claims};
use crate::policy::key::owner::token_tag;
use crate::policy::outcome::Reason;
use crate::purge::marker::KeyHash;
use crate::purge::mirror::{Mirror, Stamp};
use crate::route::Routes;

/// An origin that leaves the checking of tokens to the proxy might go by the one that was not checked.
/// Logins in Redis go by the first token instead, since the origin has only their `forward` headers to read.
const AMBIGUOUS: NotLive = NotLive::Rejected("the request has more than one token");

pub(crate) struct Sessions {
    pub(crate) settings: SessionSettings,
    source: Source,
}

enum Source {
    Jwt(Jwt),
    Lookup(Lookup),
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
    /// Keeps `before`, and all that it remembers, if its settings are the same. Lookups are remembered by the engine.
    pub(crate) fn start(
        settings: SessionSettings,
        routes: &Routes,
        authorities: &[Authority],
        engine: &Arc<Engine>,
        before: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, SessionError> {
        let is_current =
            |kept: &&Arc<Self>| kept.settings == settings && !matches!(kept.source, Source::Lookup(_));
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
                let authority =
                    authorities.iter().find(|known| known.upstream.settings.name == lookup.upstream);
                let authority = authority.ok_or(SessionError::NoUpstream)?;
                Source::Lookup(Lookup::new(lookup, &settings.place, &settings.forward, routes, authority))
            }
            SourceSettings::Logins(logins) => {
                if logins.redis.is_none() {
                    engine.fleet.shares.keep_room_for_logins();
                }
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
        matches!(self.source, Source::Lookup(_)).then(|| token_tag(token.sent))
    }

    /// The identity of a request's token, if that is known without waiting.
    pub(crate) fn recognise(&self, token: Token, asker: Asker, now: Moment) -> Option<Identity> {
        match &self.source {
            Source::Logins(_) => None,
            _ if token.is_ambiguous => Some(Err(AMBIGUOUS)),
            Source::Jwt(jwt) => jwt.recognise(token, &self.settings.forward, now),
            Source::Lookup(lookup) => lookup.recognise(token, asker, now),
        }
    }

    /// `wanted` are the claims that the caller will read. A source may leave the others out.
    pub(crate) async fn identify(&self, asker: Asker<'_>, wanted: &[&ClaimName]) -> Identity {
        let (token, forward) =
            (self.token(&asker.head.headers).ok_or(NotLive::NoToken)?, &self.settings.forward);
        match &self.source {
            Source::Logins(logins) => logins.identify(token, forward, wanted).await,
            _ if token.is_ambiguous => Err(AMBIGUOUS),
            Source::Jwt(jwt) => jwt.identify(token, forward).await,
            Source::Lookup(lookup) => lookup.identify(token, asker).await,
        }
    }

    /// Asks the source again whether the request's token is live, and has the same values for `names`.
    pub(crate) async fn confirm(
        &self,
        asker: Asker<'_>,
        names: &[&ClaimName],
        since: Stamp,
    ) -> Result<(), Reason> {
        let Some(before) = &asker.context.key.claims else { return Ok(()) };
        let agrees = |now: &Session| {
            names
                .iter()
                .copied()
                .chain(ClaimName::always_read())
                .all(|name| now.claims.get(name) == before.get(name))
        };
        let holds = match &self.source {
            Source::Lookup(lookup) => lookup.confirm(asker, since, agrees).await,
            _ => self.identify(asker, names).await.is_ok_and(|now| agrees(&now)),
        };
        match self.source {
            _ if holds => Ok(()),
            Source::Jwt(_) => Err(Reason::TokenExpired),
            _ => Err(Reason::Unconfirmed),
        }
    }

    /// Whether the origin has answered a live JWT with 401, as when it has revoked it. The other
    /// sources know of a logout themselves.
    pub(crate) fn was_refused(&self, token: Token, session: &Session, purges: &Mirror) -> bool {
        matches!(self.source, Source::Jwt(_)) && session.was_refused(token, purges)
    }

    /// What a JWT that is not live says, if its signature is good.
    pub(crate) fn signed_claims(&self, request: &HeaderMap) -> Option<Claims> {
        let Source::Jwt(jwt) = &self.source else { return None };
        jwt.signed_claims(self.token(request)?)
    }

    pub(crate) fn report(&self, request: &HeaderMap, identity: &Identity, purges: &Mirror) -> SessionReport {
        let is_refused = self
            .token(request)
            .zip(identity.as_ref().ok())
            .is_some_and(|(token, session)| self.was_refused(token, session, purges));
        let why = match (identity, &self.source) {
            _ if is_refused => "the origin has answered the token with 401",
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
        SessionReport { live: identity.is_ok() && !is_refused, why, claims }
    }
}
