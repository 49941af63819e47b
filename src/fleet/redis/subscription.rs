//! The messages of some pub/sub channels.

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::commands::Commands;
use super::error::RedisError;
use super::value::Value;

pub(crate) struct Subscription(Receiver<fred::types::Message>);

pub(crate) enum Message {
    Published {
        channel: Value,
        content: Value,
    },
    /// Messages came faster than they were read, and some were dropped.
    Lost,
}

impl Subscription {
    /// Returns once Redis has agreed, so that no later message is missed.
    pub(super) async fn open(commands: &Commands<'_>, channels: &[&str]) -> Result<Self, RedisError> {
        let messages = commands.client.messages();
        for &channel in channels {
            commands.run(commands.client.subscribe(channel)).await?;
        }
        // `subscribe` does not wait for the reply. Redis answers this ping after it.
        commands.run(commands.client.ping()).await?;
        Ok(Self(messages))
    }

    pub(crate) async fn next(&mut self) -> Result<Message, RedisError> {
        match self.0.recv().await {
            Ok(message) => Ok(Message::Published {
                channel: Value(message.channel.into()),
                content: Value(message.value),
            }),
            Err(RecvError::Lagged(_)) => Ok(Message::Lost),
            Err(RecvError::Closed) => Err(RedisError::Away("the subscription ended".into())),
        }
    }
}
