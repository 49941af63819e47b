//! A token bucket for each client of a route: in Redis, or in this process while Redis is away.

use std::net::IpAddr;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use quick_cache::unsync::Cache;

use crate::clock::Moment;
use crate::fleet::Limits;
use crate::policy::key::KeyParts;
use crate::policy::outcome::{Failure, Reason};
use crate::route::RateLimit;

/// Past this many clients, the quietest are forgotten and so get a full bucket.
const MOST_CLIENTS: usize = 100_000;

pub(crate) struct RateLimiter {
    limits: Limits,
    /// When each bucket will be full again. Made at its first use.
    local: Mutex<Option<Cache<blake3::Hash, Moment>>>,
}

impl RateLimiter {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, local: Mutex::default() }
    }

    pub(crate) async fn admit(
        &self,
        route: &str,
        limit: &RateLimit,
        request: &HeaderMap,
        client: IpAddr,
    ) -> Result<(), Failure> {
        let bucket = bucket(route, limit, request, client);
        let interval = (limit.rate.period / limit.rate.count).max(Duration::from_micros(1));
        let shared = self.limits.take_token(&bucket, interval, limit.burst).await;
        let wait = shared.unwrap_or_else(|_| self.take_token(bucket, interval, limit.burst, Moment::now()));
        if wait.is_zero() { Ok(()) } else { Err(Failure::retry_after(Reason::RateLimited, wait)) }
    }

    /// GCRA, as in `bucket.lua`. Returns how long until there is a token, so zero is yes.
    fn take_token(&self, bucket: blake3::Hash, interval: Duration, burst: u32, now: Moment) -> Duration {
        let mut local = self.local.lock();
        let buckets = local.get_or_insert_with(|| Cache::new(MOST_CLIENTS));
        let full_at = buckets.get(&bucket).map_or(now, |&at| at.max(now)) + interval;
        let wait = full_at.since(now + interval.saturating_mul(burst));
        if wait.is_zero() {
            buckets.insert(bucket, full_at);
        }
        wait
    }
}

/// A hash, since the header may be a credential. A client without the header goes by its address.
fn bucket(route: &str, limit: &RateLimit, request: &HeaderMap, client: IpAddr) -> blake3::Hash {
    let mut parts = KeyParts::default();
    parts.push(route);
    match (limit.by.as_ref().and_then(|name| request.get(name)), client) {
        (Some(value), _) => parts.push_list([b"header", value.as_bytes()]),
        (None, IpAddr::V4(address)) => parts.push(address.octets()),
        // One subscriber has a whole /64.
        (None, IpAddr::V6(address)) => parts.push(&address.octets()[..8]),
    }
    blake3::hash(parts.as_bytes())
}
