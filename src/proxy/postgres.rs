//! Purges for the changes that are committed in PostgreSQL.
//!
//! Triggers write tags to an outbox table, in the transaction that changes the rows. Reading the outbox does
//! not change it, so any number of fleets can. Each fleet keeps a cursor, which it moves only once its purge
//! log has the tags. So a crash at any point repeats a purge, and never loses one.
//!
//! | file | owns |
//! |---|---|
//! | `schema`, `trigger`, `script` | the settings, and the SQL that installs them |
//! | `outbox` | the queries that a running instance makes, and what their results purge |
//! | `relay`, `reader`, `upkeep`, `status` | the task that makes those queries, and its state |

#[cfg_attr(not(feature = "postgres"), path = "postgres/no_connection.rs")]
mod connection;
mod error;
mod outbox;
mod reader;
mod relay;
mod schema;
mod script;
mod settings;
mod sql;
mod status;
mod trigger;
mod upkeep;

pub(crate) use self::connection::PostgresUrl;
pub(crate) use self::relay::Relay;
pub(crate) use self::schema::{Column, Schema, WatchedTable};
pub(crate) use self::settings::PostgresSettings;
pub(crate) use self::sql::Name;
pub(crate) use self::status::PostgresHealth;
