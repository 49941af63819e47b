//! Ends what is stored for a credential, once the origin has answered it with 401.
//!
//! Anyone can invent credentials, and a purge for each would fill the purge log. So the fleet keeps
//! a note of each credential that it stores something for, and purges only for those.

use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use crate::clock::Moment;
use crate::fleet::{LockOutcome, LockRequest, Release};
use crate::policy::key::{Key, KeyParts};
use crate::policy::outcome::Reason;
use crate::policy::record::entry::{Metadata, Note, NoteKind, Record};
use crate::purge::marker::{KeyHash, PurgeKeys};
use crate::purge::mirror::PurgeStatus;

/// A note is not kept for ever, even for entries that are.
const LONGEST_NOTED: Duration = Duration::from_hours(24 * 15);

impl Engine {
    /// Whether something is stored for the credential with this tag, on any instance.
    pub(crate) async fn knows_credential(&self, tag: KeyHash) -> bool {
        self.is_noted(tag, Duration::ZERO).await
    }

    /// Notes that something is stored for the credential, for as long as `ttl`.
    pub(crate) async fn note_credential(&self, tag: KeyHash, ttl: Duration) {
        let ttl = ttl.min(LONGEST_NOTED);
        if self.is_noted(tag, ttl).await {
            return;
        }
        let keys = PurgeKeys { path: Box::default(), hashes: [tag].into() };
        let metadata = Metadata::new(Moment::now(), self.purges().stamp(), keys);
        // It lasts for twice as long, so that it need not be written with every entry. No request has
        // its key, so nothing reads its kind.
        let note = Note { metadata, ttl: ttl * 2, kind: NoteKind::HitForPass(Reason::Credentials) };
        let (key, record) = (key_of(tag), Record::Note(Arc::new(note)));
        self.memory.insert(&key, &record);
        let (address, request) =
            (self.fleet.store.address(&key, None), LockRequest { seen: None, despite_backoff: true });
        if let Ok(LockOutcome::Acquired(lock)) = self.fleet.locks.acquire(&address, request).await {
            lock.release(Release::Records(&[(address, &record)])).await;
        }
    }

    /// Purges the credential's entries and lookups on every instance, if it has any. A live token
    /// needs no note, since it cannot have been invented.
    pub(crate) async fn end_credential(&self, tag: KeyHash, is_live_token: bool) {
        if (is_live_token && !self.purges().contains(tag.into())) || self.knows_credential(tag).await {
            self.purge(&[tag.into()]).await;
        }
    }

    /// Whether either tier has a note that lasts for more than `span` from now.
    async fn is_noted(&self, tag: KeyHash, span: Duration) -> bool {
        let lasts = |record: &Record| {
            let metadata = record.metadata();
            metadata.stored + record.ttl() > Moment::now() + span
                && metadata.purge_status(self.purges()) != PurgeStatus::Purged
        };
        let key = key_of(tag);
        if self.memory.get(&key).as_ref().is_some_and(lasts) {
            return true;
        }
        let stored = self.fleet.store.get(&self.fleet.store.address(&key, None)).await.unwrap_or_default();
        stored.record.filter(lasts).inspect(|record| self.memory.insert(&key, record)).is_some()
    }
}

fn key_of(tag: KeyHash) -> Key {
    let mut key = KeyParts::after(b"credential");
    key.push(tag.0.to_le_bytes());
    key.finish()
}
