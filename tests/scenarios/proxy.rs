//! Guards, sessions, upstreams, warming and PostgreSQL.

mod bloom;
mod forwarding;
mod origin_protection;
mod postgres;
mod rate_limit;
mod session;
mod shop;
mod warm;
