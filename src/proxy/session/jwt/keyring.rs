//! A set of keys, and the tokens that it has verified.

use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use super::key::{Key, algorithm};
use super::settings::JwtSettings;
use super::validate::{Validity, validate};
use crate::policy::key::claims::{Claims, jwt_parts};
use crate::proxy::session::identity::{Forward, NotLive, Session};
use crate::proxy::session::token::{LONGEST_TOKEN, Token};

const REMEMBERED_BYTES: u64 = 32 << 20;
/// A token that names no `kid` is tried against this many keys at most, so that a forged one stays cheap.
const MOST_TRIES: usize = 8;

const MALFORMED: NotLive = NotLive::Rejected("the token is not a JWT with a supported algorithm");

/// Stands for the key that a token was signed with: its `kid`, or if it has none, the token itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct KeyName(blake3::Hash);

impl KeyName {
    pub(super) fn of(text: &str) -> Self {
        Self(blake3::hash(text.as_bytes()))
    }
}

/// Why a keyring does not take a token for live.
pub(super) struct Unverified {
    pub(super) why: NotLive,
    /// Set if a newer JWKS could change that, by having this key.
    pub(super) lacks: Option<KeyName>,
}

impl From<NotLive> for Unverified {
    fn from(why: NotLive) -> Self {
        Self { why, lacks: None }
    }
}

/// A token with a good signature.
pub(super) struct Signed {
    /// The `typ` in its header.
    kind: Option<String>,
    pub(super) claims: Claims,
}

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
    ) -> Result<Arc<Session>, Unverified> {
        if let Some(Verified { session, validity }) = self.verified.get(token.sent) {
            return Ok(validity.check(now).map(|()| session)?);
        }
        let Signed { kind, claims } = self.open(token)?;
        let validity = validate(kind.as_deref(), &claims, settings)?;
        validity.check(now)?;
        let session = Arc::new(Session::new(claims, forward));
        self.verified.insert(token.sent.into(), Verified { session: session.clone(), validity });
        Ok(session)
    }

    /// What the token says, if one of the keys has signed it.
    pub(super) fn open(&self, token: Token) -> Result<Signed, Unverified> {
        let (scheme, token) = split(token).ok_or(NotLive::TOO_LONG)?;
        let (header, values) = jwt_parts(token.as_bytes()).ok_or(MALFORMED)?;
        let algorithm = header["alg"].as_str().and_then(algorithm).ok_or(MALFORMED)?;
        let (message, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|_| MALFORMED)?;
        // RFC 7515 §4.1.11
        if !header["crit"].is_null() {
            return Err(
                NotLive::Rejected("the token's header has crit, and no extension is supported").into()
            );
        }
        let id = header["kid"].as_str();
        let lacking =
            |why| Unverified { why: NotLive::Rejected(why), lacks: Some(KeyName::of(id.unwrap_or(token))) };
        let mut named = self.keys.iter().filter(|key| key.answers_to(id)).peekable();
        named.peek().ok_or_else(|| lacking("the JWKS has no key with the token's kid"))?;
        let mut fitting =
            named.filter(|key| key.algorithms().contains(&algorithm)).take(MOST_TRIES).peekable();
        fitting.peek().ok_or(NotLive::Rejected("the token's algorithm is not one that its key is for"))?;
        if !fitting.any(|key| key.verifies(algorithm, message.as_bytes(), &signature)) {
            return Err(match id {
                Some(_) => NotLive::Rejected("the token's signature is wrong").into(),
                None => lacking("the token's signature is wrong, and it has no kid to name a key by"),
            });
        }
        let claims = Claims { values, scheme: scheme.into() };
        Ok(Signed { kind: header["typ"].as_str().map(String::from), claims })
    }
}

/// The scheme and the token. `DPoP` is not among the schemes, since such a token is no good without its proof.
pub(super) fn split(token: Token<'_>) -> Option<(&str, &str)> {
    token.split(&["bearer", "jwt", "token"], LONGEST_TOKEN)
}
