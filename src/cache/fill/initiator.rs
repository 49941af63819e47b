//! The line from a fill back to the request that started it.

use tokio::sync::oneshot;

use crate::cache::event::Report;

/// The request hears one [`Report`], which may come well before the fill ends.
pub(super) struct Initiator(Option<oneshot::Sender<Report>>);

impl Initiator {
    pub(super) fn new() -> (Self, oneshot::Receiver<Report>) {
        let (sender, receiver) = oneshot::channel();
        (Self(Some(sender)), receiver)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.0.as_ref().is_some_and(|sender| !sender.is_closed())
    }

    /// Does nothing if the request has had its report, or if its client has hung up.
    pub(super) fn tell(&mut self, report: Report) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(report);
        }
    }
}
