//! A Redis and a network for unit tests, which run on Tokio's paused clock and fail by seed.
//!
//! [`client`] takes the place of the one file that calls fred. All the code above it is the real
//! code, and so are the Lua scripts. [`conformance`] checks the store against a real server.

pub(super) mod client;
pub(crate) mod conformance;
mod lua;
mod network;
mod protocol;
mod sorted_set;
mod store;

pub(crate) use self::network::{Network, RoundTrip, Sockets};
pub(crate) use self::protocol::Executed;
