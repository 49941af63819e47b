//! What operators are told about an upstream: its part of `/stats`, and the log of its changes.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use super::balancer::{Balancer, Survey};
use super::discovery::Endpoint;
use crate::address::Address;
use crate::clock::Moment;

#[derive(Serialize)]
pub(crate) struct UpstreamState {
    pub(crate) name: String,
    pub(crate) in_flight: usize,
    pub(crate) queued: usize,
    pub(crate) slow_clients: usize,
    pub(super) max_concurrency: usize,
    /// One for each configured URL, so that metric labels stay the same when addresses change.
    pub(crate) replicas: Vec<UrlState>,
}

#[derive(Serialize)]
pub(crate) struct UrlState {
    pub(crate) url: String,
    /// `open` if the upstream's breaker is, or if every address of this URL is ejected.
    pub(crate) breaker: &'static str,
    addresses: Vec<AddressState>,
}

#[derive(Serialize)]
struct AddressState {
    address: Address,
    in_flight: usize,
    ejected: bool,
}

pub(super) fn url_states(balancer: &Balancer, is_breaker_open: bool, now: Moment) -> Vec<UrlState> {
    let Survey { replicas, best } = balancer.survey(now);
    let state = |endpoint: &Endpoint| {
        let addresses: Vec<_> = (replicas.iter())
            .filter(|(replica, _)| Arc::ptr_eq(&replica.connector, &endpoint.connector))
            .map(|(replica, health)| AddressState {
                address: replica.address.clone(),
                in_flight: health.in_flight,
                ejected: health.is_ejected(best, now),
            })
            .collect();
        let is_ejected = !addresses.is_empty() && addresses.iter().all(|address| address.ejected);
        let breaker = if is_breaker_open || is_ejected { "open" } else { "closed" };
        UrlState { url: endpoint.connector.url.to_string(), breaker, addresses }
    };
    balancer.endpoints.iter().map(state).collect()
}

/// The replicas that the log last reported as ejected.
#[derive(Default)]
pub(super) struct EjectionLog(HashSet<Address>);

impl EjectionLog {
    pub(super) fn update(&mut self, Survey { replicas, best }: &Survey, now: Moment) {
        let logged = std::mem::take(&mut self.0);
        for (replica, health) in replicas {
            let (origin, address) = (&replica.connector.url, &replica.address);
            let is_ejected = health.is_ejected(*best, now);
            match (logged.contains(address), is_ejected) {
                (false, true) if health.has_ever_worked() => {
                    tracing::warn!(%origin, %address, "replica ejected");
                }
                // Names such as `localhost` often have an IPv6 address that nothing listens on.
                (false, true) => tracing::info!(%origin, %address, "replica ejected"),
                (true, false) => tracing::info!(%origin, %address, "replica back in use"),
                _ => {}
            }
            self.0.extend(is_ejected.then(|| address.clone()));
        }
    }
}
