//! The engine: finds a request's entry in memory, in Redis or at the origin, and purges.
//!
//! `serve` sorts requests into hits, lookups, passes and writes. `lookup` is a request's state
//! machine, and `fill` is that of the task which fetches for it. Both keep their decisions in pure
//! functions that take the time. The proxy, the tower layer and the value API all run on this.
//! `load` is a plain get-or-load, for what the proxy remembers of tokens and permissions.

mod backend;
mod backoff;
pub(crate) mod budget;
mod buffer;
mod commits;
mod compress;
mod context;
mod cors;
mod credentials;
mod engine;
mod event;
mod fill;
pub(crate) mod flight;
pub(crate) mod frontend;
mod hold_back;
mod inspect;
mod invalidation;
mod load;
mod loader;
mod lookup;
pub(crate) mod memory;
pub(crate) mod origin;
mod persisted;
mod plain;
mod request;
mod respond;
mod serve;
mod setbacks;
mod spool;
mod tagging;
mod tee;
#[cfg(test)]
mod tests;
mod trim;
mod verify;
mod write;

pub(crate) use self::backend::{Backend, Confirmer};
pub(crate) use self::commits::WaitingWrite;
pub(crate) use self::context::Context;
pub(crate) use self::cors::CorsRequest;
pub(crate) use self::engine::Engine;
pub(crate) use self::event::{Found, Resolution};
pub(crate) use self::inspect::Inspection;
pub(crate) use self::loader::{Loader, NoValue, Terms};
pub(crate) use self::request::{CacheRequest, Intent};
pub(crate) use self::respond::Answer;
