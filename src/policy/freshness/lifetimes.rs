//! How long an entry is kept, is fresh, and may be served stale.

use std::time::Duration;

/// `ttl` and `refresh` count from when the entry was stored. The three stale windows count from
/// the end of `refresh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lifetimes {
    /// How long the entry is kept.
    pub(crate) ttl: Duration,
    /// How long it is fresh.
    pub(crate) refresh: Duration,
    /// How old the response already was when it was stored (RFC 9111 §4.2.3).
    pub(crate) initial_age: Duration,
    /// How long it may be served stale while a refresh is under way.
    pub(crate) while_refreshing: Duration,
    /// How long it may be served stale when the origin answers with an error.
    pub(crate) if_error: Duration,
    /// How long it may be served stale when the origin does not answer.
    pub(crate) if_unreachable: Duration,
}
