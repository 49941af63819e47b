//! The bound on large bodies that are in the process but not in the memory tier: those being
//! buffered, compressed or sent to Redis, and evicted ones that a slow client is still reading.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

/// What such bodies may weigh together.
pub(crate) const LIMIT: usize = 64 << 20;
/// A body up to this size costs no more than its connection's buffers, and is not counted.
pub(crate) const SMALL: usize = 64 << 10;

/// What is in use is the difference of two counts, so that a body needs to know nothing of the tier.
#[derive(Clone, Default)]
pub(crate) struct Budget {
    /// The bytes of all large bodies that exist, wherever they are.
    allocated: Arc<AtomicUsize>,
    /// The part of those that the memory tier holds, and counts against its own size.
    in_tier: Arc<AtomicUsize>,
}

/// Some bytes that stay counted until this is dropped.
pub(crate) struct Reservation {
    counter: Arc<AtomicUsize>,
    bytes: usize,
}

impl Budget {
    fn in_use(&self) -> usize {
        self.allocated.load(Relaxed).saturating_sub(self.in_tier.load(Relaxed))
    }

    /// How far the budget is exceeded. Evicting a body that a client is still reading can do that.
    pub(crate) fn excess(&self) -> usize {
        self.in_use().saturating_sub(LIMIT)
    }

    /// Counts `bytes`, whether or not there is room.
    fn reserve(&self, bytes: usize) -> Reservation {
        Reservation::new(&self.allocated, bytes)
    }

    /// Counts `bytes` if that leaves `spare` bytes for others. A reservation that is larger than the
    /// whole budget is granted while little else is in use, so that any `max_body` can be reached.
    pub(crate) fn try_reserve(&self, bytes: usize, spare: usize) -> Option<Reservation> {
        let reservation = self.reserve(bytes);
        (self.in_use() + spare <= LIMIT.max(bytes + LIMIT / 2)).then_some(reservation)
    }

    /// Counts a large body for as long as it, or any slice of it, exists.
    pub(crate) fn track(&self, body: Bytes) -> Bytes {
        if body.len() <= SMALL {
            return body;
        }
        Bytes::from_owner(Tracked { _reservation: self.reserve(body.len()), body })
    }

    /// Takes tracked bodies of these lengths off the budget, while the memory tier holds them.
    pub(crate) fn exempt(&self, lengths: impl Iterator<Item = usize>) -> Option<Reservation> {
        let bytes = lengths.filter(|&length| length > SMALL).sum();
        (bytes > 0).then(|| Reservation::new(&self.in_tier, bytes))
    }
}

impl Reservation {
    fn new(counter: &Arc<AtomicUsize>, bytes: usize) -> Self {
        counter.fetch_add(bytes, Relaxed);
        Self { counter: counter.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.bytes, Relaxed);
    }
}

struct Tracked {
    body: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_counts_from_its_eviction_until_its_last_reader_has_gone() {
        let budget = Budget::default();
        let body = budget.track(vec![0; 2 * SMALL].into());
        let (in_tier, being_read) = (budget.exempt([body.len()].into_iter()), body.slice(..1));
        assert_eq!(budget.in_use(), 0);

        drop((in_tier, body));
        assert_eq!(budget.in_use(), 2 * SMALL);
        drop(being_read);
        assert_eq!(budget.in_use(), 0);
    }

    #[test]
    fn one_reservation_may_be_larger_than_the_budget_but_not_two() {
        let budget = Budget::default();
        let first = budget.try_reserve(2 * LIMIT, 0);
        assert!(first.is_some() && budget.try_reserve(2 * LIMIT, 0).is_none());
    }
}
