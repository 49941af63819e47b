//! A lock that this instance holds: renewing it, and storing a result as it is released.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::wakeups::RECHECK;
use crate::clock::Moment;
use crate::fleet::namespace::Address;
use crate::fleet::redis::{Batcher, Connection, Link, RedisError, Script, args};
use crate::fleet::store::{LONGEST_QUEUE, Store, Upload};
use crate::policy::backoff::Backoff;
use crate::policy::record::entry::Record;
use crate::policy::record::format::ID_END;
use crate::tasks::Tasks;

/// How long a lock outlives an instance that dies while holding it.
pub(crate) const LEASE: Duration = Duration::from_secs(3);

static RENEW: Script = Script::new(include_str!("renew.lua"));
pub(super) static RELEASE: Script = Script::new(include_str!("release.lua"));

/// The replies of `release.lua`, besides the one for plain success.
const SUPERSEDED: u64 = 0;
const UNANNOUNCED: u64 = 2;
const BODY_GONE: u64 = 3;

/// What every lock needs in order to be renewed and released.
pub(super) struct Shared {
    pub(super) link: Arc<Link>,
    pub(super) store: Arc<Store>,
    pub(super) channel: String,
    pub(super) releases: Batcher,
    pub(super) tasks: Tasks,
}

/// A held lock. Dropping it releases it.
pub(crate) struct Lock(pub(super) Option<Box<Claim>>);

/// A lock that this instance holds, or has asked for.
pub(super) struct Claim {
    pub(super) shared: Arc<Shared>,
    /// The key of the record that the lock guards, and the lock's own.
    pub(super) keys: [String; 2],
    pub(super) token: String,
    /// The id of the record when it was locked.
    pub(super) id: Bytes,
}

/// What a lock's holder leaves in Redis as it lets go.
pub(crate) enum Release<'a> {
    Nothing,
    /// These records, in place of the one that the lock guards.
    Records(&'a [(Address, &'a Record)]),
    Backoff(&'a Backoff),
}

impl Lock {
    /// Whether Redis had no record under the lock's key when it was taken.
    pub(crate) fn guards_new_key(&self) -> bool {
        self.0.as_ref().is_some_and(|claim| claim.id.is_empty())
    }

    /// Renews the lease for as long as it is polled.
    pub(crate) async fn keep_alive(&self) -> Infallible {
        let Some(claim) = &self.0 else { return std::future::pending().await };
        loop {
            sleep(LEASE / 3).await;
            if let Ok(connection) = claim.shared.link.connection() {
                // If renewing fails the lease may lapse, and another fill may take over.
                let args = args![&claim.token, LEASE.as_millis()];
                let _ = Box::pin(connection.control().eval(&RENEW, &[&claim.keys[1]], args)).await;
            }
        }
    }

    /// Returns false, having stored nothing, if another fill has taken the lock or stored a copy since.
    pub(crate) async fn release(mut self, release: Release<'_>) -> bool {
        let Some(claim) = &self.0 else { return true };
        // A large record may wait for room, and then take a while to send.
        let result = tokio::select! {
            biased;
            result = claim.end(release) => result,
            never = self.keep_alive() => match never {},
        };
        // After an error the lock may still be there, and dropping `self` tries again.
        if let Ok(_) | Err(RedisError::Full) = result {
            self.0 = None;
        }
        result.unwrap_or(true)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let Some(claim) = self.0.take() else { return };
        let tasks = claim.shared.tasks.clone();
        tasks.clone().spawn_cleanup(async move {
            if claim.end(Release::Nothing).await.is_err() {
                tasks.spawn_service(claim.keep_trying_to_end());
            }
        });
    }
}

impl Claim {
    /// Spares other instances the wait for the lease to lapse. A paused Redis may grant the lock
    /// only when it resumes, so the lease is counted from then.
    async fn keep_trying_to_end(self: Box<Self>) {
        self.shared.link.until_connected().await;
        let lapsed = Moment::now() + LEASE;
        while Moment::now() < lapsed && self.end(Release::Nothing).await.is_err() {
            sleep(RECHECK / 5).await;
        }
    }

    /// Returns whether the lock was still this claim's.
    async fn end(&self, release: Release<'_>) -> Result<bool, RedisError> {
        let connection = self.shared.link.connection()?;
        let (mut uploads, mut backoff) = (Vec::new(), None);
        match release {
            Release::Nothing => {}
            Release::Backoff(left) => backoff = Some(left),
            Release::Records(records) => {
                for (address, record) in records {
                    let replaces = uploads.is_empty() && address.name == self.keys[0];
                    uploads.push(Upload::new(address, record, if replaces { &self.id } else { &[] }).await);
                }
            }
        }
        loop {
            match self.send(&connection, &uploads, backoff).await? {
                BODY_GONE if uploads.first_mut().and_then(|upload| upload.kept_from.take()).is_some() => {}
                UNANNOUNCED => {
                    let _ = Box::pin(connection.control().publish(&self.shared.channel, &self.keys[0])).await;
                    return Ok(true);
                }
                reply => return Ok(reply != SUPERSEDED),
            }
        }
    }

    /// Records are encoded only once there is room for them, since each is a second copy of its body.
    async fn send(
        &self,
        connection: &Arc<Connection>,
        uploads: &[Upload<'_>],
        backoff: Option<&Backoff>,
    ) -> Result<u64, RedisError> {
        let Shared { link, store, channel, releases, .. } = &*self.shared;
        let commands = connection.reserve(uploads.iter().map(Upload::size).sum(), LONGEST_QUEUE).await?;
        let kept_from = uploads.first().and_then(|upload| upload.kept_from).unwrap_or(0);
        let mut keys = vec![self.keys[0].as_str(), &self.keys[1]];
        let mut args = args![&self.token, channel, ID_END - 1, self.id.clone(), kept_from];
        for upload in uploads {
            keys.push(&upload.address.name);
            args.extend([store.encode(upload, &commands).await?.into(), upload.ttl_milliseconds().into()]);
        }
        if let Some(backoff) = backoff {
            args.extend(args![backoff.encode(), backoff.until.since(Moment::now()).as_millis().max(1)]);
        }
        // A release that stores nothing goes alone. It deletes its lock, and after that a full Redis
        // would let the rest of its batch store their records. So does one that has Redis copy a large body.
        let reply = if uploads.is_empty() || kept_from > 0 {
            Box::pin(commands.eval(&RELEASE, &keys, args)).await
        } else {
            releases.eval(connection, &commands, &keys, args).await
        };
        Ok(if uploads.is_empty() { reply } else { link.wrote(reply) }?.number())
    }
}
