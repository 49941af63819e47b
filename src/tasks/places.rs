//! A limited number of places, such as an upstream's calls or the worker threads, shared fairly among clients.
//!
//! It is a semaphore with two differences. One client cannot hold every place, and clients that wait
//! take turns, so that a long queue of one client's does not delay the others.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The client of work that the instance does for itself or for an admin call.
pub(crate) const INSTANCE: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// How much of something each client holds.
#[derive(Default)]
pub(crate) struct Holdings(HashMap<IpAddr, usize>);

impl Holdings {
    pub(crate) fn of(&self, client: IpAddr) -> usize {
        self.0.get(&subscriber(client)).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, client: IpAddr, amount: usize) {
        *self.0.entry(subscriber(client)).or_default() += amount;
    }

    pub(crate) fn remove(&mut self, client: IpAddr, amount: usize) {
        match self.of(client).saturating_sub(amount) {
            0 => self.0.remove(&subscriber(client)),
            left => self.0.insert(subscriber(client), left),
        };
    }
}

/// What a client is counted as. One subscriber has a whole /64 of IPv6 addresses.
pub(crate) fn subscriber(client: IpAddr) -> IpAddr {
    match client.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        address @ IpAddr::V4(_) => address,
    }
}

#[derive(Clone)]
pub(crate) struct Places(Arc<Mutex<State>>);

/// Dropping it gives it back.
pub(crate) struct Place {
    places: Places,
    client: IpAddr,
}

#[derive(Default)]
struct State {
    capacity: usize,
    most_for_one: usize,
    taken: usize,
    holdings: Holdings,
    /// The client whose turn is next comes first. No queue is empty.
    queues: VecDeque<Queue>,
    last_ticket: u64,
}

struct Queue {
    client: IpAddr,
    waiters: VecDeque<(u64, oneshot::Sender<Place>)>,
}

impl Places {
    /// One client can hold all but `left_for_others` of them.
    pub(crate) fn new(capacity: usize, left_for_others: usize) -> Self {
        let state = State { capacity, most_for_one: capacity - left_for_others, ..State::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn taken(&self) -> usize {
        self.0.lock().taken
    }

    pub(crate) fn try_take(&self, client: IpAddr) -> Option<Place> {
        let is_taken = self.0.lock().take(client);
        is_taken.then(|| Place { places: self.clone(), client })
    }

    /// Waits for the client's turn, with no deadline of its own. `None` after [`Self::displace_for`].
    pub(crate) async fn take(&self, client: IpAddr) -> Option<Place> {
        let (sender, place) = oneshot::channel();
        let ticket = {
            let mut state = self.0.lock();
            if state.take(client) {
                return Some(Place { places: self.clone(), client });
            }
            state.enqueue(subscriber(client), sender)
        };
        let _leaves_queue = Waiting { places: self, client: subscriber(client), ticket };
        place.await.ok()
    }

    /// Makes room in a full queue, by turning away the latest waiter of the client that has the most.
    /// Returns false if `client` would then have more than that one.
    pub(crate) fn displace_for(&self, client: IpAddr) -> bool {
        let (client, mut state) = (subscriber(client), self.0.lock());
        let own = state.queues.iter().find(|queue| queue.client == client).map_or(0, |own| own.waiters.len());
        let longest = state.queues.iter_mut().max_by_key(|queue| queue.waiters.len());
        longest
            .filter(|queue| queue.waiters.len() > own + 1)
            .and_then(|queue| queue.waiters.pop_back())
            .is_some()
    }
}

impl State {
    fn take(&mut self, client: IpAddr) -> bool {
        let has_room = self.taken < self.capacity && self.holdings.of(client) < self.most_for_one;
        if has_room {
            self.taken += 1;
            self.holdings.add(client, 1);
        }
        has_room
    }

    fn enqueue(&mut self, client: IpAddr, waiter: oneshot::Sender<Place>) -> u64 {
        self.last_ticket += 1;
        let waiter = (self.last_ticket, waiter);
        match self.queues.iter_mut().find(|queue| queue.client == client) {
            Some(queue) => queue.waiters.push_back(waiter),
            None => self.queues.push_back(Queue { client, waiters: [waiter].into() }),
        }
        self.last_ticket
    }

    /// Takes a place for the first waiter of the first client that may have one, which then goes last.
    fn take_for_next(&mut self) -> Option<(IpAddr, oneshot::Sender<Place>)> {
        let index = (0..self.queues.len()).find(|&index| self.take(self.queues[index].client))?;
        let mut queue = self.queues.remove(index)?;
        let (client, (_, waiter)) = (queue.client, queue.waiters.pop_front()?);
        if !queue.waiters.is_empty() {
            self.queues.push_back(queue);
        }
        Some((client, waiter))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.places.0.lock();
        state.taken -= 1;
        state.holdings.remove(self.client, 1);
        let next = state.take_for_next();
        // If the waiter has just left, its place is dropped in turn, which needs the lock.
        drop(state);
        if let Some((client, waiter)) = next {
            let _ = waiter.send(Place { places: self.places.clone(), client });
        }
    }
}

/// Takes a waiter out of its queue when it gives up.
struct Waiting<'a> {
    places: &'a Places,
    client: IpAddr,
    ticket: u64,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = self.places.0.lock();
        let Some(index) = state.queues.iter().position(|queue| queue.client == self.client) else { return };
        let waiters = &mut state.queues[index].waiters;
        if let Ok(own) = waiters.binary_search_by_key(&self.ticket, |(ticket, _)| *ticket) {
            waiters.remove(own);
        }
        if waiters.is_empty() {
            state.queues.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;

    use super::*;

    const GREEDY: &str = "192.0.2.1";
    const OTHER: &str = "192.0.2.2";

    fn held(places: &Places, client: &str) -> Option<Place> {
        places.try_take(client.parse().unwrap())
    }

    fn waiter<'a>(places: &'a Places, client: &str) -> BoxFuture<'a, Option<Place>> {
        let mut waiter = places.take(client.parse().unwrap()).boxed();
        assert!((&mut waiter).now_or_never().is_none());
        waiter
    }

    #[test]
    fn one_subscriber_leaves_places_for_others_even_while_it_waits() {
        let places = Places::new(3, 1);
        let greedy = ["2001:db8::1", "2001:db8::2"].map(|client| held(&places, client).unwrap());
        let mut third = waiter(&places, "2001:db8::3");

        drop(held(&places, OTHER).unwrap());
        assert!((&mut third).now_or_never().is_none());
        drop(greedy);
        assert!(third.now_or_never().unwrap().is_some());
        assert_eq!(places.taken(), 0);
    }

    #[test]
    fn clients_take_turns_and_one_that_has_left_is_passed_over() {
        let places = Places::new(1, 0);
        let mut place = held(&places, GREEDY).unwrap();
        let [left, first, second, other] =
            [GREEDY, GREEDY, GREEDY, OTHER].map(|client| waiter(&places, client));
        drop(left);

        for next in [first, other, second] {
            drop(place);
            place = next.now_or_never().unwrap().unwrap();
        }
        drop(place);
        let state = places.0.lock();
        assert!(state.queues.is_empty() && state.holdings.0.is_empty());
    }

    #[test]
    fn only_a_longer_queue_makes_room() {
        let places = Places::new(0, 0);
        let [_first, second] = [GREEDY; 2].map(|client| waiter(&places, client));

        let displaced = [GREEDY, OTHER, OTHER].map(|client| places.displace_for(client.parse().unwrap()));

        assert_eq!(displaced, [false, true, false]);
        assert!(second.now_or_never().unwrap().is_none());
    }
}
