//! The statements that read the outbox table, and the batch of purges that they give.

use std::time::Duration;

use serde::Deserialize;

use super::sql::{Name, literal};
use crate::purge::marker::{KeyHash, Marker};

/// A statement or a batch with more distinct tags purges everything, which is one marker in the purge log.
pub(super) const MOST_TAGS: usize = 10_000;
/// A longer tag purges everything too. With [`MOST_TAGS`], this bounds the memory that a batch takes.
const LONGEST_TAG: usize = 1024;
/// Keeps each statement short, however large a backlog has built up.
const MOST_ROWS: u32 = 100_000;

/// An instance that freezes inside the transaction holds up the others' purges, until the server ends its
/// session. The commit need not wait for the disk, since losing it only repeats a purge.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL synchronous_commit = off;
    SET LOCAL jit = off";

/// The oldest rows of the outbox, summed up.
#[derive(Deserialize)]
pub(super) struct Batch {
    /// A null stands for everything.
    tags: Vec<Option<String>>,
    pub(super) last_id: i64,
    /// Whether the outbox has later rows.
    pub(super) has_more: bool,
    age_seconds: f64,
}

impl Batch {
    pub(super) fn markers(&self) -> Vec<Marker> {
        let marker = |tag: &Option<String>| Some(KeyHash::tag(tag.as_ref()?.as_bytes()).into());
        let markers: Option<Vec<_>> = self.tags.iter().map(marker).collect();
        markers.filter(|markers| markers.len() <= MOST_TAGS).unwrap_or_else(|| vec![Marker::all()])
    }

    /// How long its oldest row had been waiting, by the database's clock.
    pub(super) fn age(&self) -> Duration {
        Duration::try_from_secs_f64(self.age_seconds).unwrap_or_default()
    }
}

/// Deletes a batch, unless another instance is at it. That one then hears of any later commit itself.
pub(super) fn take(schema: &Name) -> String {
    let outbox = format!("{schema}.outbox");
    let is_our_turn = format!("SELECT pg_try_advisory_xact_lock(hashtextextended({}, 0))", literal(&outbox));
    let rows = format!("DELETE FROM {outbox} WHERE ({is_our_turn}) AND {} RETURNING *", oldest(&outbox, 0));
    batch(&outbox, &rows)
}

/// Reads the batch that follows the row `after`, and leaves it where it is.
pub(super) fn peek(schema: &Name, after: i64) -> String {
    let outbox = format!("{schema}.outbox");
    batch(&outbox, &format!("SELECT * FROM {outbox} WHERE {}", oldest(&outbox, after)))
}

fn oldest(outbox: &str, after: i64) -> String {
    format!("id > {after} AND id < (SELECT min(id) FROM {outbox} WHERE id > {after}) + {MOST_ROWS}")
}

/// A query for `rows` as one [`Batch`] in JSON, or for nothing if there are none.
fn batch(outbox: &str, rows: &str) -> String {
    format!(
        "WITH batch AS ({rows})
         SELECT json_build_object(
           'tags', ARRAY(SELECT DISTINCT CASE WHEN octet_length(tag) <= {LONGEST_TAG} THEN tag END
                         FROM batch, unnest(coalesce(tags, '{{NULL}}')) tag LIMIT {MOST_TAGS} + 1),
           'last_id', max(id),
           'has_more', max(id) < (SELECT max(id) FROM {outbox}),
           'age_seconds', extract(epoch FROM clock_timestamp() - min(written)))
         FROM batch HAVING count(*) > 0"
    )
}
