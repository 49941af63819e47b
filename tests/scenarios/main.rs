//! Scenarios that drive the real binary against real Redis servers and a scripted origin.
//!
//! `redis-server` must be on the `PATH`; `HERDLESS_TEST_REDIS` names another program, such as Valkey's.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod harness;

mod admin;
mod blame;
mod bloom;
mod cli;
mod compression;
mod failed_fetches;
mod faults;
mod forwarding;
mod history;
mod keys;
mod library;
mod lifecycle;
mod limits;
mod locks;
mod mounted;
mod origin_freshness;
mod origin_protection;
mod outside_the_key;
mod persisted_queries;
mod postgres;
mod posts;
mod purging;
mod rate_limit;
mod reading_along;
mod reload;
mod roster;
mod route_settings;
mod session;
mod shadow;
mod sharing;
mod shop;
mod shutdown;
mod spellings;
mod streaming;
mod tls;
mod topologies;
mod traces;
mod upgrade;
mod validators;
mod variants;
mod varnish_plugins;
mod verifying;
mod warm;
