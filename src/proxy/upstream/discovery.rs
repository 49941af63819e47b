//! Keeps the replicas of each of an upstream's URLs in step with the addresses of its name.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::connector::Connector;
use super::replica::Replica;
use crate::address::Address;

/// The system's resolver does not tell a record's TTL, so names are looked up on a timer.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(2);
/// A name with no address yet is often a container that is starting, so it is tried sooner.
const FIRST_LOOKUP_INTERVAL: Duration = Duration::from_millis(500);
/// The least time between lookups, however many connections fail.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot resolve {host}: {cause}")]
struct Unresolved {
    host: String,
    cause: Arc<io::Error>,
}

/// One of an upstream's URLs.
pub(super) struct Endpoint {
    pub(super) connector: Arc<Connector>,
    replicas: ArcSwap<Vec<Arc<Replica>>>,
    /// How the latest lookup ended. `None` until the first one has.
    lookup: watch::Sender<Option<Result<(), Unresolved>>>,
    lookup_wanted: Notify,
}

impl Endpoint {
    pub(super) fn new(connector: Connector) -> Self {
        let endpoint = Self {
            connector: Arc::new(connector),
            replicas: ArcSwap::default(),
            lookup: watch::Sender::new(None),
            lookup_wanted: Notify::new(),
        };
        if let Some(address) = endpoint.connector.url.literal_address() {
            endpoint.update(Ok(vec![address]));
        }
        endpoint
    }

    pub(super) fn replicas(&self) -> Guard<Arc<Vec<Arc<Replica>>>> {
        self.replicas.load()
    }

    /// Waits for the first lookup, and says why the latest one failed if it did.
    pub(super) async fn resolved(&self) -> io::Result<()> {
        let latest =
            self.lookup.subscribe().wait_for(Option::is_some).await.map_err(io::Error::other)?.clone();
        latest.unwrap_or(Ok(())).map_err(io::Error::other)
    }

    /// Has the name looked up now, and waits for that. Returns at once if the URL has no name.
    pub(super) async fn look_up_again(&self) {
        if self.connector.url.literal_address().is_none() {
            let mut lookups = self.lookup.subscribe();
            self.lookup_wanted.notify_one();
            let _ = lookups.changed().await;
        }
    }

    /// Looks the name up again and again. Returns at once if the URL has an address and no name.
    pub(super) async fn follow_name(&self) {
        let url = &self.connector.url;
        while url.literal_address().is_none() {
            let found = tokio::net::lookup_host((url.host.as_str(), url.port)).await;
            self.update(found.map(|found| found.map(Address::Tcp).collect()));
            let is_known = !self.replicas().is_empty();
            let interval = if is_known { LOOKUP_INTERVAL } else { FIRST_LOOKUP_INTERVAL };
            let _ = tokio::join!(sleep(SHORTEST_INTERVAL), timeout(interval, self.lookup_wanted.notified()));
        }
    }

    /// A replica whose address has gone is dropped, and its connections close as their calls end.
    /// A failed lookup keeps the replicas, so that an outage of DNS is not one of the origin.
    pub(super) fn update(&self, found: io::Result<Vec<Address>>) {
        let url = &self.connector.url;
        let unresolved = |cause| Unresolved { host: url.host.clone(), cause: Arc::new(cause) };
        let outcome = found.map_err(unresolved).map(|mut addresses| {
            addresses.sort_unstable();
            addresses.dedup();
            let known = self.replicas();
            let replica = |address| match known.iter().find(|replica| replica.address == address) {
                Some(replica) => replica.clone(),
                None => Arc::new(Replica::new(self.connector.clone(), address)),
            };
            self.replicas.store(Arc::new(addresses.into_iter().map(replica).collect()));
        });
        let previous = self.lookup.send_replace(Some(outcome.clone()));
        if let (Err(error), None | Some(Ok(()))) = (outcome, previous) {
            tracing::warn!(origin = %url, "{error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::ClientTls;

    fn addresses(hosts: &[u8]) -> Vec<Address> {
        hosts.iter().map(|&host| Address::Tcp(([127, 0, 0, host], 80).into())).collect()
    }

    #[test]
    fn replicas_follow_the_name_and_outlast_a_failed_lookup() {
        let url = "http://origin.test".parse().unwrap();
        let endpoint = Endpoint::new(Connector::new(url, &ClientTls::default()).unwrap());
        endpoint.update(Ok(addresses(&[2, 1, 2])));
        let before: Vec<_> = endpoint.replicas().iter().map(Arc::downgrade).collect();

        endpoint.update(Ok(addresses(&[3, 2])));
        endpoint.update(Err(io::ErrorKind::TimedOut.into()));

        let now: Vec<_> = endpoint.replicas().iter().map(|replica| replica.address.clone()).collect();
        assert_eq!(now, addresses(&[2, 3]));
        assert_eq!(
            before.iter().map(|replica| replica.strong_count() > 0).collect::<Vec<_>>(),
            [false, true]
        );
    }
}
