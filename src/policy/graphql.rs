//! GraphQL: which requests are queries, what their responses hold, and queries that are named by a hash.

mod batch;
pub(crate) mod entities;
mod operation;
pub(crate) mod persisted;

pub(crate) use self::operation::{Operation, has_errors, operation, was_executed};
