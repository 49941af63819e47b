//! Sends the simultaneous calls of one script to Redis as a single call.
//!
//! fred writes each script to its socket at once, so each would cost both sides a system call and a wake-up.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::commands::{Commands, Invocation};
use super::connection::Connection;
use super::error::RedisError;
use super::script::Script;
use super::value::Value;
use crate::tasks::Tasks;
use crate::telemetry::trace::Span;

/// Redis does nothing else while it runs a batch.
const LARGEST_BATCH: usize = 32;

type Caller = oneshot::Sender<Result<Value, RedisError>>;

/// The script must return something other than nil, and be safe to run twice: if one call of a batch
/// fails, each is made again alone.
pub(crate) struct Batcher {
    script: &'static Script,
    tasks: Tasks,
    /// The latest batch, which takes calls until it is full or has been sent.
    open: Mutex<Option<mpsc::Sender<(Invocation, Caller)>>>,
}

impl Batcher {
    pub(crate) fn new(script: &'static Script, tasks: &Tasks) -> Self {
        Self { script, tasks: tasks.clone(), open: Mutex::default() }
    }

    /// Like [`Commands::eval`]. `commands` are of `connection`.
    pub(crate) async fn eval(
        &self,
        connection: &Arc<Connection>,
        commands: &Commands<'_>,
        keys: &[&str],
        args: Vec<Value>,
    ) -> Result<Value, RedisError> {
        if !commands.may_batch {
            return Box::pin(commands.eval(self.script, keys, args)).await;
        }
        let (span, (caller, reply)) = (Span::of_redis_call("EVALSHA"), oneshot::channel());
        self.add(connection, (Invocation::new(keys, args), caller));
        let reply = reply.await.unwrap_or(Err(RedisError::Away("the call was abandoned".into())));
        reply.inspect_err(|error| span.fail(error.kind()))
    }

    fn add(&self, connection: &Arc<Connection>, mut call: (Invocation, Caller)) {
        let mut open = self.open.lock();
        if let Some(batch) = &*open {
            let Err(refused) = batch.try_send(call) else { return };
            call = refused.into_inner();
        }
        let (batch, calls) = mpsc::channel(LARGEST_BATCH);
        let _ = open.insert(batch).try_send(call);
        self.tasks.spawn_cleanup(Box::pin(send(self.script, connection.clone(), calls)));
    }
}

async fn send(
    script: &'static Script,
    connection: Arc<Connection>,
    mut batch: mpsc::Receiver<(Invocation, Caller)>,
) {
    // Every task that is ready runs first, and may add its call.
    tokio::task::yield_now().await;
    batch.close();
    let mut calls = Vec::new();
    while batch.recv_many(&mut calls, LARGEST_BATCH).await > 0 {}
    // A caller that has left may already have sent what undoes its call. One that leaves while a script is
    // sent again in full is too late for this, and may leave a lock until its lease ends.
    calls.retain(|(_, caller)| !caller.is_closed());

    let commands = connection.for_batch();
    if calls.len() > 1 {
        let together = Invocation::together(calls.iter().map(|(invocation, _)| invocation));
        match commands.run_script(script.for_batch(), together).await {
            Ok(replies) => {
                for ((_, caller), reply) in calls.into_iter().zip(replies.into_list()) {
                    let _ = caller.send(Ok(reply));
                }
                return;
            }
            Err(error @ RedisError::Away(_)) => {
                return calls.into_iter().for_each(|(_, caller)| drop(caller.send(Err(error.clone()))));
            }
            Err(_) => calls.retain(|(_, caller)| !caller.is_closed()),
        }
    }
    let alone = async |(invocation, caller): (Invocation, Caller)| {
        let _ = caller.send(commands.run_script(script, invocation).await);
    };
    join_all(calls.into_iter().map(alone)).await;
}
