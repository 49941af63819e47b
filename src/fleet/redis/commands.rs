//! The commands that can be sent to Redis, and how long each is waited for.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use fred::prelude::*;
use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::client::{Client, Node};
use super::error::{REDIRECTED, RedisError};
use super::liveness::Liveness;
use super::script::Script;
use super::value::Value;
use crate::telemetry::trace::Span;

static GET: Script = Script::new(include_str!("get.lua"));

/// Sends commands on one of a connection's clients, each with a deadline.
pub(crate) struct Commands<'a> {
    pub(super) client: Arc<Client>,
    pub(super) liveness: &'a Liveness,
    /// How much longer than `redis.timeout` a round trip is waited for, unless Redis goes away first.
    pub(super) extension: Option<Duration>,
    /// Whether a script may go to Redis in one call with those for other keys.
    pub(super) may_batch: bool,
    /// The caller's share of the bytes in flight.
    pub(super) _reservation: Option<OwnedSemaphorePermit>,
}

/// The keys and arguments of one call of a script.
pub(super) struct Invocation {
    keys: Vec<Key>,
    args: Vec<fred::types::Value>,
}

impl Invocation {
    pub(super) fn new(keys: &[&str], args: Vec<Value>) -> Self {
        Self {
            keys: keys.iter().map(|&key| key.into()).collect(),
            args: args.into_iter().map(|arg| arg.0).collect(),
        }
    }

    /// As `batch.lua` takes them.
    pub(super) fn together<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let (mut keys, mut args) = (Vec::new(), Vec::new());
        for call in all {
            keys.extend_from_slice(&call.keys);
            args.extend([call.keys.len(), call.args.len()].map(|count| Value::from(count).0));
            args.extend_from_slice(&call.args);
        }
        Self { keys, args }
    }
}

impl Commands<'_> {
    pub(crate) async fn eval(
        &self,
        script: &Script,
        keys: &[&str],
        args: Vec<Value>,
    ) -> Result<Value, RedisError> {
        let span = Span::of_redis_call("EVALSHA");
        self.run_script(script, Invocation::new(keys, args))
            .await
            .inspect_err(|error| span.fail(error.kind()))
    }

    pub(super) async fn run_script(
        &self,
        script: &Script,
        Invocation { keys, args }: Invocation,
    ) -> Result<Value, RedisError> {
        let client = &self.client;
        let mut reply = self.round_trip(client.evalsha(script, keys.clone(), args.clone())).await?;
        // An unknown script is sent in full. Loading it on every node would wait for a dead one.
        if reply
            .as_ref()
            .is_err_and(|error| error.details().starts_with("NOSCRIPT") || error.details() == REDIRECTED)
        {
            reply = self.round_trip(client.eval(script, keys.clone(), args.clone())).await?;
        }
        if reply.as_ref().is_err_and(|error| error.details() == REDIRECTED) {
            return match self.round_trip(client.eval_by_detour(script, keys, args)).await? {
                Ok(value) => Ok(Value(value)),
                // A fault on the detour's sockets says nothing about this client's.
                Err(error) => Err(match RedisError::of(&error) {
                    RedisError::Away(_) => RedisError::Resharding,
                    error => error,
                }),
            };
        }
        self.settle(reply).map(Value)
    }

    /// The first `length` bytes of a value, which are none if the key is missing.
    pub(crate) async fn get_start(&self, key: &str, length: usize) -> Result<Value, RedisError> {
        let span = Span::of_redis_call("GETRANGE");
        match self.run(self.client.get_start(key, length)).await {
            Err(RedisError::Resharding) => Box::pin(self.eval(&GET, &[key], vec![length.into()])).await,
            reply => reply.map(Value).inspect_err(|error| span.fail(error.kind())),
        }
    }

    pub(crate) async fn publish(&self, channel: &str, message: &str) -> Result<(), RedisError> {
        let span = Span::of_redis_call("PUBLISH");
        let sent = self.run(self.client.publish(channel, message));
        sent.await.map(drop).inspect_err(|error| span.fail(error.kind()))
    }

    pub(crate) fn nodes(&self) -> Vec<Node> {
        self.client.nodes()
    }

    /// One step of a `SCAN`. Returns the next cursor, which is 0 at the end, and the keys.
    pub(crate) async fn scan(
        &self,
        node: &Node,
        cursor: u64,
        pattern: &str,
        count: usize,
    ) -> Result<(u64, Vec<Value>), RedisError> {
        let args =
            vec![cursor.to_string(), "MATCH".into(), pattern.into(), "COUNT".into(), count.to_string()];
        let [cursor, keys] = Value(self.run(self.client.run_on(node, "SCAN", args)).await?).into_tuple();
        Ok((cursor.number(), keys.into_list()))
    }

    /// Fails with [`RedisError::Full`] if any node would refuse a write.
    pub(super) async fn check_room(&self) -> Result<(), RedisError> {
        for node in self.nodes() {
            // A full Redis refuses any script that has a shebang and no `allow-oom` flag.
            self.run(self.client.run_on(&node, "EVAL", vec!["#!lua\nreturn 0".into(), "0".into()])).await?;
        }
        Ok(())
    }

    /// This is no `async fn`, because that would hold `command` unboxed until it is first polled.
    pub(super) fn run<T>(
        &self,
        command: impl Future<Output = FredResult<T>>,
    ) -> impl Future<Output = Result<T, RedisError>> {
        self.round_trip(command).map(|reply| self.settle(reply?))
    }

    /// Gives the connection up if the reply is an error that the next call would get too.
    fn settle<T>(&self, reply: FredResult<T>) -> Result<T, RedisError> {
        reply.map_err(|error| RedisError::of(&error)).inspect_err(|error| {
            if let RedisError::Away(_) = error {
                self.liveness.fail(error.clone());
            }
        })
    }

    /// Boxes `command`, since fred's futures take kilobytes and every caller's would grow by as much.
    fn round_trip<F: Future>(&self, command: F) -> impl Future<Output = Result<F::Output, RedisError>> {
        self.wait_for(Box::pin(command))
    }

    async fn wait_for<F: Future>(&self, mut command: Pin<Box<F>>) -> Result<F::Output, RedisError> {
        let liveness = self.liveness;
        if liveness.is_away() {
            return Err(liveness.error());
        }
        if let Ok(reply) = timeout(liveness.timeout, &mut command).await {
            return Ok(reply);
        }
        liveness.suspect();
        let Some(extension) = self.extension else { return Err(liveness.error()) };
        Box::pin(async {
            tokio::select! {
                biased;
                reply = timeout(extension, command) => match reply {
                    Ok(reply) => return Ok(reply),
                    // Redis answers pings but not this call, so the call's socket is dead.
                    Err(_) => liveness.fail(RedisError::Away("a connection has stopped answering".into())),
                },
                () = liveness.until_away() => {}
            }
            Err(liveness.error())
        })
        .await
    }
}
