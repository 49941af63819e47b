//! The logins that an application keeps in Redis.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::fleet::redis::{Link, Purpose, RedisError, RedisSettings, Script, Value, args};

static SESSION: Script = Script::new(include_str!("session.lua"));

#[derive(Clone)]
pub(crate) struct SessionStore {
    link: Arc<Link>,
    /// Keeps the link up, if sessions have a Redis of their own.
    _supervisor: Option<Arc<AbortOnDropHandle<()>>>,
}

impl SessionStore {
    pub(super) fn sharing(link: &Arc<Link>) -> Self {
        Self { link: link.clone(), _supervisor: None }
    }

    /// Sessions that are kept in another Redis than the cache's.
    pub(crate) fn connect(settings: RedisSettings) -> Self {
        let link = Arc::new(Link::new(Some(settings), Purpose::Sessions));
        let supervised = link.clone();
        let supervisor = tokio::spawn(async move {
            let link = &supervised;
            link.supervise(|connection| async move {
                link.open(&connection);
                std::future::pending().await
            })
            .await;
        });
        Self { link, _supervisor: Some(Arc::new(AbortOnDropHandle::new(supervisor))) }
    }

    /// Waits for the first attempt to reach Redis to end, either way.
    pub(crate) async fn tried(&self) {
        self.link.tried().await;
    }

    /// Slides a session's expiry to `ttl`, if there is one, and returns its `fields`. `None` if it is not live.
    pub(crate) async fn touch<'a>(
        &self,
        key: &str,
        ttl: Option<Duration>,
        fields: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Vec<Option<Vec<u8>>>>, RedisError> {
        let mut args = args![ttl.unwrap_or_default().as_millis()];
        args.extend(fields.map(Value::from));
        let [live, values] =
            self.link.first_connection().await?.eval(&SESSION, &[key], args).await?.into_tuple();
        let copy = |value: &Value| (!value.is_nil()).then(|| value.bytes().to_vec());
        Ok((live.number() == 1).then(|| values.into_list().iter().map(copy).collect()))
    }
}
