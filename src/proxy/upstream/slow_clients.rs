//! Moves calls that wait only for their clients out of `max_concurrency`, into a bound of their own.
//!
//! Nothing polls a body that its client has stopped reading, so the body cannot notice that itself.
//! One task samples all the transfers of an upstream instead, which costs a call no timer.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::health::HealthSignal;
use super::replica::Attempt;
use crate::cache::memory::{Memory, SlowCall};
use crate::cache::origin::Permit;
use crate::tasks::Places;

/// A client is slow if its transfer is found waiting for it in two samples in a row.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct SlowClients {
    places: Places,
    memory: Arc<Memory>,
    watched: Mutex<Vec<Watched>>,
    has_watched: Notify,
}

struct Watched {
    transfer: Weak<Mutex<Transfer>>,
    /// Aborting this closes the transfer's connection to the origin.
    connection: AbortHandle,
    was_waiting: bool,
}

/// A call's bodies on their way between the client and the origin.
pub(super) struct Transfer {
    pub(super) client: IpAddr,
    pub(super) place: CountedAs,
    /// Counts the call as in flight at its replica, until it ends or its client proves slow.
    pub(super) attempt: Option<Attempt>,
    /// The origin could take more of the request's body, and the client has sent no more.
    pub(super) upload_waits: bool,
    /// The client has not yet asked for the next part of the response's body.
    pub(super) download_waits: bool,
}

/// Which limit a call counts towards.
pub(super) enum CountedAs {
    Active {
        _permit: Permit,
    },
    Slow {
        _permit: Permit,
        _buffers: SlowCall,
    },
    /// The call was cut off, because its client is slow and `max_slow_clients` had been reached.
    Evicted,
    /// The call has ended, and its connection may be serving another.
    Released,
}

impl Transfer {
    pub(super) fn new(client: IpAddr, permit: Permit) -> Arc<Mutex<Self>> {
        let place = CountedAs::Active { _permit: permit };
        Arc::new(Mutex::new(Self {
            client,
            place,
            attempt: None,
            upload_waits: false,
            download_waits: false,
        }))
    }

    /// Sets what the replica's health will be told, should the call end now.
    pub(super) fn judge(&mut self, signal: HealthSignal) {
        if let Some(attempt) = &mut self.attempt {
            attempt.signal = signal;
        }
    }
}

impl SlowClients {
    pub(super) fn new(places: Places, memory: Arc<Memory>) -> Self {
        Self { places, memory, watched: Mutex::default(), has_watched: Notify::new() }
    }

    pub(super) fn count(&self) -> usize {
        self.places.taken()
    }

    /// Samples `transfer` from now until it is dropped.
    pub(super) fn watch(&self, transfer: &Arc<Mutex<Transfer>>, connection: AbortHandle) {
        let mut watched = self.watched.lock();
        watched.push(Watched { transfer: Arc::downgrade(transfer), connection, was_waiting: false });
        if watched.len() == 1 {
            self.has_watched.notify_one();
        }
    }

    pub(super) async fn run(&self) {
        loop {
            if self.watched.lock().is_empty() {
                self.has_watched.notified().await;
            }
            sleep(SAMPLE_INTERVAL).await;
            // The list is taken out, so that new calls do not wait for its lock during the sampling.
            let mut watched = std::mem::take(&mut *self.watched.lock());
            watched.retain_mut(|watched| self.sample(watched));
            self.watched.lock().append(&mut watched);
        }
    }

    /// Returns whether the transfer is still going.
    fn sample(&self, watched: &mut Watched) -> bool {
        let Some(transfer) = watched.transfer.upgrade() else { return false };
        let mut transfer = transfer.lock();
        let is_waiting = transfer.upload_waits || transfer.download_waits;
        let is_slow = std::mem::replace(&mut watched.was_waiting, is_waiting) && is_waiting;
        if is_slow && matches!(transfer.place, CountedAs::Active { .. }) {
            if transfer.upload_waits {
                transfer.judge(HealthSignal::Inconclusive);
            }
            transfer.attempt = None;
            transfer.place = if let Some(place) = self.places.try_take(transfer.client) {
                CountedAs::Slow { _permit: place.into(), _buffers: self.memory.count_slow_call() }
            } else {
                watched.connection.abort();
                CountedAs::Evicted
            };
        }
        true
    }
}
