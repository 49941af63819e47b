//! How far a fleet has read a source of purges. Instances take turns to read on, so each change is purged once.
//!
//! Turns only save work. Two instances that read at once repeat a purge, and lose none.

use std::sync::Arc;
use std::time::Duration;

use crate::fleet::redis::{Link, RedisError, Script, Value, args};

/// How long an instance that has died or frozen in its turn holds up the others.
const LEASE: Duration = Duration::from_millis(300);
/// How long a cursor that no instance reads is kept.
const LIFETIME: Duration = Duration::from_hours(7 * 24);

static CURSOR: Script = Script::new(include_str!("cursor.lua"));

pub(crate) struct SharedCursor {
    link: Arc<Link>,
    key: String,
}

/// A later turn compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CursorTurn(u64);

/// The reply to an instance that asks for a turn.
pub(crate) struct Turns {
    /// Whether the latest turn is the caller's. Otherwise another instance is in it.
    pub(crate) is_granted: bool,
    pub(crate) latest: CursorTurn,
    pub(crate) last_finished: CursorTurn,
    /// Where `last_finished` left the cursor. Empty if there has been no such turn.
    pub(crate) cursor: String,
}

impl SharedCursor {
    pub(super) fn new(link: &Arc<Link>, key: String) -> Self {
        Self { link: link.clone(), key }
    }

    pub(crate) async fn ask_for_turn(&self) -> Result<Turns, RedisError> {
        let [granted, latest, finished, cursor] = self.call(Vec::new()).await?.into_tuple();
        Ok(Turns {
            is_granted: granted.number() == 1,
            latest: CursorTurn(latest.number()),
            last_finished: CursorTurn(finished.number()),
            cursor: cursor.text().into(),
        })
    }

    /// Call it only once everything up to `cursor` is in the purge log.
    pub(crate) async fn finish(&self, turn: CursorTurn, cursor: &str) -> Result<(), RedisError> {
        self.call(args![turn.0, cursor]).await.map(drop)
    }

    async fn call(&self, more: Vec<Value>) -> Result<Value, RedisError> {
        let mut args = args![LEASE.as_micros(), LIFETIME.as_millis()];
        args.extend(more);
        self.link.connection()?.control().eval(&CURSOR, &[&self.key], args).await
    }
}
