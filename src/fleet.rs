//! What instances share through Redis. Each job has a type of its own, with its Lua beside it.
//!
//! Every call either answers in time or says that Redis cannot help, and then its caller goes on
//! alone. With no Redis configured, this instance is the whole fleet.

mod clock;
mod limits;
mod locks;
mod log;
mod namespace;
mod sessions;
mod store;
mod sweep;
mod wakeups;

use std::convert::Infallible;
use std::sync::Arc;

use self::clock::Clock;
pub(crate) use self::limits::Limits;
pub(crate) use self::locks::{LEASE, Lock, LockOutcome, LockRequest, Locks, Release};
pub(crate) use self::log::Log;
pub use self::log::Reach;
use self::namespace::Namespace;
pub(crate) use self::sessions::SessionStore;
pub(crate) use self::store::{Address, Store};
use self::sweep::Sweep;
use crate::redis::{Connection, Link, Message, RedisError, RedisSettings, Subscription};
use crate::tasks::Tasks;

/// How many learned ids the fleet remembers.
const LEARNED_IDS: usize = 200_000;

pub(crate) struct Fleet {
    pub(crate) link: Arc<Link>,
    pub(crate) store: Arc<Store>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) purges: Arc<Log>,
    /// The ids that Bloom filters have learned from writes. Only followed once a route has a filter.
    pub(crate) ids: Arc<Log>,
    pub(crate) limits: Limits,
    pub(crate) sessions: SessionStore,
    sweep: Sweep,
    names: Namespace,
}

impl Fleet {
    pub(crate) fn start(settings: Option<RedisSettings>, tasks: &Tasks) -> Arc<Self> {
        let names = Namespace::new(settings.as_ref());
        let markers = settings.as_ref().map_or(RedisSettings::PURGE_LOG, |settings| settings.purge_log);
        let (link, clock) = (Arc::new(Link::new(settings)), Arc::new(Clock::default()));
        let purges = Arc::new(Log::new(&link, &clock, &names, "purges", markers, true));
        let store = Arc::new(Store::new(&link, &clock, &names, &purges));
        let fleet = Arc::new(Self {
            locks: Arc::new(Locks::new(&link, &names, &store, tasks)),
            ids: Arc::new(Log::new(&link, &clock, &names, "ids", LEARNED_IDS, false)),
            limits: Limits::new(&link, &names),
            sessions: SessionStore::sharing(&link),
            sweep: Sweep::new(&names, &purges),
            link,
            store,
            purges,
            names,
        });
        let this = fleet.clone();
        tasks.spawn_service(async move { this.link.supervise(|connection| this.attend(connection)).await });
        fleet
    }

    /// Does all the background work over one connection, until that is lost.
    async fn attend(&self, connection: Arc<Connection>) -> Result<Infallible, RedisError> {
        let subscriber = self.link.connect().await?;
        let events = Subscription::open(&subscriber, &self.names.events()).await?;
        // A new connection may be to a server that has lost some of the logs.
        self.ids.suspect();
        self.purges.suspect();
        self.purges.sync(&connection).await?;
        self.link.open(&connection);
        tokio::select! {
            error = self.dispatch(events) => error,
            error = self.purges.keep_in_step(&connection) => error,
            error = self.ids.keep_in_step(&connection) => error,
            error = subscriber.heartbeat() => error,
            error = self.sweep.run(&connection) => error,
        }
    }

    /// A message is either `log`, when a log has changed, or the key of a record whose lock is free.
    async fn dispatch(&self, mut events: Subscription) -> Result<Infallible, RedisError> {
        loop {
            match events.next().await? {
                Message::Published(key) if key.bytes() != b"log" => {
                    self.locks.wakeups.wake(key.bytes());
                    continue;
                }
                Message::Published(_) => {}
                Message::Lost => self.locks.wakeups.wake_all(),
            }
            self.purges.notify();
            self.ids.notify();
        }
    }
}
