//! Claims from a signed token (RFC 7519), which is verified here without asking anyone.

mod jwks;
mod key;
mod keyring;
mod settings;
mod validate;

use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwapOption;
use serde_json::Value;

use self::jwks::Jwks;
pub(crate) use self::key::Key;
use self::keyring::{Keyring, Unverified};
pub(crate) use self::settings::{JwksSettings, JwtSettings, KeySource};
use super::identity::{Forward, Identity, NotLive, Session};
use super::token::Token;
use crate::cache::Engine;
use crate::clock::Moment;
use crate::policy::key::claims::{Claims, jwt_parts};

const NO_JWKS: NotLive = NotLive::Unknown("the JWKS has not been read yet; the log says why");

pub(super) struct Jwt {
    settings: JwtSettings,
    /// Empty until a JWKS has been read for the first time.
    keyring: Arc<ArcSwapOption<Keyring>>,
    jwks: Option<Jwks>,
}

impl Jwt {
    /// `before` is the source that this one replaces at a reload. If it read the same JWKS, its keys
    /// serve until that has been read again.
    pub(super) fn new(
        settings: JwtSettings,
        engine: &Engine,
        before: Option<&Self>,
    ) -> Result<Self, rustls::Error> {
        let keys = match &settings.keys {
            KeySource::Secret(key) | KeySource::PublicKey(key) => Some(vec![key.clone()]),
            KeySource::Jwks(_) => before
                .filter(|before| before.settings.keys == settings.keys)
                .and_then(|before| Some(before.keyring.load_full()?.keys.clone())),
        };
        let keyring = Arc::new(ArcSwapOption::from_pointee(keys.map(Keyring::new)));
        let jwks = match &settings.keys {
            KeySource::Jwks(jwks) => Some(Jwks::start(jwks, keyring.clone(), engine)?),
            KeySource::Secret(_) | KeySource::PublicKey(_) => None,
        };
        Ok(Self { settings, keyring, jwks })
    }

    pub(super) async fn tried(&self) {
        if let Some(jwks) = &self.jwks {
            jwks.settled().await;
        }
    }

    /// With a JWKS, whether its last reading succeeded and gave a key.
    pub(super) fn has_current_keys(&self) -> Option<bool> {
        let has_keys = self.keyring.load().as_ref().is_some_and(|keyring| !keyring.keys.is_empty());
        self.jwks.as_ref().map(|jwks| has_keys && !jwks.has_failed())
    }

    fn verify(&self, token: Token, forward: &Forward) -> Result<Arc<Session>, Unverified> {
        self.keyring.load().as_ref().ok_or(NO_JWKS)?.identify(
            token,
            &self.settings,
            forward,
            SystemTime::now(),
        )
    }

    /// The token's identity, unless that depends on a reading of the JWKS which is now under way.
    pub(super) fn recognise(&self, token: Token, forward: &Forward, now: Moment) -> Option<Identity> {
        let unverified = match self.verify(token, forward) {
            Ok(session) => return Some(Ok(session)),
            Err(unverified) => unverified,
        };
        let may_get_key = (unverified.lacks.is_some() || unverified.why == NO_JWKS)
            && self.jwks.as_ref().is_some_and(|jwks| jwks.read_again(unverified.lacks, now));
        (!may_get_key).then(|| Err(self.conclude(&unverified)))
    }

    pub(super) async fn identify(&self, token: Token<'_>, forward: &Forward) -> Identity {
        if let Some(identity) = self.recognise(token, forward, Moment::now()) {
            return identity;
        }
        self.tried().await;
        self.verify(token, forward).map_err(|unverified| self.conclude(&unverified))
    }

    /// A client that gets 401 drops its token, so a key that may only just have been published is no reason to reject one.
    fn conclude(&self, unverified: &Unverified) -> NotLive {
        match self.jwks.as_ref().zip(unverified.lacks) {
            Some((jwks, name)) if !jwks.is_absent(name) => {
                NotLive::Unknown("the token's kid is new, and the JWKS cannot be read again just now")
            }
            _ => unverified.why,
        }
    }

    /// The claims of a token that has a good signature, whatever its times and audience.
    pub(super) fn signed_claims(&self, token: Token) -> Option<Claims> {
        self.keyring.load().as_ref()?.open(token).ok().map(|signed| signed.claims)
    }

    /// What the token says, true or not. This is only for showing an operator.
    pub(super) fn unverified_claims(token: Token) -> Option<Value> {
        jwt_parts(keyring::split(token)?.1.as_bytes()).map(|(_, payload)| payload)
    }
}
