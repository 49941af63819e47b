//! The HTTP client that makes a configured upstream an [`Origin`](crate::origin::Origin).

mod breaker;
mod client;
mod exchange;
mod limiter;
mod pool;
mod settings;

pub(crate) use self::client::{Upstream, UpstreamState};
pub(crate) use self::pool::Pool;
pub(crate) use self::settings::{OriginUrl, UpstreamSettings};
