//! Every caching decision, with no I/O and no clock: time is an argument.

pub(crate) mod backoff;
pub(crate) mod comparison;
pub(crate) mod conditional;
pub(crate) mod error_body;
pub(crate) mod etag;
pub(crate) mod exchange;
pub(crate) mod freshness;
pub(crate) mod graphql;
pub(crate) mod key;
pub(crate) mod outcome;
pub(crate) mod record;
pub(crate) mod rules;
pub(crate) mod storable;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod write;

#[cfg(test)]
pub(crate) use self::testing::{headers, seeded};
