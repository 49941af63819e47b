//! A client that records travel on, with a bound on the bytes that it has in flight.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::client::Client;

/// The bytes that one client may have in flight. Redis holds replies in its own memory until they
/// are sent, and would evict keys to make room for too many.
pub(super) const IN_FLIGHT: u32 = 8 << 20;
/// A client that has carried a record of this size is replaced once it is idle.
const OVERSIZED: u32 = 1 << 20;

pub(super) struct BoundedClient {
    client: ArcSwap<Client>,
    room: Arc<Semaphore>,
    /// The largest record that this client has carried, and the largest since it was last found idle.
    largest: AtomicU32,
    largest_lately: AtomicU32,
}

impl BoundedClient {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let room = Arc::new(Semaphore::new(IN_FLIGHT as usize));
        Self { client: client.into(), room, largest: 0.into(), largest_lately: 0.into() }
    }

    pub(super) fn client(&self) -> Arc<Client> {
        self.client.load_full()
    }

    pub(super) fn in_flight(&self) -> u32 {
        IN_FLIGHT - u32::try_from(self.room.available_permits()).unwrap_or(IN_FLIGHT)
    }

    /// Waits up to `longest_wait` for room. A record that is larger than all the room travels alone.
    pub(super) async fn reserve(&self, bytes: u32, longest_wait: Duration) -> Option<OwnedSemaphorePermit> {
        let share = bytes.min(IN_FLIGHT);
        let mut reservation = self.room.clone().try_acquire_many_owned(share).ok();
        if reservation.is_none() {
            let queued = tokio::time::timeout(longest_wait, self.room.clone().acquire_many_owned(share));
            reservation = Box::pin(queued).await.ok()?.ok();
        }
        self.largest_lately.fetch_max(bytes, Relaxed);
        reservation
    }

    /// fred's buffers grow to fit what they carry and never shrink, so only a new client gives that
    /// memory back. The old one closes when the last call on it has ended.
    pub(super) async fn free_buffers(&self, timeout: Duration) {
        let lately = self.largest_lately.swap(0, Relaxed);
        let largest = self.largest.fetch_max(lately, Relaxed);
        if largest >= OVERSIZED
            && lately < OVERSIZED
            && let Ok(client) = Client::open(self.client().config(), timeout).await
        {
            self.client.store(Arc::new(client));
            self.largest.store(0, Relaxed);
        }
    }
}
