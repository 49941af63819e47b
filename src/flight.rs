//! Single-flight: of all who ask for a key at once, one leads and the rest follow its news.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

type Board<K, N> = Arc<Mutex<HashMap<K, watch::Receiver<Option<N>>>>>;

pub(crate) struct Flights<K, N>(Board<K, N>);

pub(crate) enum Role<K: Hash + Eq, N> {
    Leader(Leader<K, N>),
    Follower(Follower<N>),
}

/// Ends its flight when dropped, so followers outlive a leader that panics or is cancelled.
pub(crate) struct Leader<K: Hash + Eq, N> {
    /// Dropped first, so that nobody joins a flight that has ended.
    seat: Seat<K, N>,
    news: watch::Sender<Option<N>>,
}

struct Seat<K: Hash + Eq, N> {
    board: Board<K, N>,
    key: K,
}

pub(crate) struct Follower<N>(watch::Receiver<Option<N>>);

impl<K: Hash + Eq + Clone, N> Flights<K, N> {
    pub(crate) fn new() -> Self {
        Self(Board::default())
    }

    pub(crate) fn join(&self, key: &K) -> Role<K, N> {
        let mut board = self.0.lock();
        if let Some(news) = board.get(key) {
            return Role::Follower(Follower(news.clone()));
        }
        let (news, receiver) = watch::channel(None);
        board.insert(key.clone(), receiver);
        Role::Leader(Leader { seat: Seat { board: self.0.clone(), key: key.clone() }, news })
    }
}

impl<K: Hash + Eq, N> Leader<K, N> {
    /// Tells present and future followers, and flies on.
    pub(crate) fn announce(&self, news: N) {
        self.news.send_replace(Some(news));
    }

    pub(crate) fn land(self, news: N) {
        drop(self.seat);
        self.news.send_replace(Some(news));
    }

    pub(crate) fn follow(&self) -> Follower<N> {
        Follower(self.news.subscribe())
    }
}

impl<K: Hash + Eq, N> Drop for Seat<K, N> {
    fn drop(&mut self) {
        self.board.lock().remove(&self.key);
    }
}

impl<N: Clone> Follower<N> {
    /// The latest news that this follower has not had. `None` once there will be no more.
    pub(crate) async fn next(&mut self) -> Option<N> {
        self.0.changed().await.ok()?;
        self.0.borrow_and_update().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(flights: &Flights<u8, &'static str>) -> (Leader<u8, &'static str>, Follower<&'static str>) {
        match (flights.join(&1), flights.join(&1)) {
            (Role::Leader(leader), Role::Follower(follower)) => (leader, follower),
            _ => panic!("the first to join leads and the second follows"),
        }
    }

    #[tokio::test]
    async fn a_follower_hears_of_a_landing_that_came_before_it_listened() {
        let flights = Flights::new();
        let (leader, mut follower) = pair(&flights);
        leader.land("soup");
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
