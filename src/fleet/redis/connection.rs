//! A set of clients to one Redis, which keeps bodies from holding up everything else.
//!
//! Redis answers each socket in order, so a reply waits for all the bytes before it. Sessions,
//! limits and purges therefore have one client, small records another and large ones a third.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::sleep;

use super::bounded::{BoundedClient, IN_FLIGHT};
use super::client::Client;
use super::commands::Commands;
use super::error::RedisError;
use super::liveness::Liveness;
use super::script::Script;
use super::subscription::Subscription;
use super::value::Value;

/// The slowest network that a transfer is waited for on, which is about 4 Mbit/s.
const TIME_PER_BYTE: Duration = Duration::from_micros(2);
/// How often every client pings, so that no firewall or server drops it as idle.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Cache,
    /// Only sessions are looked up, and one client is enough for that.
    Sessions,
}

pub(crate) struct Connection {
    pub(super) liveness: Liveness,
    pub(super) control: Arc<Client>,
    small: BoundedClient,
    large: BoundedClient,
    subscriber: Arc<Client>,
    /// Whether one script may have any keys. Those of a cluster must share a slot.
    pub(super) takes_any_keys: bool,
}

impl Connection {
    /// The most bytes that count as a small record.
    pub(crate) const SMALL: usize = 32 << 10;

    /// Opens the other clients that `purpose` needs, to the Redis that `control` has reached.
    pub(super) async fn around(
        control: Client,
        purpose: Purpose,
        timeout: Duration,
    ) -> Result<Self, RedisError> {
        let control = Arc::new(control);
        let another = async || match purpose {
            Purpose::Cache => Client::open(control.config(), timeout).await.map(Arc::new),
            Purpose::Sessions => Ok(control.clone()),
        };
        let (small, large, subscriber) = tokio::try_join!(another(), another(), another())?;
        Ok(Self {
            liveness: Liveness::new(timeout),
            control,
            small: BoundedClient::new(small),
            large: BoundedClient::new(large),
            subscriber,
            takes_any_keys: false,
        })
    }

    /// Runs a small script for a guard, which decides without Redis once `redis.timeout` has passed.
    pub(crate) async fn eval(
        &self,
        script: &Script,
        keys: &[&str],
        args: Vec<Value>,
    ) -> Result<Value, RedisError> {
        Commands { extension: None, ..self.control() }.eval(script, keys, args).await
    }

    /// For small calls that wait out a slow moment, and fail only if Redis goes away.
    pub(crate) fn control(&self) -> Commands<'_> {
        self.commands(self.control.clone(), 0)
    }

    /// Waits up to `longest_wait` for room to send or receive `bytes`. The result holds that room.
    pub(crate) async fn reserve(
        &self,
        bytes: usize,
        longest_wait: Duration,
    ) -> Result<Commands<'_>, RedisError> {
        let bounded = if bytes <= Self::SMALL { &self.small } else { &self.large };
        let may_batch = self.takes_any_keys && bytes <= Self::SMALL;
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let reservation = bounded.reserve(bytes, longest_wait).await.ok_or(RedisError::Congested)?;
        Ok(Commands {
            may_batch,
            _reservation: Some(reservation),
            ..self.commands(bounded.client(), bytes.max(bounded.in_flight()))
        })
    }

    /// For calls whose callers have each reserved their room.
    pub(super) fn for_batch(&self) -> Commands<'_> {
        self.commands(self.small.client(), self.small.in_flight())
    }

    /// The deadline grows with the `bytes` that a reply may have to wait for. It is well past the
    /// grace period, so that a silence of all of Redis is never blamed on one socket.
    fn commands(&self, client: Arc<Client>, bytes: u32) -> Commands<'_> {
        let extension = self.liveness.grace() * 3 + TIME_PER_BYTE * bytes;
        Commands {
            client,
            liveness: &self.liveness,
            extension: Some(extension),
            may_batch: false,
            _reservation: None,
        }
    }

    pub(crate) async fn subscribe(&self, channels: &[&str]) -> Result<Subscription, RedisError> {
        Subscription::open(&self.commands(self.subscriber.clone(), 0), channels).await
    }

    fn clients(&self) -> [Arc<Client>; 4] {
        [self.control.clone(), self.small.client(), self.large.client(), self.subscriber.clone()]
    }

    /// Returns when any of the clients fails.
    pub(super) async fn until_failed(&self) -> RedisError {
        loop {
            let clients = self.clients();
            tokio::select! {
                biased;
                error = self.liveness.until_failed() => return error,
                _ = select_all(clients.iter().map(|client| Box::pin(client.closed()))) => {
                    return RedisError::Away("the connection closed".into());
                }
                () = self.keep_alive() => {}
            }
        }
    }

    /// Waits a while, and then pings or replaces the clients that are idle.
    async fn keep_alive(&self) {
        sleep(KEEP_ALIVE).await;
        let mut idle = vec![self.subscriber.clone()];
        for bounded in [&self.small, &self.large] {
            // A ping would have to wait for the bytes in flight.
            if bounded.in_flight() == 0 {
                bounded.free_buffers(self.liveness.timeout).await;
                idle.push(bounded.client());
            }
        }
        for client in idle {
            let _ = self.commands(client.clone(), IN_FLIGHT).run(client.ping()).await;
        }
    }

    /// Fails every call that is waiting, and any that comes later.
    pub(super) fn close(&self, why: RedisError) {
        self.liveness.fail(why);
        for client in self.clients() {
            client.close();
        }
    }
}
