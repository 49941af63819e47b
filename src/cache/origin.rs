//! The seam between the cache and whatever is behind it: an upstream, a tower service or a loader.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tokio_util::sync::CancellationToken;

use crate::http::body::Body;
use crate::policy::outcome::Failure;
use crate::tasks::Place;

pub(crate) trait Origin: Send + Sync + 'static {
    /// Sends a request, and resolves when the head of its response has arrived. The call counts towards
    /// `client`'s share of the origin's limits.
    fn send(
        &self,
        request: Request<Body>,
        client: IpAddr,
        turn: Turn,
    ) -> BoxFuture<'_, Result<OriginResponse, Failure>>;

    /// Takes a place in the origin's concurrency limit, if one is free now.
    fn try_reserve(&self, _client: IpAddr) -> Option<Permit> {
        Some(Permit::UNLIMITED)
    }

    /// Queues for a place in the origin's concurrency limit. This is apart from [`Self::send`] so
    /// that a fill can queue without holding a lock that the rest of the fleet is waiting for.
    fn reserve(&self, _client: IpAddr) -> BoxFuture<'_, Result<Permit, Failure>> {
        Box::pin(std::future::ready(Ok(Permit::UNLIMITED)))
    }

    /// The longest that the origin may stay silent during a call.
    fn timeout(&self) -> Duration;

    /// The longest that a call may wait for its turn.
    fn queue_timeout(&self) -> Duration {
        Duration::ZERO
    }
}

pub(crate) struct OriginResponse {
    pub(crate) response: Response<Body>,
    /// The request is a write that was sent twice because its connection broke. The first attempt
    /// may have taken effect, even if this response is a refusal.
    pub(crate) was_resent: bool,
}

impl From<Response<Body>> for OriginResponse {
    fn from(response: Response<Body>) -> Self {
        Self { response, was_resent: false }
    }
}

/// How a call gets its turn at an origin that limits its concurrency or its rate.
pub(crate) enum Turn {
    /// Wait for both limits, up to the origin's queue timeout.
    Queue,
    /// The same for a write. If the token is cancelled before it has been sent, its client has gone,
    /// and it fails as [`Reason::ClientGone`](crate::policy::outcome::Reason::ClientGone).
    QueueUnless(CancellationToken),
    /// Fail if either limit would mean a wait. For a client that has a stale copy to fall back on.
    FailFast,
    /// Use a place that was reserved at this origin. The call may still wait for the rate limit.
    Reserved(Permit),
}

impl Turn {
    pub(crate) fn client_gone(&self) -> Option<CancellationToken> {
        if let Self::QueueUnless(client_gone) = self { Some(client_gone.clone()) } else { None }
    }
}

/// A place in an origin's concurrency limit. Dropping it gives the place back.
pub(crate) struct Permit {
    _place: Option<Place>,
}

impl Permit {
    /// What an origin with no concurrency limit hands out.
    const UNLIMITED: Self = Self { _place: None };
}

impl From<Place> for Permit {
    fn from(place: Place) -> Self {
        Self { _place: Some(place) }
    }
}
