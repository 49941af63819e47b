//! The texts of persisted GraphQL queries, by their hash.

use std::sync::Arc;
use std::time::Duration;

use super::namespace::Namespace;
use crate::fleet::redis::{Link, RedisError, Script, Value, args};
use crate::policy::graphql::persisted::{LONGEST_TEXT, QueryHash};

const LIFETIME: Duration = Duration::from_hours(24);
/// A request waits for this, and its client can always send the text again.
const LONGEST_QUEUE: Duration = Duration::from_millis(250);

static QUERIES: Script = Script::new(include_str!("queries.lua"));

pub(crate) struct QueryStore {
    link: Arc<Link>,
    names: Namespace,
}

impl QueryStore {
    pub(super) fn new(link: &Arc<Link>, names: &Namespace) -> Self {
        Self { link: link.clone(), names: names.clone() }
    }

    /// `None` also if Redis is away, or holds something that is not the text of this hash.
    pub(crate) async fn get(&self, hash: &QueryHash) -> Option<Arc<str>> {
        let stored = self.eval(hash, LONGEST_TEXT, Vec::new()).await.ok()?;
        Some(stored.text()).filter(|text| !text.is_empty() && QueryHash::of(text) == *hash).map(Arc::from)
    }

    /// If this fails, the other instances ask their own clients for the text.
    pub(crate) async fn put(&self, hash: &QueryHash, text: &str) {
        let _ = self.eval(hash, text.len(), args![LIFETIME.as_millis(), text]).await;
    }

    async fn eval(&self, hash: &QueryHash, bytes: usize, args: Vec<Value>) -> Result<Value, RedisError> {
        let key = self.names.key(&format!("query:{}", hash.as_str()));
        let connection = self.link.first_connection().await?;
        connection.reserve(bytes, LONGEST_QUEUE).await?.eval(&QUERIES, &[&key], args).await
    }
}
