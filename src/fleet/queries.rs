//! The texts of persisted GraphQL queries, by their hash.
//!
//! Any client can offer texts, so together they have a cap. Without one, they could fill Redis and have
//! it evict logins and entries.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::namespace::Namespace;
use crate::fleet::redis::{Connection, Link, RedisError, Script, Value, args};
use crate::policy::graphql::persisted::{LONGEST_TEXT, QueryHash};
use crate::tasks::Tasks;

const LIFETIME: Duration = Duration::from_hours(24);
/// For all the texts of a fleet. Each counts as its length and `OVERHEAD`, for its key and its line in the index.
const MOST_BYTES: usize = 16 << 20;
const OVERHEAD: usize = 512;
/// A request waits for this, and its client can always send the text again.
const LONGEST_QUEUE: Duration = Duration::from_millis(250);

static ADMIT: Script = Script::new(include_str!("queries/admit.lua"));
static TEXT: Script = Script::new(include_str!("queries/text.lua"));

#[derive(Clone)]
pub(crate) struct QueryStore {
    link: Arc<Link>,
    names: Namespace,
    tasks: Tasks,
}

impl QueryStore {
    pub(super) fn new(link: &Arc<Link>, names: &Namespace, tasks: &Tasks) -> Self {
        Self { link: link.clone(), names: names.clone(), tasks: tasks.clone() }
    }

    /// `None` also if Redis is away, or holds something that is not the text of this hash.
    pub(crate) async fn get(&self, hash: &QueryHash) -> Option<Arc<str>> {
        let connection = self.link.first_connection().await.ok()?;
        let commands = connection.reserve(LONGEST_TEXT, LONGEST_QUEUE).await.ok()?;
        let stored = commands.eval(&TEXT, &[&self.key(hash.as_str())], Vec::new()).await.ok()?;
        Some(stored.text()).filter(|text| !text.is_empty() && QueryHash::of(text) == *hash).map(Arc::from)
    }

    /// If this fails, the other instances ask their own clients for the text.
    pub(crate) async fn put(&self, hash: QueryHash, text: Arc<str>) {
        let store = self.clone();
        // As a task of its own, because a client that hung up halfway would leave texts outside the cap.
        let _ = self.tasks.spawn(async move { store.admit(&hash, &text).await }).await;
    }

    async fn admit(&self, hash: &QueryHash, text: &str) -> Result<(), RedisError> {
        let connection = self.link.first_connection().await?;
        let commands = connection.reserve(text.len(), LONGEST_QUEUE).await?;
        let terms = args![hash.as_str(), text.len() + OVERHEAD, MOST_BYTES];
        let evicted = commands.eval(&ADMIT, &[&self.names.key("queries")], terms).await?.into_list();
        try_join_all(evicted.iter().map(|hash| self.delete(&connection, hash.text()))).await?;
        commands.eval(&TEXT, &[&self.key(hash.as_str())], args![LIFETIME.as_millis(), text]).await.map(drop)
    }

    async fn delete(&self, connection: &Connection, hash: &str) -> Result<Value, RedisError> {
        connection.control().eval(&TEXT, &[&self.key(hash)], args!["0"]).await
    }

    fn key(&self, hash: &str) -> String {
        self.names.key(&format!("query:{hash}"))
    }
}
