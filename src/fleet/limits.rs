//! Rate limits that the whole fleet draws on.

use std::sync::Arc;
use std::time::Duration;

use super::namespace::Namespace;
use crate::fleet::redis::{Link, RedisError, Script, Value, args};
use crate::route::Rate;

static BUCKET: Script = Script::new(include_str!("bucket.lua"));
static WINDOW: Script = Script::new(include_str!("window.lua"));

#[derive(Clone)]
pub(crate) struct Limits {
    link: Arc<Link>,
    names: Namespace,
}

impl Limits {
    pub(super) fn new(link: &Arc<Link>, names: &Namespace) -> Self {
        Self { link: link.clone(), names: names.clone() }
    }

    /// Takes a token from a client's bucket. Returns zero, or else how long until there is one.
    pub(crate) async fn take_token(
        &self,
        client: &blake3::Hash,
        interval: Duration,
        burst: u32,
    ) -> Result<Duration, RedisError> {
        let key = self.names.key(&format!("limit:{client}"));
        self.wait(&BUCKET, &key, args![interval.as_micros(), burst]).await
    }

    /// Returns how long until `origin` may be called, and books that call unless it is over `longest_wait`.
    pub(crate) async fn book_call(
        &self,
        origin: &str,
        rate: Rate,
        longest_wait: Duration,
    ) -> Result<Duration, RedisError> {
        let key = self.names.key(&format!("rate:{}", blake3::hash(origin.as_bytes())));
        self.wait(&WINDOW, &key, args![rate.count, rate.period.as_micros(), longest_wait.as_micros()]).await
    }

    async fn wait(&self, script: &Script, key: &str, args: Vec<Value>) -> Result<Duration, RedisError> {
        let microseconds = self.link.connection()?.eval(script, &[key], args).await?;
        Ok(Duration::from_micros(microseconds.number()))
    }
}
