//! What instances share through Redis. Each job has a type of its own, with its Lua beside it.
//!
//! Every call either answers in time or says that Redis cannot help, and then its caller goes on
//! alone. With no Redis configured, this instance is the whole fleet.

mod clock;
mod cursor;
mod ids;
mod limits;
mod locks;
mod log;
mod namespace;
mod queries;
pub(crate) mod redis;
mod roster;
mod sessions;
mod shares;
mod store;
mod sweep;
mod writes;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use self::clock::Clock;
pub(crate) use self::cursor::{CursorTurn, SharedCursor};
pub(crate) use self::ids::{Checkpoint, LearnedIds};
pub(crate) use self::limits::Limits;
pub(crate) use self::locks::{LEASE, Lock, LockOutcome, LockRequest, Locks, Release};
pub(crate) use self::log::Log;
pub use self::log::Reach;
use self::log::Watch;
pub(crate) use self::namespace::Address;
use self::namespace::Namespace;
use self::queries::QueryStore;
pub(crate) use self::roster::Roster;
pub(crate) use self::sessions::SessionStore;
use self::shares::Shares;
pub(crate) use self::store::Store;
use self::sweep::Sweep;
use self::writes::WriteFeed;
use crate::fleet::redis::{Connection, Link, Message, Purpose, RedisError, RedisSettings, Subscription};
use crate::tasks::Tasks;

/// A lease lasts for `redis.timeout`, but no longer than this, so that a dead instance is soon forgotten.
const LONGEST_LEASE: Duration = Duration::from_secs(1);

pub(crate) struct Fleet {
    pub(crate) link: Arc<Link>,
    pub(crate) store: Arc<Store>,
    pub(crate) locks: Locks,
    pub(crate) shares: Shares,
    pub(crate) purges: Arc<Log>,
    /// The ids that Bloom filters have learned from writes. Only followed once a route has a filter.
    pub(crate) ids: Arc<LearnedIds>,
    pub(crate) limits: Limits,
    pub(crate) sessions: SessionStore,
    pub(crate) queries: QueryStore,
    pub(crate) roster: Roster,
    pub(crate) writes: WriteFeed,
    sweep: Sweep,
    names: Namespace,
}

impl Fleet {
    pub(crate) fn start(settings: Option<RedisSettings>, tasks: &Tasks) -> Arc<Self> {
        let names = Namespace::new(settings.as_ref());
        let markers = settings.as_ref().map_or(RedisSettings::PURGE_LOG, |settings| settings.purge_log);
        let waiting = settings.as_ref().filter(|settings| settings.purge_wait);
        let lease = waiting.map_or(Duration::ZERO, |settings| settings.timeout.min(LONGEST_LEASE));

        let (link, clock) = (Arc::new(Link::new(settings, Purpose::Cache)), Arc::new(Clock::default()));
        let purges = Arc::new(Log::new(&link, &clock, &names, "purges", markers, lease));
        let store = Arc::new(Store::new(&link, &clock, &names, &purges));
        let fleet = Arc::new(Self {
            locks: Locks::new(&link, &names, &store, tasks),
            ids: Arc::new(LearnedIds { log: Log::new(&link, &clock, &names, "ids", ids::CAPACITY, lease) }),
            shares: Shares::new(&link),
            limits: Limits::new(&link, &names),
            sessions: SessionStore::sharing(&link),
            queries: QueryStore::new(&link, &names, tasks),
            roster: Roster::new(&link, &names),
            writes: WriteFeed::new(&link, &clock, &names),
            sweep: Sweep::new(&link, &clock, &names, &purges),
            link,
            store,
            purges,
            names,
        });
        if !fleet.link.is_off() {
            fleet.purges.start_following();
            tasks.spawn_service(fleet.clone().run());
        }
        fleet
    }

    pub(crate) fn cursor(&self, name: &str) -> SharedCursor {
        SharedCursor::new(&self.link, self.names.key(&format!("cursor:{name}")))
    }

    /// Tells the other instances not to wait for this one. Call it only once nothing more will be served.
    pub(crate) async fn leave(&self) {
        self.purges.stop_waiting_for_missing();
        tokio::join!(self.purges.leave(), self.ids.log.leave(), self.roster.leave());
    }

    async fn run(self: Arc<Self>) {
        let supervisor = self.link.supervise(|connection| self.attend(connection));
        tokio::join!(
            supervisor,
            self.purges.keep_lease(Some(Watch::default())),
            self.ids.log.keep_lease(None)
        );
    }

    /// Does all the background work over one connection, until that is lost.
    async fn attend(&self, connection: Arc<Connection>) -> Result<Infallible, RedisError> {
        let channels = [self.purges.channels(), self.ids.log.channels()];
        let locks = self.names.events();
        let all: Vec<_> = channels.iter().flatten().chain([&locks]).map(String::as_str).collect();
        let messages = connection.subscribe(&all).await?;
        self.purges.check_for_losses(&connection).await?;
        tokio::try_join!(self.purges.on_connected(&connection), self.ids.log.on_connected(&connection))?;
        self.link.open(&connection);
        tokio::select! {
            biased;
            error = self.purges.attend(&connection) => error,
            error = self.ids.log.attend(&connection) => error,
            error = self.sweep.run(&connection) => error,
            error = self.dispatch(messages, &channels) => error,
        }
    }

    async fn dispatch(
        &self,
        mut messages: Subscription,
        [purges, ids]: &[[String; 2]; 2],
    ) -> Result<Infallible, RedisError> {
        loop {
            match messages.next().await? {
                Message::Published { channel, content } => match channel.text() {
                    channel if purges.iter().any(|own| own == channel) => {
                        self.purges.on_message(content.text());
                    }
                    channel if ids.iter().any(|own| own == channel) => {
                        self.ids.log.on_message(content.text());
                    }
                    _ => self.locks.on_released(content.bytes()),
                },
                Message::Lost => {
                    self.locks.on_messages_lost();
                    self.purges.notify();
                    self.ids.log.notify();
                }
            }
        }
    }
}
