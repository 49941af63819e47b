//! What a source can say about a token.

use std::sync::{Arc, OnceLock};

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::token::Token;
use crate::clock::Moment;
use crate::policy::key::Permissions;
use crate::policy::key::claims::{ClaimName, Claims};
use crate::policy::key::owner::token_tag;
use crate::policy::record::entry::Metadata;
use crate::purge::marker::PurgeKeys;
use crate::purge::mirror::{Mirror, PurgeStatus};

/// Claims, each with the header that carries it to the origin.
pub(super) type Forward = [(ClaimName, HeaderName)];

pub(crate) type Identity = Result<Arc<Session>, NotLive>;

/// What is known of a live token.
pub(crate) struct Session {
    pub(crate) claims: Arc<Claims>,
    /// The `forward` headers that the session has values for.
    pub(crate) forwarded: Vec<(HeaderName, HeaderValue)>,
    /// A hash of the claims, if they are from an inquiry that gave every one that it was made for.
    pub(super) digest: Option<Permissions>,
    /// Whether the token's tag was in the purge log at first sight, and what shows a later purge of it.
    refusal: OnceLock<(bool, Metadata)>,
}

/// Each text is for the operator, and never quotes the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NotLive {
    NoToken,
    /// The source says that the token is no good.
    Rejected(&'static str),
    /// The source cannot say.
    Unknown(&'static str),
}

impl NotLive {
    pub(super) const TOO_LONG: Self = Self::Rejected("the token is empty, too long or not text");
}

impl Session {
    pub(super) fn new(claims: Claims, forward: &Forward) -> Self {
        // A value with a line break in it is left out.
        let header = |(claim, name): &(ClaimName, HeaderName)| {
            let value = claims.get(claim)?;
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            Some((name.clone(), HeaderValue::from_bytes(text.as_bytes()).ok()?))
        };
        let forwarded = forward.iter().filter_map(header).collect();
        Self::with_headers(claims, forwarded)
    }

    pub(super) fn with_headers(claims: Claims, forwarded: Vec<(HeaderName, HeaderValue)>) -> Self {
        Self { claims: Arc::new(claims), forwarded, digest: None, refusal: OnceLock::new() }
    }

    pub(super) fn with_digest(self, digest: Option<Permissions>) -> Self {
        Self { digest, ..self }
    }

    /// Whether the purge log says that the origin has answered the token with 401. Until a purge
    /// matches the token, this takes no lock.
    pub(super) fn was_refused(&self, token: Token, purges: &Mirror) -> bool {
        let (at_first, since) = self.refusal.get_or_init(|| {
            let (stamp, tag) = (purges.stamp(), token_tag(token.sent));
            let keys = PurgeKeys { path: Box::default(), hashes: [tag].into() };
            (purges.contains(tag.into()), Metadata::new(Moment::now(), stamp, keys))
        });
        let is_logged = || since.purge_keys.hashes.iter().any(|&tag| purges.contains(tag.into()));
        *at_first || (since.purge_status(purges) != PurgeStatus::Live && is_logged())
    }

    /// Roughly the bytes that it keeps allocated.
    pub(super) fn weight(&self) -> usize {
        let forwarded = self.forwarded.iter().map(|(_, value)| size_of::<HeaderValue>() * 2 + value.len());
        size_of::<Self>() + weight(&self.claims.values) + forwarded.sum::<usize>()
    }
}

fn weight(value: &Value) -> usize {
    /// A map allocates room for eleven fields at a time.
    const MAP_NODE: usize = 640;
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(members) => members.iter().map(weight).sum(),
            Value::Object(fields) => {
                MAP_NODE + fields.iter().map(|(name, value)| 32 + name.len() + weight(value)).sum::<usize>()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        }
}
