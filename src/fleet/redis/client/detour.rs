//! Runs a script whose slot is moving between the nodes of a cluster.
//!
//! fred follows `ASK` properly only inside a transaction: elsewhere it asks the wrong node, and can
//! take another command's reply. A transaction stalls its client and reconnects it on `MOVED`, so
//! these have a client to themselves, made when the first is needed.

use fred::prelude::*;
use fred::types::config::Options;
use fred::types::{ClusterHash, CustomCommand};
use tokio_util::task::AbortOnDropHandle;

const RECONNECT_MILLISECONDS: u32 = 10;

pub(super) struct Detour {
    client: Client,
    _router: AbortOnDropHandle<FredResult<()>>,
}

impl Detour {
    pub(super) fn beside(main: &Client) -> Self {
        let mut policy = ReconnectPolicy::new_constant(0, RECONNECT_MILLISECONDS);
        policy.set_jitter(0);
        let client =
            Client::new(main.client_config(), None, Some(main.connection_config().clone()), Some(policy));
        Self { _router: AbortOnDropHandle::new(client.connect()), client }
    }

    pub(super) async fn eval(
        &self,
        source: &'static str,
        keys: Vec<Key>,
        args: Vec<Value>,
    ) -> FredResult<Value> {
        let transaction = self.client.multi();
        let slot = keys.first().map_or(ClusterHash::Random, |key| ClusterHash::Custom(key.cluster_hash()));
        let words = [source.into(), keys.len().to_string().into()]
            .into_iter()
            .chain(keys.into_iter().map(Value::from));
        let following =
            transaction.with_options(&Options { max_redirections: Some(5), ..Options::default() });
        following
            .custom::<(), Value>(CustomCommand::new_static("EVAL", slot, false), words.chain(args).collect())
            .await?;
        Ok(transaction.exec::<Value>(true).await?.into_array().pop().unwrap_or(Value::Null))
    }
}
