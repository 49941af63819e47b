//! Scenarios that drive the real binary against real Redis servers and a scripted origin.
//!
//! `redis-server` must be on the `PATH`; `HERDLESS_TEST_REDIS` names another program, such as Valkey's.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod harness;

mod cache;
mod embed;
mod fleet;
mod http;
mod policy;
mod proxy;
mod purge;
mod route;
mod server;
mod telemetry;
