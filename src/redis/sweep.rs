//! Deletes purged records from Redis, slowly. Nothing relies on it: it only gives memory back.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use fred::prelude::*;
use fred::types::config::{Options, Server};
use fred::types::{ClusterHash, CustomCommand};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::Redis;
use super::connection::{Connection, RedisError, Script, number, script};
use crate::clock::Moment;
use crate::policy::format::{ID_END, decode_metadata};
use crate::policy::mirror::PurgeStatus;

const BATCH: usize = 100;
const PAUSE: Duration = Duration::from_millis(50);
/// The least time between passes, and how long a sweeper that has died keeps the others out.
const REST: Duration = Duration::from_secs(2);
/// Enough of a value for almost any metadata.
const METADATA: usize = 1024;

static CLAIM: Script = script!("claim_sweep.lua");
static DELETE: Script = script!("delete.lua");

impl Redis {
    /// Makes a pass whenever there have been purges since the last, on one instance at a time.
    pub(super) async fn sweep(&self, connection: &Connection) -> Result<Infallible, RedisError> {
        let (sweeper, mut swept) = (format!("{:016x}", rand::random::<u64>()), self.purges().birth());
        loop {
            sleep(REST).await;
            let (position, began) = (self.purges().stamp().position, Moment::now());
            if position > swept {
                match self.pass(connection, &sweeper, position).await {
                    Ok(reached) => swept = reached,
                    Err(error) => error.unless_passing()?,
                }
                // Under constant writes, sweep for a fifth of the time at most.
                sleep(began.elapsed() * 4).await;
            }
        }
    }

    /// Returns the position that this pass, or another instance's, sweeps up to.
    async fn pass(&self, connection: &Connection, sweeper: &str, position: u64) -> Result<u64, RedisError> {
        let mut nodes: Vec<_> = connection.primaries().into_iter().map(Some).collect();
        nodes.resize(nodes.len().max(1), None);
        for node in nodes {
            let mut cursor = String::from("0");
            loop {
                let args = vec![sweeper.into(), number(position), number(REST.as_millis())];
                if let Some(theirs) =
                    connection.eval(&CLAIM, &[&format!("{}:sweep", self.prefix)], args).await?
                {
                    return Ok(theirs);
                }
                let keys;
                (cursor, keys) = self.scan(connection, node.clone(), cursor).await?;
                let records = keys.iter().filter_map(Key::as_str).filter(|key| !key.ends_with(":lock"));
                for result in join_all(records.map(|key| self.delete_if_dead(connection, key))).await {
                    result.or_else(RedisError::unless_passing)?;
                }
                if cursor == "0" {
                    break;
                }
                sleep(PAUSE).await;
            }
        }
        Ok(position)
    }

    async fn scan(
        &self,
        connection: &Connection,
        node: Option<Server>,
        cursor: String,
    ) -> Result<(String, Vec<Key>), RedisError> {
        let client = connection.client.with_options(&Options { cluster_node: node, ..Options::default() });
        let args =
            vec![cursor, "MATCH".into(), format!("{}:{{*", self.prefix), "COUNT".into(), BATCH.to_string()];
        connection
            .run(client.custom(CustomCommand::new_static("SCAN", ClusterHash::Random, false), args))
            .await
    }

    async fn delete_if_dead(&self, connection: &Connection, key: &str) -> Result<(), RedisError> {
        let metadata =
            |value: &Bytes| decode_metadata(value, 0, Moment::default()).map(|(metadata, _)| metadata);
        let mut value: Bytes = connection.run(connection.client.getrange(key, 0, METADATA)).await?;
        if value.len() > METADATA && metadata(&value).is_none() {
            value = connection.run(connection.client.getrange(key, 0, METADATA * 128)).await?;
        }
        let purges = self.purges();
        if metadata(&value).is_some_and(|l| {
            l.stamp.position < purges.birth() || l.purge_status(purges) == PurgeStatus::Purged
        }) {
            connection.eval::<Value>(&DELETE, &[key], vec![value.slice(..ID_END).into()]).await?;
        }
        Ok(())
    }
}
