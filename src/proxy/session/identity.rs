//! What a source can say about a token.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::policy::freshness::claims_lifetime::ClaimsLifetime;
use crate::policy::key::claims::{ClaimName, Claims};

/// Claims, each with the header that carries it to the origin.
pub(super) type Forward = [(ClaimName, HeaderName)];

pub(crate) type Identity = Result<Arc<Session>, NotLive>;

/// What is known of a live token.
pub(crate) struct Session {
    pub(crate) claims: Arc<Claims>,
    pub(crate) lifetime: ClaimsLifetime,
    /// The `forward` headers that the session has values for.
    pub(crate) forwarded: Vec<(HeaderName, HeaderValue)>,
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
    pub(super) fn new(claims: Claims, lifetime: ClaimsLifetime, forward: &Forward) -> Self {
        // A value with a line break in it is left out.
        let header = |(claim, name): &(ClaimName, HeaderName)| {
            let value = claims.get(claim)?;
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            Some((name.clone(), HeaderValue::from_bytes(text.as_bytes()).ok()?))
        };
        Self { forwarded: forward.iter().filter_map(header).collect(), claims: Arc::new(claims), lifetime }
    }

    /// Roughly the bytes that it keeps allocated.
    pub(super) fn weight(&self) -> usize {
        let forwarded = self.forwarded.iter().map(|(_, value)| size_of::<HeaderValue>() * 2 + value.len());
        weight(&self.claims.values) + forwarded.sum::<usize>()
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
