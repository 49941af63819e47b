//! Accepts connections up to a cap, closes those that have gone quiet, and drains the rest.

mod activity;
mod connection;
mod cork;
mod http2;
mod port;
mod socket;

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::activity::{Activity, Order};
use self::connection::HttpService;
pub(crate) use self::connection::for_every_peer;
use self::port::Port;
pub(crate) use self::port::bind;
use crate::address::Address;
use crate::proxy::config::ServerSettings;
use crate::proxy::gateway::Peer;

const AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    pub(crate) address: Address,
    shared: Arc<Shared>,
    acceptor: AbortOnDropHandle<()>,
    _reaper: AbortOnDropHandle<()>,
}

struct Shared {
    cap: usize,
    places: Arc<Semaphore>,
    open: Mutex<Vec<Weak<Activity>>>,
    settings: ArcSwap<ConnectionSettings>,
}

/// What a connection takes from the config when it is accepted, and keeps through reloads.
pub(crate) struct ConnectionSettings {
    pub(crate) tls: Option<Arc<ServerConfig>>,
    pub(crate) idle_timeout: Duration,
}

impl Default for ConnectionSettings {
    fn default() -> Self {
        Self { tls: None, idle_timeout: ServerSettings::IDLE_TIMEOUT }
    }
}

impl Listener {
    /// `for_peer` makes the service for each connection.
    pub(crate) fn start<S: HttpService>(
        socket: Port,
        for_peer: impl Fn(Peer) -> S + Send + 'static,
        cap: usize,
        settings: ConnectionSettings,
    ) -> Self {
        let places = Arc::new(Semaphore::new(cap));
        let shared = Arc::new(Shared {
            cap,
            places,
            open: Mutex::default(),
            settings: ArcSwap::from_pointee(settings),
        });
        Self {
            address: socket.address.clone(),
            acceptor: AbortOnDropHandle::new(tokio::spawn(shared.clone().accept(socket, for_peer))),
            _reaper: AbortOnDropHandle::new(tokio::spawn(shared.clone().reap())),
            shared,
        }
    }

    /// Changes the settings of the connections that are accepted from now on.
    pub(super) fn configure(&self, settings: ConnectionSettings) {
        self.shared.settings.store(Arc::new(settings));
    }

    /// Returns a function that counts the open connections, tunnels included.
    pub(super) fn counter(&self) -> Box<dyn Fn() -> usize + Send + Sync> {
        let shared = self.shared.clone();
        Box::new(move || shared.cap - shared.places.available_permits())
    }

    /// Closes the port, and returns once every connection has finished what it was doing.
    pub(super) async fn drain(&mut self) {
        self.acceptor.abort();
        let _ = (&mut self.acceptor).await;
        for activity in self.shared.open.lock().iter().filter_map(Weak::upgrade) {
            activity.order(Order::Finish);
        }
        let _ = self.shared.places.acquire_many(self.shared.cap.try_into().unwrap_or(u32::MAX)).await;
    }
}

impl Shared {
    async fn accept<S: HttpService>(self: Arc<Self>, socket: Port, for_peer: impl Fn(Peer) -> S) {
        let mut failing = false;
        loop {
            match socket.accept().await {
                Ok((stream, peer)) => {
                    failing = false;
                    // At the cap, newcomers wait in the kernel's backlog.
                    let Ok(place) = self.places.clone().acquire_owned().await else { return };
                    let settings = self.settings.load();
                    let activity = Arc::new(Activity::new(place, settings.idle_timeout));
                    self.open.lock().push(Arc::downgrade(&activity));
                    let tls = settings.tls.clone();
                    let service = for_peer(Peer::new(peer, tls.is_some()));
                    tokio::spawn(connection::serve(stream, tls, service, activity));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot accept connections: {error}");
                    }
                    sleep(AFTER_ACCEPT_ERROR).await;
                }
            }
        }
    }

    /// Ticks every connection once a second. One timer serves them all, so that a request sets none.
    async fn reap(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.open
                .lock()
                .retain(|activity| activity.upgrade().inspect(|activity| activity.tick()).is_some());
        }
    }
}
