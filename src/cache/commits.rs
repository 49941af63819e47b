//! Lets a write wait for the purges that its commit has left in the origin's database.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// The longest that a write is held for a database that is slow.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// A write that the origin has answered. It goes on when this is dropped.
pub(crate) type WaitingWrite = oneshot::Sender<Infallible>;

#[derive(Default)]
pub(crate) struct Commits {
    reader: ArcSwapOption<mpsc::UnboundedSender<WaitingWrite>>,
}

impl Commits {
    /// For the task that reads the database. Writes wait for as long as it keeps the receiver.
    pub(crate) fn waiting_writes(&self) -> mpsc::UnboundedReceiver<WaitingWrite> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.reader.store(Some(Arc::new(sender)));
        receiver
    }

    /// Returns once all that has been committed by now is purged on every instance.
    /// It returns at once if no task is reading a database.
    pub(super) async fn until_purged(&self) {
        let Some(reader) = self.reader.load_full() else { return };
        let (write, released) = oneshot::channel();
        if reader.send(write).is_ok() {
            let _ = timeout(LONGEST_WAIT, released).await;
        }
    }
}
