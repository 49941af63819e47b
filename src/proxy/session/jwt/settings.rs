//! The settings of `session.jwt`.

use std::fmt;

use http::uri::PathAndQuery;
use serde_json::Value;

use super::key::Key;
use crate::policy::key::claims::ClaimName;
use crate::proxy::upstream::OriginUrl;
use crate::tls::Certificates;

#[derive(Clone, PartialEq)]
pub(crate) struct JwtSettings {
    pub(crate) keys: KeySource,
    /// A token's `iss` must be one of these, if there are any.
    pub(crate) issuers: Vec<String>,
    /// A token's `aud` must name one of these, if there are any.
    pub(crate) audiences: Vec<String>,
    /// Claims that must have these values. `typ` may also be in the token's header.
    pub(crate) require: Vec<(ClaimName, Value)>,
    /// Whether a token with no `exp` is accepted, and so lives for as long as its key.
    pub(crate) allow_no_exp: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum KeySource {
    Secret(Key),
    PublicKey(Key),
    Jwks(JwksSettings),
}

#[derive(Clone, PartialEq)]
pub(crate) struct JwksSettings {
    pub(crate) server: OriginUrl,
    pub(crate) path: PathAndQuery,
    pub(crate) ca: Certificates,
}

/// The URL without its query, which may hold a secret.
impl fmt::Display for JwksSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.server, self.path.path())
    }
}

impl fmt::Display for JwtSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.keys {
            KeySource::Secret(_) => f.write_str("jwt with a secret")?,
            KeySource::PublicKey(key) => write!(f, "jwt with a public key for {:?}", key.algorithms())?,
            KeySource::Jwks(jwks) => write!(f, "jwt with the keys at {jwks}")?,
        }
        self.issuers.iter().try_for_each(|issuer| write!(f, ", issuer {issuer}"))?;
        self.audiences.iter().try_for_each(|audience| write!(f, ", audience {audience}"))?;
        if self.allow_no_exp {
            f.write_str(", allow_no_exp")?;
        }
        self.require.iter().try_for_each(|(claim, value)| write!(f, ", require {claim} = {value}"))
    }
}
