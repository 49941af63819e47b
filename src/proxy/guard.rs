//! What may turn a request away before the cache sees it. A route pays only for the guards it uses.

mod bloom;
mod rate_limit;

pub(crate) use self::bloom::Bloom;
pub(crate) use self::rate_limit::RateLimiter;
