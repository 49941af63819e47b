//! The same methods as the real client has, over one socket of the simulated network.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fred::prelude::{Config, Error, ErrorKind, FredResult, Key, Value};
use fred::types::config::Server;
use fred::types::{Message, MessageKind};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::network::{Incoming, Network, RoundTrip};
use super::protocol::{Command, Resp};
use crate::fleet::redis::error::RedisError;
use crate::fleet::redis::script::Script;
use crate::tasks::simulated::Process;

const MESSAGES: usize = 64;

pub(crate) struct Node(pub(in crate::fleet::redis) Option<Server>);

pub(in crate::fleet::redis) struct Client {
    config: Config,
    network: Network,
    process: usize,
    socket: usize,
    shared: Arc<Shared>,
    reader: AbortOnDropHandle<()>,
}

/// What a client shares with the task that reads its socket.
struct Shared {
    /// The callers that await a reply, in the order of their commands.
    waiting: Mutex<VecDeque<oneshot::Sender<Resp>>>,
    messages: broadcast::Sender<Message>,
    ended: CancellationToken,
}

impl Shared {
    /// This is a task of the client's process, as fred's is. So a paused process reads nothing.
    async fn read(self: Arc<Self>, mut socket: mpsc::UnboundedReceiver<Incoming>) {
        loop {
            match socket.recv().await {
                Some(Incoming::Reply(reply)) => {
                    let caller = self.waiting.lock().pop_front();
                    let _ = caller.unwrap().send(reply);
                }
                Some(Incoming::Message(channel, content)) => drop(self.messages.send(Message {
                    channel: str::from_utf8(&channel).unwrap().into(),
                    value: Value::Bytes(content),
                    kind: MessageKind::Message,
                    server: Server::new("simulated", 6379),
                })),
                Some(Incoming::Reset) | None => return self.end(),
            }
        }
    }

    fn end(&self) {
        self.ended.cancel();
        self.waiting.lock().clear();
    }
}

#[expect(clippy::unused_self, reason = "the real client has these methods")]
impl Client {
    pub(crate) async fn open(config: Config, timeout: Duration) -> Result<Self, RedisError> {
        let (Some(network), Some(process)) = (Network::current(), Process::current()) else {
            return Err(RedisError::Away("unit tests have only a simulated Redis".into()));
        };
        let (sender, receiver) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            waiting: Mutex::default(),
            messages: broadcast::Sender::new(MESSAGES),
            ended: CancellationToken::new(),
        });
        let reader = AbortOnDropHandle::new(tokio::spawn(process.run(shared.clone().read(receiver))));
        let socket = network.connect(process.id, sender);
        let client = Self { config, network, process: process.id, socket, shared, reader };
        match tokio::time::timeout(timeout * 3, client.ping()).await {
            Ok(Ok(())) => Ok(client),
            _ => Err(RedisError::Away("connecting failed".into())),
        }
    }

    pub(crate) fn close(&self) {
        self.reader.abort();
        self.shared.end();
    }

    pub(crate) async fn closed(&self) {
        self.shared.ended.cancelled().await;
    }

    pub(crate) fn config(&self) -> Config {
        self.config.clone()
    }

    pub(crate) fn servers(&self) -> Vec<Server> {
        self.config.server.hosts()
    }

    pub(crate) fn primaries(&self) -> Vec<Server> {
        Vec::new()
    }

    pub(crate) fn nodes(&self) -> Vec<Node> {
        vec![Node(None)]
    }

    pub(crate) fn messages(&self) -> broadcast::Receiver<Message> {
        self.shared.messages.subscribe()
    }
}

/// Commands.
impl Client {
    pub(crate) async fn evalsha(
        &self,
        script: &Script,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> FredResult<Value> {
        self.run_script(script, true, keys, args).await
    }

    pub(crate) async fn eval(&self, script: &Script, keys: Vec<Key>, args: Vec<Value>) -> FredResult<Value> {
        self.run_script(script, false, keys, args).await
    }

    pub(crate) async fn eval_by_detour(
        &self,
        script: &Script,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> FredResult<Value> {
        self.eval(script, keys, args).await
    }

    pub(crate) async fn get_start(&self, key: &str, length: usize) -> FredResult<Value> {
        self.call(Command::of(&["GETRANGE", key, "0", &(length - 1).to_string()])).await
    }

    pub(crate) async fn publish(&self, channel: &str, message: &str) -> FredResult<Value> {
        self.call(Command::of(&["PUBLISH", channel, message])).await
    }

    pub(crate) async fn subscribe(&self, channel: &str) -> FredResult<()> {
        self.call(Command::of(&["SUBSCRIBE", channel])).await.map(drop)
    }

    pub(crate) async fn run_on(
        &self,
        node: &Node,
        command: &'static str,
        args: Vec<String>,
    ) -> FredResult<Value> {
        assert!(node.0.is_none(), "the simulated Redis is no cluster");
        self.call(Command::Plain(
            [command.into()].into_iter().chain(args.into_iter().map(Bytes::from)).collect(),
        ))
        .await
    }

    pub(crate) async fn ping(&self) -> FredResult<()> {
        self.call(Command::of(&["PING"])).await.map(drop)
    }

    async fn run_script(
        &self,
        script: &Script,
        is_by_digest: bool,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> FredResult<Value> {
        let keys: Vec<_> = keys.into_iter().map(Key::into_bytes).collect();
        let (key, sent, args) = (keys[0].clone(), self.network.now(), args.into_iter().map(word).collect());
        let command = Command::Eval { source: script.source, digest: script.sha(), is_by_digest, keys, args };
        let result = self.call(command).await?;
        self.network.on_read(RoundTrip { process: self.process, key, sent, read: self.network.now() });
        Ok(result)
    }

    async fn call(&self, command: Command) -> FredResult<Value> {
        if self.shared.ended.is_cancelled() {
            return Err(Error::new_canceled());
        }
        let (caller, reply) = oneshot::channel();
        self.shared.waiting.lock().push_back(caller);
        self.network.send(self.socket, command);
        value(reply.await.map_err(|_| Error::new_canceled())?)
    }
}

fn word(argument: Value) -> Bytes {
    match argument {
        Value::Integer(number) => number.to_string().into(),
        text => text.into_bytes().unwrap(),
    }
}

/// As in fred, a string that is valid UTF-8 becomes text.
fn value(reply: Resp) -> FredResult<Value> {
    Ok(match reply {
        Resp::Nil => Value::Null,
        Resp::Integer(number) => Value::Integer(number),
        Resp::Bulk(bytes) => str::from_utf8(&bytes).map_or_else(|_| Value::Bytes(bytes.clone()), Value::from),
        Resp::Status(text) => text.into(),
        Resp::Error(text) => return Err(Error::new(ErrorKind::Unknown, text)),
        Resp::Array(items) => Value::Array(items.into_iter().map(value).collect::<FredResult<_>>()?),
    })
}
