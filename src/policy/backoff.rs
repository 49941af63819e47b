//! Which requests a failed fetch is held against, and for how long.
//!
//! An origin may fail one client alone, as when it answers a scraper with 429. So a failure counts
//! at first only for requests like the one that failed, and for all once an unlike one fails too.

use std::net::IpAddr;

use http::{HeaderMap, StatusCode};

use super::key::KeyParts;
use super::outcome::{Failure, Reason};
use crate::clock::Moment;
use crate::http::fields::is_request_id;
use crate::purge::marker::{KeyHash, PurgeKeys};
use crate::purge::mirror::{LastCheck, Mirror, PurgeStatus, Stamp};

/// A hash of what an origin can tell two requests for one key apart by: their address and headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Likeness(u64);

impl Likeness {
    pub(crate) fn of(client: IpAddr, request: &HeaderMap) -> Self {
        let mut lines: Vec<_> = request.iter().filter(|(name, _)| !is_incidental(name.as_str())).collect();
        lines.sort_by_key(|(name, _)| name.as_str());
        let mut parts = KeyParts::default();
        parts.push(client.to_string());
        parts.push_list(
            lines.into_iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]),
        );
        Self(u64::from_le_bytes(parts.digest()))
    }
}

/// Headers that say nothing about who is asking: those that load balancers and tracers make anew for
/// each request, those that a fill removes, and `Host`, which is in the key if the origin sees it.
fn is_incidental(name: &str) -> bool {
    is_request_id(name)
        || name.starts_with("x-datadog-")
        || matches!(
            name,
            "host"
                | "x-forwarded-for"
                | "forwarded"
                | "via"
                | "baggage"
                | "cf-ray"
                | "x-amz-cf-id"
                | "x-azure-ref"
                | "x-request-start"
                | "x-queue-start"
                | "if-none-match"
                | "if-modified-since"
                | "cache-control"
                | "pragma"
        )
}

/// The requests that a failure counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Like(Likeness),
    Everyone,
}

impl Scope {
    /// The scope of a failure of `request`. `earlier` is that of the key's previous failure, if it still counts.
    pub(crate) fn of(reason: Reason, request: Likeness, earlier: Option<Self>) -> Self {
        // An origin that never saw the request cannot have singled it out.
        let never_arrived = reason == Reason::Unreachable || reason.is_local();
        if never_arrived || earlier.is_some_and(|earlier| earlier != Self::Like(request)) {
            Self::Everyone
        } else {
            Self::Like(request)
        }
    }

    pub(crate) fn covers(self, request: Likeness) -> bool {
        self == Self::Everyone || self == Self::Like(request)
    }
}

/// A time for which a key is not fetched, after a fetch of it has failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backoff {
    pub(crate) status: StatusCode,
    pub(crate) until: Moment,
    pub(crate) scope: Scope,
    /// The position of the purge log before the fetch. A later purge of the key ends the backoff.
    pub(crate) stamp: Stamp,
    /// What the stale entry was known by, since a purge of one of its tags is a purge of the key too.
    pub(crate) stale_hashes: Box<[KeyHash]>,
}

impl Backoff {
    /// Whether it has neither run out nor been ended by a purge. `keys` are those of the request.
    pub(crate) fn holds(&self, keys: &PurgeKeys, purges: &Mirror, now: Moment) -> bool {
        let keys = keys.with(self.stale_hashes.iter().copied());
        now < self.until && purges.purge_status(&keys, self.stamp, &LastCheck::default()) == PurgeStatus::Live
    }

    /// What a request gets in place of a fetch.
    pub(crate) fn failure(&self, now: Moment) -> Failure {
        Failure::answered(Reason::Backoff, self.status, Some(self.until.since(now)))
    }

    /// As Redis stores it: the status, the scope, the position and the hashes, with spaces between.
    pub(crate) fn encode(&self) -> String {
        // No hash is 0, in practice, so that can stand for everyone.
        let scope = if let Scope::Like(Likeness(hash)) = self.scope { hash } else { 0 };
        let numbers = [self.status.as_u16().into(), scope, self.stamp.position]
            .into_iter()
            .chain(self.stale_hashes.iter().map(|hash| hash.0));
        numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn decode(text: &[u8], until: Moment) -> Option<Self> {
        let numbers: Vec<u64> =
            str::from_utf8(text).ok()?.split(' ').map(|word| word.parse().ok()).collect::<Option<_>>()?;
        let ([status, scope, position], hashes) = numbers.split_first_chunk()?;
        Some(Self {
            status: StatusCode::from_u16((*status).try_into().ok()?).ok()?,
            until,
            scope: if *scope == 0 { Scope::Everyone } else { Scope::Like(Likeness(*scope)) },
            stamp: Stamp { position: *position, local_sequence: 0 },
            stale_hashes: hashes.iter().copied().map(KeyHash).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::headers;

    fn likeness(client: u8, lines: &[(&'static str, &str)]) -> Likeness {
        Likeness::of([192, 0, 2, client].into(), &headers(lines))
    }

    #[test]
    fn requests_are_alike_whatever_their_ids_and_the_order_of_their_headers() {
        let (agent, accept) = (("user-agent", "scraper"), ("accept", "*/*"));
        assert_eq!(
            likeness(1, &[agent, accept, ("x-request-id", "1")]),
            likeness(1, &[accept, agent, ("cf-ray", "2")])
        );
        assert_ne!(likeness(1, &[agent]), likeness(2, &[agent]));
        assert_ne!(likeness(1, &[agent]), likeness(1, &[agent, accept]));
    }

    #[test]
    fn a_backoff_comes_back_from_redis_unless_it_is_cut_short() {
        let backoff = Backoff {
            status: StatusCode::TOO_MANY_REQUESTS,
            until: Moment(9),
            scope: Scope::Like(likeness(1, &[])),
            stamp: Stamp { position: 7, local_sequence: 0 },
            stale_hashes: [KeyHash::tag(b"menu")].into(),
        };
        assert_eq!(Backoff::decode(backoff.encode().as_bytes(), Moment(9)), Some(backoff));
        assert_eq!(Backoff::decode(b"503 0", Moment(9)), None);
    }
}
