//! The transport to Redis, and the only module that knows the client library, fred.
//!
//! It knows nothing of caching. A [`Link`] keeps a [`Connection`] up, and every call on that either
//! answers in time or fails with a [`RedisError`], so that its caller can go on without Redis.

mod batch;
mod bounded;
#[cfg(not(test))]
mod client;
mod commands;
mod connection;
mod dial;
mod error;
mod link;
mod liveness;
mod script;
mod sentinel;
mod settings;
#[cfg(test)]
pub(crate) mod simulated;
mod subscription;
mod value;

pub(crate) use self::batch::Batcher;
pub(crate) use self::commands::Commands;
pub(crate) use self::connection::{Connection, Purpose};
pub(crate) use self::error::RedisError;
pub(crate) use self::link::{Health, Link};
pub(crate) use self::script::Script;
pub(crate) use self::settings::{RedisSettings, RedisUrl};
#[cfg(test)]
use self::simulated::client;
pub(crate) use self::subscription::{Message, Subscription};
pub(crate) use self::value::{Value, args};
