//! Deletes purged records from Redis, slowly. Nothing relies on it: it only gives memory back.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::log::Log;
use super::namespace::Namespace;
use crate::clock::Moment;
use crate::policy::format::{ID_END, decode_metadata};
use crate::policy::mirror::PurgeStatus;
use crate::redis::{Connection, RedisError, Script, Value, args};

const BATCH: usize = 100;
const PAUSE: Duration = Duration::from_millis(50);
/// The least time between passes, and how long a sweeper that has died keeps the others out.
const REST: Duration = Duration::from_secs(2);
/// Enough of a value for almost any metadata.
const METADATA: usize = 1024;

static CLAIM: Script = Script::new(include_str!("claim_sweep.lua"));
static DELETE: Script = Script::new(include_str!("delete.lua"));

pub(super) struct Sweep {
    names: Namespace,
    purges: Arc<Log>,
}

impl Sweep {
    pub(super) fn new(names: &Namespace, purges: &Arc<Log>) -> Self {
        Self { names: names.clone(), purges: purges.clone() }
    }

    /// Makes a pass whenever there have been purges since the last, on one instance at a time.
    pub(super) async fn run(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        let (sweeper, mut swept) = (format!("{:016x}", rand::random::<u64>()), self.purges.mirror().birth());
        loop {
            sleep(REST).await;
            let (position, began) = (self.purges.mirror().stamp().position, Moment::now());
            if position > swept {
                match self.pass(connection, &sweeper, position).await {
                    Ok(reached) => swept = reached,
                    Err(error) => error.unless_transient()?,
                }
                // Under constant writes, sweep for a fifth of the time at most.
                sleep(began.elapsed() * 4).await;
            }
        }
    }

    /// Returns the position that this pass, or another instance's, sweeps up to.
    async fn pass(&self, connection: &Connection, sweeper: &str, position: u64) -> Result<u64, RedisError> {
        let (turn, pattern) = (self.names.key("sweep"), self.names.key("{*"));
        for node in connection.nodes() {
            let mut cursor = 0;
            loop {
                let theirs =
                    connection.eval(&CLAIM, &[&turn], args![sweeper, position, REST.as_millis()]).await?;
                if !theirs.is_nil() {
                    return Ok(theirs.number());
                }
                let keys;
                (cursor, keys) = connection.scan(&node, cursor, &pattern, BATCH).await?;
                let records = keys.iter().map(Value::text).filter(|key| !key.ends_with(":lock"));
                for result in join_all(records.map(|key| self.delete_if_dead(connection, key))).await {
                    result.or_else(RedisError::unless_transient)?;
                }
                if cursor == 0 {
                    break;
                }
                sleep(PAUSE).await;
            }
        }
        Ok(position)
    }

    async fn delete_if_dead(&self, connection: &Connection, key: &str) -> Result<(), RedisError> {
        let metadata = |value: &Value| {
            decode_metadata(value.bytes(), 0, Moment::default()).map(|(metadata, _)| metadata)
        };
        let mut value = connection.get_start(key, METADATA).await?;
        if value.bytes().len() == METADATA && metadata(&value).is_none() {
            value = connection.get_start(key, METADATA * 128).await?;
        }
        let purges = self.purges.mirror();
        if metadata(&value).is_some_and(|metadata| {
            metadata.stamp.position < purges.birth() || metadata.purge_status(purges) == PurgeStatus::Purged
        }) {
            connection.eval(&DELETE, &[key], args![Bytes::copy_from_slice(&value.bytes()[..ID_END])]).await?;
        }
        Ok(())
    }
}
