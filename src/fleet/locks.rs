//! The lock that lets one instance in the fleet fetch a key, and that its result is stored under.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::namespace::Namespace;
use super::store::{Address, Store, Stored};
use super::wakeups::{ReleaseListener, Wakeups};
use crate::clock::Moment;
use crate::policy::backoff::Backoff;
use crate::policy::entry::Record;
use crate::policy::format::ID_END;
use crate::policy::rules::NEVER;
use crate::redis::{Link, RedisError, Script, args};
use crate::tasks::Tasks;

/// How long a lock outlives an instance that dies while holding it.
pub(crate) const LEASE: Duration = Duration::from_secs(3);

static LOCK: Script = Script::new(include_str!("lock.lua"));
static RENEW: Script = Script::new(include_str!("renew.lua"));
static RELEASE: Script = Script::new(include_str!("release.lua"));

pub(crate) struct Locks {
    link: Arc<Link>,
    store: Arc<Store>,
    channel: String,
    tasks: Tasks,
    pub(super) wakeups: Wakeups,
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

/// A held lock. Dropping it releases it.
pub(crate) struct Lock(Option<Lease>);

struct Lease {
    locks: Arc<Locks>,
    /// The key of the record that the lock guards.
    record: String,
    token: String,
}

/// What a lock's holder leaves in Redis as it lets go.
pub(crate) enum Release<'a> {
    Nothing,
    /// These records, in place of the one that the lock guards.
    Records(&'a [(Address, &'a Record)]),
    Backoff(&'a Backoff),
}

impl Locks {
    pub(super) fn new(link: &Arc<Link>, names: &Namespace, store: &Arc<Store>, tasks: &Tasks) -> Self {
        Self {
            link: link.clone(),
            store: store.clone(),
            channel: names.events(),
            tasks: tasks.clone(),
            wakeups: Wakeups::default(),
        }
    }

    /// Call this before [`Self::acquire`], or a release between the two would go unheard.
    pub(crate) fn listen(&self, address: &Address) -> ReleaseListener<'_> {
        self.wakeups.listen(&address.name)
    }

    pub(crate) async fn acquire(
        self: &Arc<Self>,
        address: &Address,
        request: LockRequest,
    ) -> Result<LockOutcome, RedisError> {
        let connection = self.link.connection()?;
        let token = format!("owner {:032x}", rand::random::<u128>());
        let id_length = if request.seen.is_some() { ID_END } else { 0 };
        let args = args![
            &token,
            LEASE.as_millis(),
            request.despite_backoff,
            id_length,
            request.seen.unwrap_or_default()
        ];
        let reply = connection.eval(&LOCK, &[&address.name, &lock_key(&address.name)], args).await;
        let [outcome, value, left] = self.link.wrote(reply)?.into_tuple();
        Ok(match outcome.number() {
            1 => LockOutcome::Acquired(Lock(Some(Lease {
                locks: self.clone(),
                record: address.name.clone(),
                token,
            }))),
            2 => LockOutcome::Changed(self.store.decode(value.bytes(), address)),
            3 => LockOutcome::Backoff(Backoff::decode(
                value.bytes(),
                Moment::now() + Duration::from_millis(left.number()),
            )),
            _ => LockOutcome::Busy,
        })
    }
}

impl Lock {
    /// Renews the lease for as long as it is polled.
    pub(crate) async fn keep_alive(&self) -> Infallible {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            if let Some(Lease { locks, record, token }) = &self.0
                && let Ok(connection) = locks.link.connection()
            {
                // If renewing fails the lease may lapse, and `release` then refuses to store.
                let _ = connection.eval(&RENEW, &[&lock_key(record)], args![token, LEASE.as_millis()]).await;
            }
        }
    }

    /// Returns false, having stored nothing, if Redis says that the lock is no longer ours.
    pub(crate) async fn release(mut self, release: Release<'_>) -> bool {
        match self.0.take() {
            Some(lease) => lease.end(release).await,
            None => true,
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(lease) = self.0.take() {
            lease.locks.tasks.clone().spawn_cleanup(async move {
                lease.end(Release::Nothing).await;
            });
        }
    }
}

impl Lease {
    async fn end(self, release: Release<'_>) -> bool {
        let Locks { link, store, channel, .. } = &*self.locks;
        let Ok(connection) = link.connection() else { return true };
        let lock = lock_key(&self.record);
        let mut keys = vec![self.record.as_str(), &lock];
        let mut args = args![self.token, channel];
        match release {
            Release::Nothing => {}
            Release::Backoff(backoff) => {
                args.extend(args![backoff.encode(), backoff.until.since(Moment::now()).as_millis().max(1)]);
            }
            Release::Records(records) => {
                for (address, record) in records {
                    let ttl = if record.ttl() == NEVER { 0 } else { record.ttl().as_millis().max(1) };
                    keys.push(&address.name);
                    args.extend(args![store.encode(record, address), ttl]);
                }
            }
        }
        // If the call fails, waiters find the lock gone or lapsed, and one of them fetches.
        let reply = link.wrote(connection.eval(&RELEASE, &keys, args).await);
        !reply.is_ok_and(|was_ours| was_ours.number() == 0)
    }
}

fn lock_key(record: &str) -> String {
    format!("{record}:lock")
}
