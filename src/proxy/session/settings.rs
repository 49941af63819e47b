//! The settings of `[session]`.

use std::fmt;

use http::HeaderName;

use super::jwt::{JwtSettings, KeySource};
use super::logins::LoginSettings;
use super::lookup::LookupSettings;
use super::token::TokenPlace;
use crate::policy::key::claims::ClaimName;

/// No `Debug`: a source may hold secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct SessionSettings {
    pub(crate) place: TokenPlace,
    /// Claims, each with the header that carries it to the origin.
    pub(crate) forward: Vec<(ClaimName, HeaderName)>,
    pub(crate) source: SourceSettings,
}

#[derive(Clone, PartialEq)]
pub(crate) enum SourceSettings {
    Jwt(JwtSettings),
    Lookup(LookupSettings),
    Logins(LoginSettings),
}

impl SessionSettings {
    /// What gives claims their meaning. It is part of the fingerprint of a route that is keyed on
    /// claims, because tenant 7 of one issuer is not tenant 7 of another.
    pub(crate) fn scope(&self) -> Vec<String> {
        let source = match &self.source {
            SourceSettings::Jwt(jwt) => {
                // Where a provider's tokens have no `aud`, the required claims say whom they are for.
                let is_stand_in = jwt.audiences.is_empty() && matches!(jwt.keys, KeySource::Jwks(_));
                let required = jwt.require.iter().filter(|_| is_stand_in);
                let required = required.map(|(claim, value)| format!("{claim}={value}"));
                let audiences: Vec<_> = jwt.audiences.iter().cloned().chain(required).collect();
                format!("jwt {} for {}", jwt.issuers.join(" "), audiences.join(" "))
            }
            SourceSettings::Lookup(lookup) => format!("lookup {} at {}", lookup.path, lookup.upstream),
            SourceSettings::Logins(logins) => format!("key {}", logins.key.0),
        };
        let forward = self.forward.iter().map(|(claim, name)| format!("{claim} as {name}"));
        [self.place.to_string(), source].into_iter().chain(forward).collect()
    }
}

/// For `herdless check`, and so without secrets.
impl fmt::Display for SourceSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Jwt(jwt) => jwt.fmt(f),
            Self::Lookup(lookup) => lookup.fmt(f),
            Self::Logins(logins) => logins.fmt(f),
        }
    }
}
