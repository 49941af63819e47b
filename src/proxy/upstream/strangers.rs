//! The share of an upstream's limits that lookups and permission checks of unknown credentials may use.
//!
//! Anyone can invent credentials, and each costs the origin a call. Those calls pass this smaller
//! limiter before the upstream's own, so that they leave half of it to everyone else.

use std::net::IpAddr;

use super::limiter::Limiter;
use super::settings::UpstreamSettings;
use crate::cache::Engine;
use crate::cache::origin::{Permit, Turn};
use crate::policy::outcome::Failure;
use crate::route::Rate;

pub(crate) struct Strangers(Limiter);

impl Strangers {
    pub(crate) fn new(upstream: &UpstreamSettings, engine: &Engine) -> Self {
        let halved = |Rate { count, period }| match count {
            1 => Rate { count, period: period * 2 },
            _ => Rate { count: count / 2, period },
        };
        let share = UpstreamSettings {
            max_concurrency: (upstream.max_concurrency / 2).max(1),
            max_queue: upstream.max_queue.div_ceil(2),
            queue_timeout: upstream.queue_timeout,
            rate: upstream.rate.map(halved),
            ..UpstreamSettings::new(&format!("{} for strangers", upstream.name), upstream.urls.clone())
        };
        Self(Limiter::new(&share, engine))
    }

    pub(crate) async fn admit(&self, client: IpAddr) -> Result<Permit, Failure> {
        self.0.admit(Turn::Queue, client).await
    }
}
