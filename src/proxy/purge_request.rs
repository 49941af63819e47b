//! Purges as people and programs ask for them, before they become markers in the purge log.

mod error;
mod pattern;
mod request;
mod target;
pub(crate) mod varnish;

pub(crate) use self::request::{PurgeRequest, status_of};
pub(crate) use self::target::{MOST_TARGETS, Target};
