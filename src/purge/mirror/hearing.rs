//! Whether this instance would hear of a purge, and since when it would not.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use crate::clock::Moment;

/// The value of `deaf_since` while every source is heard.
const HEARING: i64 = i64::MAX;

/// Where purges come from, besides this instance's own writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Redis,
    /// Another instance, whose purges reach this one only while it is in touch with Redis.
    Peer,
    Postgres,
}

impl Source {
    pub(crate) const ALL: [Self; 3] = [Self::Redis, Self::Peer, Self::Postgres];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Peer => "peer",
            Self::Postgres => "postgres",
        }
    }
}

pub(crate) struct Hearing {
    /// Every hit reads this, so it is kept outside the lock.
    deaf_since: AtomicI64,
    /// How many values of [`Deafness`] exist for each source.
    counts: Mutex<[usize; Source::ALL.len()]>,
}

/// Says that a source's purges cannot be heard, until it is dropped.
/// Drop it only once the purges that were missed have been applied.
#[must_use]
pub(crate) struct Deafness {
    hearing: Arc<Hearing>,
    source: Source,
}

impl Default for Hearing {
    fn default() -> Self {
        Self { deaf_since: HEARING.into(), counts: Mutex::default() }
    }
}

impl Hearing {
    /// `since` is the last moment at which the source is known to have been heard.
    pub(crate) fn lose(self: &Arc<Self>, source: Source, since: Moment) -> Deafness {
        self.lose_for_good(source, since);
        Deafness { hearing: self.clone(), source }
    }

    pub(crate) fn lose_for_good(&self, source: Source, since: Moment) {
        let mut counts = self.counts.lock();
        counts[source as usize] += 1;
        self.deaf_since.fetch_min(since.0, Ordering::Relaxed);
    }

    /// When this instance last heard every source. `None` if it does now.
    pub(crate) fn deaf_since(&self) -> Option<Moment> {
        Some(Moment(self.deaf_since.load(Ordering::Relaxed))).filter(|since| since.0 != HEARING)
    }

    pub(crate) fn hears(&self, source: Source) -> bool {
        self.counts.lock()[source as usize] == 0
    }
}

impl Drop for Deafness {
    fn drop(&mut self) {
        let mut counts = self.hearing.counts.lock();
        counts[self.source as usize] -= 1;
        if counts.iter().all(|&count| count == 0) {
            self.hearing.deaf_since.store(HEARING, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deafness_dates_from_the_first_source_that_is_lost_and_ends_with_the_last() {
        let hearing = Arc::new(Hearing::default());
        let redis = hearing.lose(Source::Redis, Moment(1));
        let postgres = hearing.lose(Source::Postgres, Moment(2));

        drop(redis);
        assert_eq!(Source::ALL.map(|source| hearing.hears(source)), [true, true, false]);
        assert_eq!(hearing.deaf_since(), Some(Moment(1)));

        drop(postgres);
        assert_eq!(hearing.deaf_since(), None);
    }
}
