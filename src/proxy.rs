//! The `proxy` feature: the engine in front of HTTP upstreams, configured in TOML.

pub(crate) mod config;
pub(crate) mod gateway;
pub(crate) mod guard;
pub(crate) mod list;
pub(crate) mod postgres;
pub(crate) mod purge_request;
pub(crate) mod running;
pub(crate) mod session;
pub(crate) mod upstream;
pub(crate) mod warm;
