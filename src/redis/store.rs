//! Records in Redis, and the lock that guards each.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fred::prelude::*;
use http::StatusCode;

use super::Redis;
use super::connection::{Connection, RedisError, Script, number, script};
use super::wakeups::Wakeup;
use crate::clock::Moment;
use crate::policy::entry::Record;
use crate::policy::format::{self, ID_END};
use crate::policy::rules::NEVER;

pub(crate) const LEASE: Duration = Duration::from_secs(3);

static GET: Script = script!("get.lua");
static LOCK: Script = script!("lock.lua");
static RENEW: Script = script!("renew.lua");
static RELEASE: Script = script!("release.lua");

/// Where a key's record lives. A variant shares its base key's hash tag, so one script can write both.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) name: String,
    pub(crate) digest: blake3::Hash,
}

/// What Redis holds at an address.
#[derive(Default)]
pub(crate) struct Stored {
    /// Empty if nothing.
    pub(crate) id: Bytes,
    /// `None` also for a value that does not decode, or that is older than the purge log.
    pub(crate) record: Option<Record>,
}

/// On what terms a caller wants the lock.
pub(crate) struct Wanting {
    /// The copy that it found wanting. `None` wants the lock whatever is stored.
    pub(crate) id: Option<Bytes>,
    pub(crate) despite_backoff: bool,
}

pub(crate) enum Attempt {
    Locked(Lock),
    Changed(Stored),
    Busy,
    Backoff { status: StatusCode, left: Duration },
}

/// Released when dropped, if not before.
pub(crate) struct Lock(Option<Lease>);

struct Lease {
    redis: Arc<Redis>,
    name: String,
    token: String,
}

/// What a lock's owner leaves behind.
pub(crate) enum Release<'a> {
    Nothing,
    /// These records, in place of whatever was under the lock.
    Records(&'a [(Address, &'a Record)]),
    Backoff(StatusCode, Duration),
}

impl Redis {
    /// `variant` is the whole key, if it is narrower than `base`.
    pub(crate) fn address(&self, base: &[u8], variant: Option<&[u8]>) -> Address {
        let (base, variant) = (blake3::hash(base), variant.map(blake3::hash));
        let mut name = [&self.prefix, ":{", &base.to_hex(), "}"].concat();
        if let Some(variant) = variant {
            name.extend([":", &variant.to_hex()]);
        }
        Address { name, digest: variant.unwrap_or(base) }
    }

    pub(crate) async fn get(&self, address: &Address) -> Result<Stored, RedisError> {
        let connection = self.link.first_connection().await?;
        let mut value = connection.run(connection.client.get(&address.name)).await;
        if let Err(RedisError::Moving) = value {
            value = Box::pin(connection.eval(&GET, &[&address.name], Vec::new())).await;
        }
        match value {
            Ok(value) => Ok(self.open(&value, address, &connection)),
            Err(RedisError::Junk) => Ok(Stored::default()),
            Err(error) => Err(error),
        }
    }

    fn open(&self, value: &Value, address: &Address, connection: &Connection) -> Stored {
        // A copy, since fred's reply pins its whole read buffer.
        let value = Bytes::copy_from_slice(value.as_bytes().unwrap_or_default());
        let record = format::decode(&value, &address.digest, connection.clock_offset(), Moment::now());
        // Nobody can say which purges the record missed before the log began.
        let record = record.filter(|record| record.metadata().stamp.position >= self.purges().birth());
        Stored { id: value.slice(..value.len().min(ID_END)), record }
    }

    /// Listen before trying the lock, so that its release cannot fall in between.
    pub(crate) fn listen_for(&self, address: &Address) -> Wakeup<'_> {
        self.wakeups.listen(&address.name)
    }

    pub(crate) async fn lock(
        self: &Arc<Self>,
        address: &Address,
        wanting: Wanting,
    ) -> Result<Attempt, RedisError> {
        let connection = self.link.connection()?;
        let token = format!("owner {:032x}", rand::random::<u128>());
        let args = vec![
            token.as_str().into(),
            number(LEASE.as_millis()),
            number(wanting.despite_backoff),
            number(if wanting.id.is_some() { ID_END } else { 0 }),
            wanting.id.unwrap_or_default().into(),
        ];
        let reply = connection.eval(&LOCK, &[&address.name, &lock_name(&address.name)], args).await;
        Ok(match self.link.wrote::<(u8, Value, u64)>(reply)? {
            (1, ..) => {
                Attempt::Locked(Lock(Some(Lease { redis: self.clone(), name: address.name.clone(), token })))
            }
            (2, value, _) => Attempt::Changed(self.open(&value, address, &connection)),
            (3, status, left) => Attempt::Backoff {
                status: status
                    .as_bytes()
                    .and_then(|s| StatusCode::from_bytes(s).ok())
                    .unwrap_or(StatusCode::BAD_GATEWAY),
                left: Duration::from_millis(left),
            },
            _ => Attempt::Busy,
        })
    }
}

impl Lock {
    /// Renews the lease for as long as it is polled.
    pub(crate) async fn keep(&self) -> Infallible {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            if let Some(Lease { redis, name, token }) = &self.0
                && let Ok(connection) = redis.link.connection()
            {
                let args = vec![token.into(), number(LEASE.as_millis())];
                // If this fails the lease may lapse, and then the store is refused.
                let _ = connection.eval::<Value>(&RENEW, &[&lock_name(name)], args).await;
            }
        }
    }

    /// Returns false, having done nothing, if Redis says that the lock is no longer ours.
    pub(crate) async fn release(lock: Option<Self>, release: Release<'_>) -> bool {
        match lock.and_then(|mut lock| lock.0.take()) {
            Some(lease) => lease.end(release).await,
            None => true,
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(lease) = self.0.take() {
            lease.redis.tasks.clone().spawn_cleanup(async move {
                lease.end(Release::Nothing).await;
            });
        }
    }
}

impl Lease {
    async fn end(self, release: Release<'_>) -> bool {
        let Ok(connection) = self.redis.link.connection() else { return true };
        let lock = lock_name(&self.name);
        let mut keys = vec![self.name.as_str(), &lock];
        let mut args: Vec<Value> = vec![self.token.into(), self.redis.channel.as_str().into()];
        match release {
            Release::Nothing => {}
            Release::Backoff(status, span) => {
                args.extend([number(status.as_u16()), number(span.as_millis().max(1))]);
            }
            Release::Records(records) => {
                for (address, record) in records {
                    let value =
                        format::encode(record, &address.digest, rand::random(), connection.clock_offset());
                    let ttl = if record.ttl() == NEVER { 0 } else { record.ttl().as_millis().max(1) };
                    keys.push(&address.name);
                    args.extend([Bytes::from(value).into(), number(ttl)]);
                }
            }
        }
        // If this fails, whoever needed it will find the lock gone, or lapsing, and fetch.
        !matches!(self.redis.link.wrote(connection.eval::<u8>(&RELEASE, &keys, args).await), Ok(0))
    }
}

fn lock_name(name: &str) -> String {
    format!("{name}:lock")
}
