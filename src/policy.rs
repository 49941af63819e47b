//! Every caching decision, with no I/O and no clock: time is an argument.

pub(crate) mod backoff;
pub(crate) mod claims;
pub(crate) mod claims_lifetime;
pub(crate) mod coding;
pub(crate) mod comparison;
pub(crate) mod conditional;
pub(crate) mod credentials;
pub(crate) mod directives;
pub(crate) mod draft;
pub(crate) mod entry;
pub(crate) mod error_body;
pub(crate) mod etag;
pub(crate) mod exchange;
mod expiry;
pub(crate) mod fields;
pub(crate) mod format;
pub(crate) mod freshness;
pub(crate) mod graphql;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod learning;
pub(crate) mod lifetimes;
pub(crate) mod marker;
pub(crate) mod mirror;
mod only_query;
pub(crate) mod outcome;
pub(crate) mod overrides;
pub(crate) mod path;
pub(crate) mod reuse;
pub(crate) mod rules;
pub(crate) mod storable;
pub(crate) mod stored_headers;
pub(crate) mod tags;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod vary;

#[cfg(test)]
pub(crate) use self::testing::{headers, seeded};
