//! The messages of some pub/sub channels.

use fred::prelude::*;
use fred::types::ClusterHash;
use fred::types::config::Options;
use fred::util::redis_keyslot;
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
        let fred = &commands.client.fred;
        let messages = fred.message_rx();
        for &channel in channels {
            // On a cluster, each channel is heard on the node that owns its slot. That is where its
            // messages are published, and where they stay on a service whose pub/sub is sharded.
            let slot = ClusterHash::Custom(redis_keyslot(channel.as_bytes()));
            let owner = fred.with_options(&Options { cluster_hash: Some(slot), ..Options::default() });
            commands.run(owner.subscribe(channel)).await?;
        }
        // fred's `subscribe` does not wait for the reply. Redis answers this ping after it.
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
