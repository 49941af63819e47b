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
use self::keyring::{Keyring, NO_KEY_FITS, UNKNOWN_KEY};
pub(crate) use self::settings::{JwksSettings, JwtSettings, KeySource};
use super::identity::{Forward, Identity, NotLive};
use super::token::Token;
use crate::cache::Engine;
use crate::clock::Moment;
use crate::policy::key::claims::Claims;

pub(super) struct Jwt {
    settings: JwtSettings,
    /// Empty until a JWKS has been read for the first time.
    keyring: Arc<ArcSwapOption<Keyring>>,
    jwks: Option<Jwks>,
}

impl Jwt {
    /// `before` is the source that this one replaces at a reload. If it read the same JWKS, its keys
    /// serve until that has been read again.
    pub(super) fn new(settings: JwtSettings, engine: &Engine, before: Option<&Self>) -> Result<Self, String> {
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

    fn verify(&self, token: Token, forward: &Forward) -> Identity {
        let keyring = self.keyring.load();
        let keyring =
            keyring.as_ref().ok_or(NotLive::Unknown("the JWKS has not been read yet; the log says why"))?;
        keyring.identify(token, &self.settings, forward, SystemTime::now())
    }

    /// The token's identity, unless that depends on a reading of the JWKS which is now under way.
    pub(super) fn recognise(&self, token: Token, forward: &Forward, now: Moment) -> Option<Identity> {
        let identity = self.verify(token, forward);
        let lacks_key = matches!(identity, Err(UNKNOWN_KEY | NO_KEY_FITS | NotLive::Unknown(_)));
        let may_get_key = lacks_key && self.jwks.as_ref().is_some_and(|jwks| jwks.read_again(now));
        (!may_get_key).then_some(identity)
    }

    pub(super) async fn identify(&self, token: Token<'_>, forward: &Forward) -> Identity {
        if let Some(identity) = self.recognise(token, forward, Moment::now()) {
            return identity;
        }
        self.tried().await;
        self.verify(token, forward)
    }

    /// The claims of a token that has a good signature, whatever its times and audience.
    pub(super) fn signed_claims(&self, token: Token) -> Option<Claims> {
        self.keyring.load().as_ref()?.signed_claims(token).ok()
    }

    /// What the token says, true or not. This is only for showing an operator.
    pub(super) fn unverified_claims(token: Token) -> Option<Value> {
        jsonwebtoken::dangerous::insecure_decode_claims(keyring::split(token)?.1).ok()
    }
}
