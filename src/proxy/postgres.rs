//! Purges for writes that never pass the proxy, read from PostgreSQL.
//!
//! Triggers write tags to an outbox table, in the transaction that changes the rows. An instance takes
//! them from there, and deletes them only once the fleet's purge log has them. So a crash at any point
//! repeats a purge, and never loses one.

#[cfg_attr(not(feature = "postgres"), path = "postgres/no_connection.rs")]
mod connection;
mod outbox;
mod relay;
mod schema;
mod sql;

pub(crate) use self::connection::PostgresUrl;
pub(crate) use self::relay::{PostgresHealth, PostgresSettings, Relay};
pub(crate) use self::schema::{Schema, WatchedTable};
pub(crate) use self::sql::Name;
