//! What a purge is, and the one test of whether it covers a record. There is no I/O and no clock here.
//!
//! `fleet::log` carries purges between instances, and `cache::write` makes them for writes.

pub(crate) mod family;
pub(crate) mod marker;
pub(crate) mod mirror;
pub(crate) mod tags;
