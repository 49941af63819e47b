//! GraphQL: which requests are queries, what their responses hold, and queries that are named by a hash.

mod batch;
pub(crate) mod entities;
mod names;
mod objects;
mod operation;
pub(crate) mod persisted;

pub(crate) use self::names::FieldNames;
pub(crate) use self::operation::{Operation, Reading, has_data, has_errors, was_executed};
