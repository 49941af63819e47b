//! The live feed of requests that `herdless tail` follows. Like the access log, it has no queries or headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

/// A follower that is this many lines behind loses the oldest.
const BACKLOG: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(crate) struct TailLine {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) route: String,
    pub(crate) status: u16,
    pub(crate) outcome: String,
    pub(crate) reason: Option<String>,
    /// To the head of the response.
    pub(crate) ms: f64,
}

/// A line must meet each condition that is given.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TailFilter {
    pub(crate) route: Option<String>,
    pub(crate) prefix: Option<String>,
    /// An outcome, or the reason why a request was not cached.
    pub(crate) outcome: Option<String>,
    /// The start of the status: `5` for any 5xx.
    pub(crate) status: Option<String>,
    pub(crate) slower_ms: Option<f64>,
}

impl TailFilter {
    pub(crate) fn accepts(&self, line: &TailLine) -> bool {
        self.route.as_ref().is_none_or(|route| *route == line.route)
            && self.prefix.as_ref().is_none_or(|prefix| line.path.starts_with(prefix))
            && self
                .outcome
                .as_ref()
                .is_none_or(|word| *word == line.outcome || line.reason.as_ref() == Some(word))
            && self.status.as_ref().is_none_or(|start| line.status.to_string().starts_with(start))
            && self.slower_ms.is_none_or(|least| line.ms >= least)
    }
}

pub(super) struct Tail {
    lines: broadcast::Sender<Arc<TailLine>>,
    /// The channel takes a lock to count its receivers, which every request would contend for.
    is_followed: AtomicBool,
}

impl Tail {
    pub(super) fn new() -> Self {
        Self { lines: broadcast::Sender::new(BACKLOG), is_followed: false.into() }
    }

    pub(super) fn follow(&self) -> broadcast::Receiver<Arc<TailLine>> {
        let lines = self.lines.subscribe();
        self.is_followed.store(true, Ordering::SeqCst);
        lines
    }

    pub(super) fn publish(&self, line: impl FnOnce() -> TailLine) {
        if self.is_followed.load(Ordering::Relaxed) && self.lines.send(Arc::new(line())).is_err() {
            self.is_followed.store(false, Ordering::SeqCst);
            // Somebody may have begun to follow since the send.
            self.is_followed.fetch_or(self.lines.receiver_count() > 0, Ordering::SeqCst);
        }
    }
}
