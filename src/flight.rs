//! Single-flight: of all who ask for a key at once, one leads and the rest follow its events.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

/// The flights that are under way.
type Table<K, E> = Arc<Mutex<HashMap<K, watch::Receiver<Option<E>>>>>;

pub(crate) struct Flights<K, E>(Table<K, E>);

pub(crate) enum Joined<K: Hash + Eq, E> {
    Leader(Leader<K, E>),
    Follower(Follower<E>),
}

/// Ends its flight when dropped, so followers outlive a leader that panics or is cancelled.
pub(crate) struct Leader<K: Hash + Eq, E> {
    /// Dropped first, so that nobody joins a flight that has ended.
    registration: Registration<K, E>,
    events: watch::Sender<Option<E>>,
}

/// Removes a flight from the table when dropped.
struct Registration<K: Hash + Eq, E> {
    table: Table<K, E>,
    key: K,
}

pub(crate) struct Follower<E>(watch::Receiver<Option<E>>);

impl<K: Hash + Eq + Clone, E> Flights<K, E> {
    pub(crate) fn new() -> Self {
        Self(Table::default())
    }

    pub(crate) fn join(&self, key: &K) -> Joined<K, E> {
        let mut table = self.0.lock();
        if let Some(events) = table.get(key) {
            return Joined::Follower(Follower(events.clone()));
        }
        let (events, receiver) = watch::channel(None);
        table.insert(key.clone(), receiver);
        Joined::Leader(Leader {
            registration: Registration { table: self.0.clone(), key: key.clone() },
            events,
        })
    }
}

impl<K: Hash + Eq, E> Leader<K, E> {
    /// Tells present and future followers. The flight goes on.
    pub(crate) fn announce(&self, event: E) {
        self.events.send_replace(Some(event));
    }

    /// Ends the flight with one last event.
    pub(crate) fn finish(self, event: E) {
        drop(self.registration);
        self.events.send_replace(Some(event));
    }
}

impl<K: Hash + Eq, E> Drop for Registration<K, E> {
    fn drop(&mut self) {
        self.table.lock().remove(&self.key);
    }
}

impl<E: Clone> Follower<E> {
    /// The latest event that this follower has not had. `None` once there will be no more.
    pub(crate) async fn next(&mut self) -> Option<E> {
        self.0.changed().await.ok()?;
        self.0.borrow_and_update().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(flights: &Flights<u8, &'static str>) -> (Leader<u8, &'static str>, Follower<&'static str>) {
        match (flights.join(&1), flights.join(&1)) {
            (Joined::Leader(leader), Joined::Follower(follower)) => (leader, follower),
            _ => panic!("the first to join leads and the second follows"),
        }
    }

    #[tokio::test]
    async fn a_follower_hears_of_an_end_that_came_before_it_listened() {
        let flights = Flights::new();
        let (leader, mut follower) = pair(&flights);
        leader.finish("soup");
        assert_eq!(follower.next().await, Some("soup"));
    }

    #[tokio::test]
    async fn a_dropped_leader_frees_its_followers_and_its_key() {
        let flights = Flights::new();
        let (leader, mut follower) = pair(&flights);
        drop(leader);
        assert_eq!(follower.next().await, None);
        pair(&flights);
    }
}
