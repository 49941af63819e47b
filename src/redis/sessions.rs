//! The logins that an application keeps in Redis.

use std::sync::Arc;
use std::time::Duration;

use fred::prelude::*;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{RedisError, Script, number, script};
use super::link::Link;
use super::{Redis, RedisSettings};

static SESSION: Script = script!("session.lua");

pub(crate) struct SessionStore(Home);

enum Home {
    Shared(Arc<Redis>),
    Own { link: Arc<Link>, _supervisor: AbortOnDropHandle<()> },
}

impl SessionStore {
    /// In the cache's Redis, unless they have one of their `own`.
    pub(crate) fn new(shared: &Arc<Redis>, own: Option<RedisSettings>) -> Self {
        if own.is_none() {
            return Self(Home::Shared(shared.clone()));
        }
        let link = Arc::new(Link::new(own));
        let supervised = link.clone();
        let supervisor = tokio::spawn(async move {
            let link = &supervised;
            link.supervise(|connection| async move {
                link.open(&connection);
                connection.heartbeat().await
            })
            .await;
        });
        Self(Home::Own { link, _supervisor: AbortOnDropHandle::new(supervisor) })
    }

    fn link(&self) -> &Link {
        match &self.0 {
            Home::Shared(redis) => &redis.link,
            Home::Own { link, .. } => link,
        }
    }

    pub(crate) async fn tried(&self) {
        self.link().tried().await;
    }

    /// Slides a session's expiry to `ttl` and returns its `fields`. `None` if it is not live.
    pub(crate) async fn touch<'a>(
        &self,
        key: &str,
        ttl: Duration,
        fields: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Vec<Option<Vec<u8>>>>, RedisError> {
        let args = [number(ttl.as_millis())].into_iter().chain(fields.map(Value::from)).collect();
        let (live, values): (u8, Value) =
            self.link().first_connection().await?.eval(&SESSION, &[key], args).await?;
        Ok((live == 1)
            .then(|| values.into_array().iter().map(|value| value.as_bytes().map(Vec::from)).collect()))
    }
}
