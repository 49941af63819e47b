//! Purges as people and programs ask for them, before they become markers in the purge log.

mod target;

pub(crate) use self::target::{MOST_TARGETS, Target};
