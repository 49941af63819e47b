//! Budgets that the whole fleet draws on.

use std::time::Duration;

use super::Redis;
use super::connection::{RedisError, Script, number, script};
use crate::clock::micros;
use crate::route::Rate;

static BUCKET: Script = script!("bucket.lua");
static WINDOW: Script = script!("window.lua");

impl Redis {
    /// Takes a token from a client's bucket. Returns how long until there is one, so zero is yes.
    pub(crate) async fn take_token(
        &self,
        client: &blake3::Hash,
        interval: Duration,
        burst: u32,
    ) -> Result<Duration, RedisError> {
        let key = format!("{}:limit:{}", self.prefix, client.to_hex());
        let args = vec![number(micros(interval)), number(burst)];
        self.link.connection()?.eval(&BUCKET, &[&key], args).await.map(Duration::from_micros)
    }

    /// Returns how long until `origin` may be called, and books that call unless it is over `patience`.
    pub(crate) async fn book_call(
        &self,
        origin: &str,
        rate: Rate,
        patience: Duration,
    ) -> Result<Duration, RedisError> {
        let key = format!("{}:rate:{}", self.prefix, blake3::hash(origin.as_bytes()).to_hex());
        let args = vec![number(rate.count), number(micros(rate.period)), number(micros(patience))];
        self.link.connection()?.eval(&WINDOW, &[&key], args).await.map(Duration::from_micros)
    }
}
