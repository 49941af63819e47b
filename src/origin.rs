//! Whatever is behind the cache, and the HTTP client that makes an upstream one.

mod breaker;
mod exchange;
mod limiter;
mod pool;
mod settings;
mod upstream;

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response};

pub(crate) use self::pool::Pool;
pub(crate) use self::settings::{OriginUrl, UpstreamSettings};
pub(crate) use self::upstream::{Upstream, UpstreamState};
use crate::body::Body;
use crate::policy::outcome::Failure;

pub(crate) type Answered = Result<Response<Body>, Failure>;

pub(crate) trait Origin: Send + Sync + 'static {
    /// Resolves at the answer's head.
    fn send(&self, request: Request<Body>, patience: QueuePolicy) -> BoxFuture<'_, Answered>;

    /// The longest that it may stay silent.
    fn timeout(&self) -> Duration;

    /// The longest that a call may wait for its turn.
    fn queue_timeout(&self) -> Duration {
        Duration::ZERO
    }
}

/// On the answer to a write that was sent twice, whose first sending may have had effect.
#[derive(Clone)]
pub(crate) struct Resent;

/// Whether a call waits its turn at a busy origin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum QueuePolicy {
    Wait,
    /// The client is better off with the stale copy that is at hand.
    FailFast,
}
