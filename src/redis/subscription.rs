//! A connection that listens to a pub/sub channel.

use fred::prelude::*;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::connection::Connection;
use super::error::RedisError;
use super::value::Value;

pub(crate) struct Subscription(Receiver<fred::types::Message>);

pub(crate) enum Message {
    Published(Value),
    /// Messages came faster than they were read, and some were dropped.
    Lost,
}

impl Subscription {
    /// Returns once the server has agreed, so that no later message is missed.
    pub(crate) async fn open(connection: &Connection, channel: &str) -> Result<Self, RedisError> {
        let messages = connection.client.message_rx();
        connection.run(connection.client.subscribe(channel)).await?;
        // fred's `subscribe` returns without waiting for the server, which answers this ping after it.
        connection.ping().await?;
        Ok(Self(messages))
    }

    pub(crate) async fn next(&mut self) -> Result<Message, RedisError> {
        match self.0.recv().await {
            Ok(message) => Ok(Message::Published(Value(message.value))),
            Err(RecvError::Lagged(_)) => Ok(Message::Lost),
            Err(RecvError::Closed) => Err(RedisError::Away("the subscription ended".into())),
        }
    }
}
