//! The bound on large bodies that are in the process but not in the memory tier: those being
//! buffered, compressed or sent to Redis, and evicted ones that a slow client is still reading.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::tasks::Holdings;

/// What such bodies may weigh together.
pub(crate) const LIMIT: usize = 64 << 20;
/// A body up to this size costs no more than its connection's buffers, and is not counted.
pub(crate) const SMALL: usize = 64 << 10;
/// What is kept for fills from the bodies that a client could hold on to, by sending or reading slowly.
pub(crate) const KEPT_FOR_FILLS: usize = 24 << 20;
/// With more than this held for clients, fills avoid adding to it.
const CROWDED: usize = 16 << 20;
/// For all of one client's uploads together.
const MOST_UPLOADING: usize = 32 << 20;

#[derive(Clone, Default)]
pub(crate) struct Budget {
    counts: Arc<Counts>,
    /// Set if what is counted through this handle is a client's upload.
    uploader: Option<IpAddr>,
}

#[derive(Default)]
struct Counts {
    /// Indexed by [`Use`].
    bytes: [AtomicUsize; 3],
    /// The room that the memory tier has given up for bodies that are held outside it.
    borrowed: AtomicUsize,
    uploads: Mutex<Holdings>,
}

#[derive(Clone, Copy)]
enum Use {
    /// Room for work in progress: a body that is arriving or being compressed, or a tree of JSON.
    Reserved,
    /// All large bodies that have stopped growing, wherever they are.
    Tracked,
    /// The part of those that the memory tier holds, and counts against its own size.
    InTier,
}

/// Some bytes that stay counted until this is dropped.
pub(crate) struct Reservation {
    budget: Budget,
    counted_as: Use,
    bytes: usize,
}

impl Budget {
    /// The same budget, of which this client's uploads can take only a part.
    pub(crate) fn for_uploads_of(&self, client: IpAddr) -> Self {
        Self { counts: self.counts.clone(), uploader: Some(client) }
    }

    fn count(&self, counted_as: Use) -> usize {
        self.counts.bytes[counted_as as usize].load(Relaxed)
    }

    /// The bodies that are held outside the tier, which is nearly always for a slow client. It is
    /// the difference of two counts, so that a body needs to know nothing of the tier.
    fn held(&self) -> usize {
        self.count(Use::Tracked).saturating_sub(self.count(Use::InTier))
    }

    fn in_use(&self) -> usize {
        (self.count(Use::Reserved) + self.held()).saturating_sub(self.counts.borrowed.load(Relaxed))
    }

    /// How far the budget is exceeded. Evicting a body that a client is still reading can do that.
    pub(crate) fn excess(&self) -> usize {
        self.in_use().saturating_sub(LIMIT)
    }

    /// Whether slow clients hold so much that no more should be left with them.
    pub(crate) fn is_crowded(&self) -> bool {
        self.held() > CROWDED
    }

    /// How much of its size the memory tier must give up. It makes room for what slow clients hold,
    /// by up to `most` bytes so that fills can go on, and beyond that to keep the two within their bound.
    pub(crate) fn borrow_from_tier(&self, most: usize) -> usize {
        let borrowed = self.held().saturating_sub(LIMIT / 2).min(most);
        self.counts.borrowed.store(borrowed, Relaxed);
        borrowed + self.excess()
    }

    /// Counts `bytes`, whether or not there is room.
    fn reserve(&self, counted_as: Use, bytes: usize) -> Reservation {
        self.counts.bytes[counted_as as usize].fetch_add(bytes, Relaxed);
        if let Some(client) = self.uploader {
            self.counts.uploads.lock().add(client, bytes);
        }
        Reservation { budget: self.clone(), counted_as, bytes }
    }

    /// Counts `bytes` if that leaves `spare` bytes for others. A reservation that is larger than the
    /// whole budget is granted while little else is in use, so that any `max_body` can be reached.
    pub(crate) fn try_reserve(&self, bytes: usize, spare: usize) -> Option<Reservation> {
        let reservation = self.reserve(Use::Reserved, bytes);
        let uploading = self.uploader.map_or(0, |client| self.counts.uploads.lock().of(client));
        let has_room = self.in_use() + spare <= LIMIT.max(bytes + LIMIT / 2);
        (has_room && uploading <= MOST_UPLOADING.max(bytes)).then_some(reservation)
    }

    /// Says whether trees of JSON may weigh so many bytes at once, and counts the most that it has allowed.
    pub(crate) fn charge_for_trees(&self) -> impl FnMut(usize) -> bool {
        let mut room = None::<Reservation>;
        move |bytes| {
            if bytes <= room.as_ref().map_or(SMALL, |room| room.bytes) {
                return true;
            }
            drop(room.take());
            room = (bytes <= LIMIT / 2).then(|| self.try_reserve(bytes, 0)).flatten();
            room.is_some()
        }
    }

    /// Counts a large body for as long as it, or any slice of it, exists.
    pub(crate) fn track(&self, body: Bytes) -> Bytes {
        if body.len() <= SMALL {
            return body;
        }
        Bytes::from_owner(Tracked { _reservation: self.reserve(Use::Tracked, body.len()), body })
    }

    /// Takes tracked bodies of these lengths off the budget, while the memory tier holds them.
    pub(crate) fn exempt(&self, lengths: impl Iterator<Item = usize>) -> Option<Reservation> {
        let bytes = lengths.filter(|&length| length > SMALL).sum();
        (bytes > 0).then(|| self.reserve(Use::InTier, bytes))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Budget { counts, uploader } = &self.budget;
        counts.bytes[self.counted_as as usize].fetch_sub(self.bytes, Relaxed);
        if let Some(client) = *uploader {
            counts.uploads.lock().remove(client, self.bytes);
        }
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
    fn one_clients_uploads_leave_room_for_anothers() {
        let budget = Budget::default();
        let [greedy, other] = [1, 2].map(|last| budget.for_uploads_of([192, 0, 2, last].into()));
        let waiting = greedy.track(vec![0; MOST_UPLOADING].into());

        assert!(greedy.try_reserve(1 << 20, KEPT_FOR_FILLS).is_none());
        assert!(other.try_reserve(8 << 20, KEPT_FOR_FILLS).is_some());
        drop(waiting);
        assert!(greedy.try_reserve(1 << 20, KEPT_FOR_FILLS).is_some());
    }

    #[test]
    fn the_tier_makes_room_for_what_slow_clients_hold() {
        let budget = Budget::default();
        let _evicted = budget.track(vec![0; LIMIT].into());
        assert!(budget.try_reserve(8 << 20, 0).is_none());

        assert_eq!(budget.borrow_from_tier(8 << 20), 8 << 20);
        assert!(budget.try_reserve(8 << 20, 0).is_some() && budget.try_reserve(9 << 20, 0).is_none());
    }

    #[test]
    fn a_tree_counts_until_its_charge_is_dropped_and_never_takes_the_whole_budget() {
        let budget = Budget::default();
        let mut charge = budget.charge_for_trees();
        assert!(charge(1 << 20) && charge(100));
        assert_eq!(budget.in_use(), 1 << 20);
        assert!(!charge(LIMIT));
        drop(charge);
        assert_eq!(budget.in_use(), 0);
    }

    #[test]
    fn one_reservation_may_be_larger_than_the_budget_but_not_two() {
        let budget = Budget::default();
        let first = budget.try_reserve(2 * LIMIT, 0);
        assert!(first.is_some() && budget.try_reserve(2 * LIMIT, 0).is_none());
    }
}
