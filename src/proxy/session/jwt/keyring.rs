//! A set of keys, and the tokens that it has verified.

use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use super::key::Key;
use super::settings::JwtSettings;
use super::validate::{Validity, validate};
use crate::policy::key::claims::Claims;
use crate::proxy::session::identity::{Forward, Identity, NotLive, Session};
use crate::proxy::session::token::{LONGEST_TOKEN, Token};

const REMEMBERED_BYTES: u64 = 32 << 20;
/// A token that names no `kid` is tried against this many keys at most, so that a forged one stays cheap.
const MOST_TRIES: usize = 8;

pub(super) const UNKNOWN_KEY: NotLive = NotLive::Rejected("the JWKS has no key with the token's kid");
pub(super) const NO_KEY_FITS: NotLive =
    NotLive::Rejected("the token's signature is wrong, and it has no kid to name a key by");
const MALFORMED: NotLive = NotLive::Rejected("the token is not a JWT with a supported algorithm");

/// A changed JWKS makes a new keyring, so a key that is withdrawn takes its tokens with it.
pub(super) struct Keyring {
    pub(super) keys: Vec<Key>,
    /// By the header or cookie as it was sent. Only a token with a good signature gets in.
    verified: Cache<Box<[u8]>, Verified, ByWeight, foldhash::fast::RandomState>,
}

#[derive(Clone)]
struct Verified {
    session: Arc<Session>,
    validity: Validity,
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Box<[u8]>, Verified> for ByWeight {
    fn weight(&self, token: &Box<[u8]>, verified: &Verified) -> u64 {
        (token.len() + size_of::<Verified>() + verified.session.weight()) as u64
    }
}

impl Keyring {
    pub(super) fn new(keys: Vec<Key>) -> Self {
        let hasher = foldhash::fast::RandomState::default();
        Self {
            keys,
            verified: Cache::with(4096, REMEMBERED_BYTES, ByWeight, hasher, DefaultLifecycle::default()),
        }
    }

    pub(super) fn identify(
        &self,
        token: Token,
        settings: &JwtSettings,
        forward: &Forward,
        now: SystemTime,
    ) -> Identity {
        if let Some(Verified { session, validity }) = self.verified.get(token.sent) {
            return validity.check(now).map(|()| session);
        }
        let claims = self.signed_claims(token)?;
        let validity = validate(&claims, settings)?;
        validity.check(now)?;
        let session = Arc::new(Session::new(claims, validity.lifetime(), forward));
        self.verified.insert(token.sent.into(), Verified { session: session.clone(), validity });
        Ok(session)
    }

    /// The token's claims, if one of the keys has signed it.
    pub(super) fn signed_claims(&self, token: Token) -> Result<Claims, NotLive> {
        let (scheme, token) = split(token).ok_or(NotLive::TOO_LONG)?;
        let header = jsonwebtoken::decode_header(token).map_err(|_| MALFORMED)?;
        let (message, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|_| MALFORMED)?;
        // RFC 7515 §4.1.11
        if header.crit.is_some() {
            return Err(NotLive::Rejected("the token's header has crit, and no extension is supported"));
        }
        let mut named = self.keys.iter().filter(|key| key.answers_to(header.kid.as_deref())).peekable();
        named.peek().ok_or(UNKNOWN_KEY)?;
        let mut fitting =
            named.filter(|key| key.algorithms().contains(&header.alg)).take(MOST_TRIES).peekable();
        fitting.peek().ok_or(NotLive::Rejected("the token's algorithm is not one that its key is for"))?;
        if !fitting.any(|key| key.verifies(header.alg, message.as_bytes(), &signature)) {
            let wrong = NotLive::Rejected("the token's signature is wrong");
            return Err(if header.kid.is_some() { wrong } else { NO_KEY_FITS });
        }
        let values = jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(|_| MALFORMED)?;
        Ok(Claims { values, scheme: scheme.into() })
    }
}

/// The scheme and the token. `DPoP` is not among the schemes, since such a token is no good without its proof.
pub(super) fn split(token: Token<'_>) -> Option<(&str, &str)> {
    token.split(&["bearer", "jwt", "token"], LONGEST_TOKEN)
}
