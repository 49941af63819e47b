//! Chooses a replica for each call, and gets a connection to it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use futures_util::stream::{FuturesUnordered, StreamExt};
use smallvec::SmallVec;
use tokio::time::timeout;

use super::connector::{CONNECT_TIMEOUT, Connection, Connector};
use super::discovery::Endpoint;
use super::health::{Grade, Health, HealthSignal};
use super::replica::{Attempt, Replica};
use super::settings::UpstreamSettings;
use crate::address::Address;
use crate::clock::Moment;

/// How long one connection attempt has before the next replica is tried beside it (RFC 8305 §5).
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) struct Balancer {
    pub(super) endpoints: Vec<Endpoint>,
    /// Advances with each call, so that replicas of equal rank take turns.
    rotation: AtomicUsize,
    connect_timeout: Duration,
    idle_timeout: Duration,
}

/// A connection that is ready for one call.
pub(super) struct Checkout {
    pub(super) attempt: Attempt,
    pub(super) connection: Connection,
    pub(super) is_reused: bool,
}

/// The health of every replica at one time.
pub(super) struct Survey {
    pub(super) replicas: SmallVec<[(Arc<Replica>, Health); 4]>,
    pub(super) best: Grade,
}

impl Balancer {
    pub(super) fn new(settings: &UpstreamSettings) -> Result<Self, rustls::Error> {
        let connectors = settings.urls.iter().map(|url| Connector::new(url.clone(), &settings.tls));
        Ok(Self {
            endpoints: connectors.map(|connector| connector.map(Endpoint::new)).collect::<Result<_, _>>()?,
            rotation: AtomicUsize::new(0),
            connect_timeout: settings.timeout.min(CONNECT_TIMEOUT),
            idle_timeout: settings.idle_timeout,
        })
    }

    pub(super) fn survey(&self, now: Moment) -> Survey {
        let mut replicas = SmallVec::<[_; 4]>::new();
        for endpoint in &self.endpoints {
            replicas.extend(endpoint.replicas().iter().map(|replica| (replica.clone(), replica.health())));
        }
        let best = replicas.iter().map(|(_, health)| health.grade(now)).min().unwrap_or(Grade::Unreachable);
        Survey { replicas, best }
    }

    /// A connection to the best replica that accepts one, leaving out those in `tried`.
    pub(super) async fn checkout(&self, tried: &[Address], now: Moment) -> io::Result<Checkout> {
        let (replica, _) = if let Some(choice) = self.choose(tried, now) {
            choice
        } else {
            Box::pin(self.first_lookup()).await?;
            self.choose(tried, now).ok_or_else(none_left)?
        };
        let attempt = replica.begin(now);
        match attempt.replica.pool.take(now).await {
            Some(connection) => Ok(Checkout { attempt, connection, is_reused: true }),
            None => self.connect(attempt, tried).await,
        }
    }

    /// A new connection, to the replica of `attempt` if that accepts in time and else to another.
    pub(super) async fn connect(&self, attempt: Attempt, tried: &[Address]) -> io::Result<Checkout> {
        // Boxed, so that calls which reuse a connection do not carry the room for making one.
        Box::pin(self.race(attempt, tried.to_vec())).await
    }

    /// The best replica that is not in `tried`, and whether it is as good as any.
    fn choose(&self, tried: &[Address], now: Moment) -> Option<(Arc<Replica>, bool)> {
        let Survey { mut replicas, best } = self.survey(now);
        let first_in_turn = self.rotation.fetch_add(1, Ordering::Relaxed).checked_rem(replicas.len())?;
        replicas.rotate_left(first_in_turn);
        let untried = replicas.into_iter().filter(|(replica, _)| !tried.contains(&replica.address));
        let ranked = untried.map(|(replica, health)| (replica, health.rank(best, now)));
        ranked.min_by_key(|(_, rank)| *rank).map(|(replica, (grade, _))| (replica, grade == best))
    }

    /// Connects to one replica after another, without waiting out one that stays silent.
    async fn race(&self, first: Attempt, mut tried: Vec<Address>) -> io::Result<Checkout> {
        let mut next = Some(first);
        let mut racing = FuturesUnordered::new();
        let (mut failure, mut has_looked_up) = (none_left(), false);
        loop {
            let now = Moment::now();
            // A replica that calls avoid is a last resort, and must not outrun a good but distant one.
            let choice = || self.choose(&tried, now).filter(|(_, is_good)| *is_good || racing.is_empty());
            if let Some(attempt) = next.take().or_else(|| Some(choice()?.0.begin(now))) {
                tried.push(attempt.replica.address.clone());
                racing.push(attempt.connect(self.connect_timeout));
            }
            match timeout(HEAD_START, racing.next()).await {
                Ok(Some(Ok((attempt, connection)))) => {
                    self.pool_the_rest(racing);
                    return Ok(Checkout { attempt, connection, is_reused: false });
                }
                Ok(Some(Err(error))) => failure = error,
                Ok(None) if has_looked_up => return Err(failure),
                // A container that restarts may come back at another address.
                Ok(None) => {
                    has_looked_up = true;
                    let _ = timeout(HEAD_START, self.look_up_again()).await;
                }
                // Its old address may be silent too. The next round tries any new one, so there is no need to wait.
                Err(_head_start_is_over) => self.look_up_again().now_or_never().unwrap_or_default(),
            }
        }
    }

    async fn look_up_again(&self) {
        join_all(self.endpoints.iter().map(Endpoint::look_up_again)).await;
    }

    /// Waits until some URL has an address, or all have failed to get one.
    async fn first_lookup(&self) -> io::Result<()> {
        let lookups = self.endpoints.iter().map(|endpoint| Box::pin(endpoint.resolved()));
        timeout(self.connect_timeout, select_ok(lookups)).await?.map(drop)
    }

    /// Lets the attempts that lost a race run on, for at most the connect timeout. That shows
    /// whether their replicas are unreachable or only slow, and the slow ones' connections get used.
    fn pool_the_rest<F>(&self, mut losers: FuturesUnordered<F>)
    where
        F: Future<Output = io::Result<(Attempt, Connection)>> + Send + 'static,
    {
        if losers.is_empty() {
            return;
        }
        let idle_timeout = self.idle_timeout;
        tokio::spawn(async move {
            while let Some(connected) = losers.next().await {
                if let Ok((mut attempt, connection)) = connected {
                    attempt.signal = HealthSignal::Inconclusive;
                    attempt.replica.pool.put(connection, Moment::now() + idle_timeout);
                }
            }
        });
    }
}

fn none_left() -> io::Error {
    io::Error::other("every replica has been tried")
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;
    use crate::tls::ClientTls;

    #[tokio::test]
    async fn a_call_that_cannot_connect_finds_the_names_new_address() {
        let (new, old) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpSocket::new_v4().unwrap());
        old.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://localhost:{}", new.local_addr().unwrap().port()).parse().unwrap();
        let balancer = Balancer {
            endpoints: vec![Endpoint::new(Connector::new(url, &ClientTls::default()).unwrap())],
            rotation: AtomicUsize::new(0),
            connect_timeout: CONNECT_TIMEOUT,
            idle_timeout: Duration::ZERO,
        };
        let endpoint = &balancer.endpoints[0];
        let call = async {
            endpoint.resolved().await.unwrap();
            endpoint.update(Ok(vec![old.local_addr().unwrap().into()]));
            balancer.checkout(&[], Moment::now()).await.unwrap()
        };

        tokio::select! {
            checkout = call => assert_eq!(checkout.attempt.replica.address.tcp(), new.local_addr().ok()),
            () = endpoint.follow_name() => unreachable!(),
        }
    }
}
