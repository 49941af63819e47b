//! Turns a storable response into an entry.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::entry::{Entry, Metadata};
use crate::http::coding::is_compressible;
use crate::http::fields::{X_CACHE_TTL, date, expose_to_scripts, extend_list, lists};
use crate::policy::freshness::doubt::TrustLimit;
use crate::policy::storable::Storable;
use crate::purge::tags::Tags;

/// A response that is complete and storable, and needs only its [`Metadata`] to be an entry.
pub(crate) struct Draft {
    pub(crate) storable: Storable,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// Those from the route and those from the origin.
    pub(crate) tags: Tags,
    /// How long the origin took.
    pub(crate) cost: Duration,
    /// When it arrived, for a response that has no valid `Date`.
    pub(crate) received: SystemTime,
    pub(crate) limit: Option<TrustLimit>,
}

impl Draft {
    /// Returns the entry, and the headers that were withheld from it for the client that fetched.
    pub(crate) fn into_entry(mut self, metadata: Metadata) -> (Entry, HeaderMap) {
        let headers = &mut self.headers;
        let mut withheld = HeaderMap::new();
        for name in &self.storable.withheld {
            if let header::Entry::Occupied(lines) = headers.entry(name) {
                withheld.extend(lines.remove_entry_mult().1.map(|line| (name.clone(), line)));
            }
        }
        for name in [header::CONTENT_LENGTH, header::AGE, header::TRAILER, X_CACHE_TTL] {
            headers.remove(name);
        }
        // RFC 9110 §6.6.1
        if headers.get(header::DATE).and_then(date).is_none()
            && let Ok(received) = httpdate::fmt_http_date(self.received).try_into()
        {
            headers.insert(header::DATE, received);
        }
        expose_to_scripts(headers);
        let compressible = self.storable.transformable && is_compressible(headers, self.body.len());
        if compressible {
            vary_by_encoding(headers);
        }
        let mut lifetimes = self.storable.lifetimes;
        if let Some(expires) = self.storable.expires {
            lifetimes.ttl = lifetimes.ttl.min(expires.duration_since(self.received).unwrap_or_default());
            lifetimes.refresh = lifetimes.refresh.min(lifetimes.ttl);
        }
        let entry = Entry {
            metadata,
            lifetimes,
            limit: self.limit,
            history: self.storable.history.map(Box::new),
            status: self.status,
            headers: headers.iter().map(|(name, value)| (name.clone(), value.as_bytes())).collect(),
            body: self.body,
            cost: self.cost,
            compressed: compressible.then(OnceLock::new),
        };
        (entry, withheld)
    }
}

/// Tells caches further on that the response's content coding depends on who asks.
pub(crate) fn vary_by_encoding(headers: &mut HeaderMap) {
    if !lists(headers, header::VARY, "accept-encoding") {
        extend_list(headers, header::VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}
