//! What a record carries so that it can be checked against the purge log.

use std::sync::atomic::{AtomicU64, Ordering};

/// Which purges an instance knew of at some instant. A record has the stamp from just before its
/// fetch, so every purge that is later than the stamp may have outdated it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// The instance had read the log up to this position.
    pub(crate) position: u64,
    /// It had made this many purges of its own. Those are counted apart, because they apply here
    /// before Redis gives them a position. The count is not stored in Redis.
    pub(crate) local_sequence: u64,
}

impl Stamp {
    /// Whether a fill with this stamp began after every purge that `other` knew of.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.position >= other.position && self.local_sequence >= other.local_sequence
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PurgeStatus {
    Live,
    /// Softly purged, or fetched before Redis lost part of the log.
    Stale,
    Purged,
}

/// The result of a record's last check against the log.
#[derive(Debug, Default)]
pub(crate) struct LastCheck {
    /// The mirror's version at the check, shifted left by two bits, and the [`PurgeStatus`] in those
    /// two. While that version is current, a hit needs no lock.
    version_and_status: AtomicU64,
    /// The log's position at the check. Markers up to here can be trimmed without harm to the record.
    position: AtomicU64,
}

impl LastCheck {
    pub(super) fn version_and_status(&self) -> (u64, PurgeStatus) {
        const STATUSES: [PurgeStatus; 4] =
            [PurgeStatus::Live, PurgeStatus::Stale, PurgeStatus::Purged, PurgeStatus::Purged];
        let packed = self.version_and_status.load(Ordering::Relaxed);
        (packed >> 2, STATUSES[(packed & 3) as usize])
    }

    pub(super) fn position(&self) -> u64 {
        self.position.load(Ordering::Acquire)
    }

    pub(super) fn record(&self, version: u64, position: u64, status: PurgeStatus) {
        self.version_and_status.fetch_max(version << 2 | status as u64, Ordering::Relaxed);
        if status != PurgeStatus::Purged {
            self.position.store(position, Ordering::Release);
        }
    }
}

impl Clone for LastCheck {
    fn clone(&self) -> Self {
        // The position is read first, so that the copy's status covers every marker up to its position.
        let position = self.position().into();
        Self { version_and_status: self.version_and_status.load(Ordering::Relaxed).into(), position }
    }
}
