//! The lock that lets one instance in the fleet fetch a key, and that its result is stored under.

mod held;
mod wakeups;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;

use self::held::{Claim, RELEASE, Shared};
pub(crate) use self::held::{LEASE, Lock, Release};
use self::wakeups::{ReleaseListener, Wakeups};
use super::namespace::{Address, Namespace};
use super::store::{LONGEST_QUEUE, Store, Stored};
use crate::clock::Moment;
use crate::fleet::redis::{Batcher, Connection, Link, RedisError, Script, args};
use crate::policy::backoff::Backoff;
use crate::policy::record::format::ID_END;
use crate::tasks::Tasks;

static LOCK: Script = Script::new(include_str!("locks/lock.lua"));

/// The replies of `lock.lua`, besides the one for a busy lock.
const LOCKED: u64 = 1;
const CHANGED: u64 = 2;
const BACKING_OFF: u64 = 3;

pub(crate) struct Locks {
    shared: Arc<Shared>,
    requests: Batcher,
    wakeups: Wakeups,
    last_read_was_small: AtomicBool,
}

/// The terms on which a caller wants a lock.
pub(crate) struct LockRequest {
    /// The id of the stored copy that the caller has read and could not use, which is empty if there
    /// was none. Any other copy is returned in place of the lock. `None` locks whatever is stored.
    pub(crate) seen: Option<Bytes>,
    /// Takes the lock even if the key is backing off after a failed fetch.
    pub(crate) despite_backoff: bool,
}

pub(crate) enum LockOutcome {
    Acquired(Lock),
    /// Redis holds another copy than the one that the caller has seen.
    Changed(Stored),
    /// Another fill holds the lock.
    Busy,
    /// The key's last fetch failed. `None` if what Redis holds about that cannot be read.
    Backoff(Option<Backoff>),
}

impl Locks {
    pub(super) fn new(link: &Arc<Link>, names: &Namespace, store: &Arc<Store>, tasks: &Tasks) -> Self {
        let shared = Shared {
            link: link.clone(),
            store: store.clone(),
            channel: names.events(),
            releases: Batcher::new(&RELEASE, tasks),
            tasks: tasks.clone(),
        };
        Self {
            shared: Arc::new(shared),
            requests: Batcher::new(&LOCK, tasks),
            wakeups: Wakeups::default(),
            last_read_was_small: false.into(),
        }
    }

    /// Call this before [`Self::acquire`], or a release between the two would go unheard.
    pub(crate) fn listen(&self, address: &Address) -> ReleaseListener<'_> {
        self.wakeups.listen(&address.name)
    }

    /// Another instance has released the lock on this record.
    pub(super) fn on_released(&self, record: &[u8]) {
        self.wakeups.wake(record);
    }

    pub(super) fn on_messages_lost(&self) {
        self.wakeups.wake_all();
    }

    /// Reads a record. If there is none, this takes its lock if that is free.
    ///
    /// One script does both, but it costs Redis several times what a plain read does. So a plain read
    /// is tried first for as long as reads keep finding small records.
    pub(crate) async fn read_or_lock(&self, address: &Address) -> Result<(Stored, Option<Lock>), RedisError> {
        if self.last_read_was_small.load(Relaxed)
            && let Some(stored) = self.shared.store.get_if_small(address).await?
        {
            return Ok((stored, None));
        }
        let request = LockRequest { seen: Some(Bytes::new()), despite_backoff: false };
        let (stored, lock) = match self.acquire(address, request).await? {
            LockOutcome::Changed(stored) => (stored, None),
            LockOutcome::Acquired(lock) => (Stored::default(), Some(lock)),
            LockOutcome::Busy | LockOutcome::Backoff(_) => (Stored::default(), None),
        };
        let is_small = stored.record.as_ref().is_some_and(|record| record.weight() < Connection::SMALL);
        self.last_read_was_small.store(is_small, Relaxed);
        Ok((stored, lock))
    }

    pub(crate) async fn acquire(
        &self,
        address: &Address,
        request: LockRequest,
    ) -> Result<LockOutcome, RedisError> {
        let Shared { link, store, .. } = &*self.shared;
        let connection = link.first_connection().await?;
        let most = if request.seen.is_some() { Connection::SMALL } else { 0 };
        let commands = connection.reserve(most, LONGEST_QUEUE).await?;

        let token = format!("owner {:032x}", rand::random::<u128>());
        let args = args![
            &token,
            LEASE.as_millis(),
            request.despite_backoff,
            ID_END - 1,
            request.seen.unwrap_or_default(),
            most
        ];
        let keys = [address.name.clone(), [&address.name, ":lock"].concat()];
        // The lock exists before the call, so that it is released even if the caller goes away
        // or the reply is lost.
        let mut lock = Lock(None);
        let claim =
            lock.0.insert(Box::new(Claim { shared: self.shared.clone(), keys, token, id: Bytes::new() }));
        let reply = self.requests.eval(&connection, &commands, &[&claim.keys[0], &claim.keys[1]], args).await;
        drop(commands);
        let [outcome, value, number] = match reply {
            Ok(reply) => reply.into_tuple(),
            Err(error @ RedisError::Away(_)) => return Err(error),
            Err(error) => {
                lock.0 = None;
                return link.wrote(Err(error));
            }
        };
        if outcome.number() == LOCKED {
            claim.id = Bytes::copy_from_slice(value.bytes());
            return Ok(LockOutcome::Acquired(lock));
        }
        lock.0 = None;
        Ok(match outcome.number() {
            CHANGED => LockOutcome::Changed(
                store.finish_reading(&connection, address, value, number.number()).await?,
            ),
            BACKING_OFF => {
                let until = Moment::now() + Duration::from_millis(number.number());
                LockOutcome::Backoff(Backoff::decode(value.bytes(), until))
            }
            _ => LockOutcome::Busy,
        })
    }
}
