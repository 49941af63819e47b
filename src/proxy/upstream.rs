//! The HTTP client that makes a configured upstream an [`Origin`](crate::cache::origin::Origin).
//!
//! Start at `client`. A call passes the `breaker` and the `limiter`. Then `call` asks the `balancer`
//! for a connection to a replica, which `discovery` found and `health` ranks, and sends the request.
//! `upload` and `download` carry the bodies.

mod address_hint;
mod balancer;
mod breaker;
mod call;
mod client;
mod connector;
mod discovery;
mod download;
mod health;
mod limiter;
mod monitor;
mod pool;
mod queued_write;
mod replica;
mod settings;
mod slow_clients;
mod socket;
mod strangers;
mod transfer_coding;
mod upload;

pub(crate) use self::client::Upstream;
pub(crate) use self::connector::Connector;
pub(crate) use self::monitor::UpstreamState;
pub(crate) use self::settings::{OriginUrl, UpstreamSettings};
pub(crate) use self::strangers::Strangers;
