//! Who on this instance is waiting to hear that another has let go of a lock.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// How often a waiter tries the lock unprompted, since a message may be lost or the holder may have died.
pub(super) const RECHECK: Duration = Duration::from_millis(250);

/// One flight per key means one listener per key.
#[derive(Default)]
pub(super) struct Wakeups(Mutex<HashMap<Box<[u8]>, Arc<Notify>>>);

/// Hears of the releases of one lock, for as long as it lives.
pub(crate) struct ReleaseListener<'a> {
    wakeups: &'a Wakeups,
    key: Box<[u8]>,
    notify: Arc<Notify>,
}

impl Wakeups {
    pub(super) fn listen(&self, key: &str) -> ReleaseListener<'_> {
        let key: Box<[u8]> = key.as_bytes().into();
        let notify = self.0.lock().entry(key.clone()).or_default().clone();
        ReleaseListener { wakeups: self, key, notify }
    }

    pub(super) fn wake(&self, key: &[u8]) {
        if let Some(notify) = self.0.lock().get(key) {
            notify.notify_one();
        }
    }

    pub(super) fn wake_all(&self) {
        self.0.lock().values().for_each(|notify| notify.notify_one());
    }
}

impl ReleaseListener<'_> {
    /// Returns at once if a message came since the last call.
    pub(crate) async fn wait(&self) {
        let _ = tokio::time::timeout(RECHECK, self.notify.notified()).await;
    }
}

impl Drop for ReleaseListener<'_> {
    fn drop(&mut self) {
        self.wakeups.0.lock().remove(&self.key);
    }
}
