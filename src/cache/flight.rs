//! Single-flight: of all who ask for a key at once, one leads and the rest follow its events.
//!
//! In a trace, a follower gets a link to the span that each event came from.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::telemetry::trace::{Span, SpanLink};

/// A flight's latest event, if it has had one, and the span that sent it.
type Latest<E> = Option<(E, SpanLink)>;

/// The flights that are under way.
type Table<K, E> = Arc<Mutex<HashMap<K, watch::Receiver<Latest<E>>>>>;

pub(crate) struct Flights<K, E>(Table<K, E>);

pub(crate) enum Joined<K: Hash + Eq, E> {
    Leader(Leader<K, E>),
    Follower(Follower<E>),
}

/// Ends its flight when dropped, so followers outlive a leader that panics or is cancelled.
pub(crate) struct Leader<K: Hash + Eq, E> {
    /// Dropped first, so that nobody joins a flight that has ended.
    registration: Registration<K, E>,
    events: watch::Sender<Latest<E>>,
}

/// Removes a flight from the table when dropped.
struct Registration<K: Hash + Eq, E> {
    table: Table<K, E>,
    key: K,
}

pub(crate) struct Follower<E> {
    events: watch::Receiver<Latest<E>>,
    /// The span that was last linked to, since one span may send several events.
    linked: SpanLink,
}

impl<K: Hash + Eq + Clone, E> Flights<K, E> {
    pub(crate) fn new() -> Self {
        Self(Table::default())
    }

    pub(crate) fn join(&self, key: &K) -> Joined<K, E> {
        let mut table = self.0.lock();
        if let Some(events) = table.get(key) {
            return Joined::Follower(Follower { events: events.clone(), linked: SpanLink::default() });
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
    /// For a leader that hands the flight to a task, and then waits as the others do.
    pub(crate) fn follow(&self) -> Follower<E> {
        Follower { events: self.events.subscribe(), linked: SpanLink::default() }
    }

    /// Tells present and future followers. The flight goes on.
    pub(crate) fn announce(&self, event: E) {
        self.events.send_replace(Some((event, Span::current().link())));
    }

    /// Ends the flight with one last event.
    pub(crate) fn finish(self, event: E) {
        drop(self.registration);
        self.events.send_replace(Some((event, Span::current().link())));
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
        self.events.changed().await.ok()?;
        let (event, sender) = self.events.borrow_and_update().clone()?;
        if sender != self.linked {
            Span::current().add_link(&sender);
            self.linked = sender;
        }
        Some(event)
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
