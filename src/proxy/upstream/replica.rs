//! One address of an upstream, with its connections and its health.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::connector::{Connection, Connector};
use super::health::{Health, HealthSignal};
use super::pool::Pool;
use crate::address::Address;
use crate::clock::Moment;

pub(super) struct Replica {
    /// Shared by all the addresses of one URL.
    pub(super) connector: Arc<Connector>,
    pub(super) address: Address,
    pub(super) pool: Pool,
    health: Mutex<Health>,
}

/// Counts a call as in flight at a replica. Dropping it records `signal` in the replica's health,
/// so a call that its client gives up is recorded too.
pub(super) struct Attempt {
    pub(super) replica: Arc<Replica>,
    pub(super) signal: HealthSignal,
}

impl Replica {
    pub(super) fn new(connector: Arc<Connector>, address: Address) -> Self {
        Self { connector, address, pool: Pool::default(), health: Mutex::default() }
    }

    pub(super) fn health(&self) -> Health {
        *self.health.lock()
    }

    pub(super) fn progress(&self, now: Moment) {
        self.health.lock().progress(now);
    }

    pub(super) fn begin(self: Arc<Self>, now: Moment) -> Attempt {
        self.health.lock().begin(now);
        Attempt { replica: self, signal: HealthSignal::Unanswered }
    }
}

impl Attempt {
    pub(super) async fn connect(mut self, timeout: Duration) -> io::Result<(Self, Connection)> {
        match self.replica.connector.connect_to(&self.replica.address, timeout).await {
            Ok(connection) => Ok((self, connection)),
            Err(error) => {
                self.signal = HealthSignal::Unreachable;
                Err(error)
            }
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.replica.health.lock().end(self.signal, Moment::now());
    }
}
