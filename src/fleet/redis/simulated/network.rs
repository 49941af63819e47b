//! The sockets between simulated processes and their Redis, and the faults that both can have.
//!
//! Like TCP, a socket keeps its order. So what is sent on it is late or is lost with all that follows it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use fred::bytes_utils::Str;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};

use super::lua::execute;
use super::protocol::{Command, Executed, Resp};
use super::store::Store;

thread_local! {
    static CURRENT: RefCell<Option<Network>> = const { RefCell::new(None) };
}

/// Clones share it. All its times count from when it was made.
#[derive(Clone)]
pub(crate) struct Network {
    start: Instant,
    state: Arc<Mutex<State>>,
    sent: Arc<Notify>,
}

/// The sockets that a fault is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sockets {
    All,
    Of(usize),
    /// One of this process's, picked by the seed.
    OneOf(usize),
}

/// A script's result that a process has read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RoundTrip {
    pub(crate) process: usize,
    /// The script's first key.
    pub(crate) key: Bytes,
    pub(crate) sent: Duration,
    pub(crate) read: Duration,
}

/// A Redis server. A clone is a replica that has stopped following it.
#[derive(Clone, Default)]
pub(crate) struct Server {
    store: Store,
    /// The commands that led to the store.
    journal: Vec<Executed>,
}

pub(super) enum Incoming {
    Reply(Resp),
    Message(Bytes, Bytes),
    Reset,
}

enum Packet {
    ToServer(Command),
    ToClient(Incoming),
}

struct Socket {
    process: usize,
    client: mpsc::UnboundedSender<Incoming>,
    channels: Vec<Bytes>,
    /// The server no longer reads or writes it.
    is_dead: bool,
    /// The earliest arrival of the next packet to the server, and to the client.
    next_arrival: [Duration; 2],
}

/// A fault that also holds for the sockets that are opened while it lasts.
struct Impairment {
    sockets: Sockets,
    until: Duration,
    effect: Effect,
}

enum Effect {
    Stall,
    Delay(Duration),
    LoseMessages,
    Refuse,
}

struct State {
    rng: Rng,
    /// The longest that a packet takes without a fault, in milliseconds.
    latency: u64,
    server: Server,
    /// How far Redis's clock is ahead of the network's.
    clock_offset: Duration,
    /// How many servers have been replaced.
    restarts: u32,
    known_scripts: Vec<Str>,
    sockets: Vec<Socket>,
    /// By arrival, and then by the order of sending.
    packets: BTreeMap<(Duration, u64), (usize, Packet)>,
    packets_sent: u64,
    impairments: Vec<Impairment>,
    round_trips: Vec<RoundTrip>,
    is_verbose: bool,
}

impl Network {
    /// Makes the network that clients on this thread connect to. With `is_verbose`, it prints each command.
    pub(crate) fn install(rng: Rng, latency: u64, is_verbose: bool) -> Self {
        let state = State {
            rng,
            latency,
            server: Server::default(),
            clock_offset: Duration::from_hours(500_000),
            restarts: 0,
            known_scripts: Vec::new(),
            sockets: Vec::new(),
            packets: BTreeMap::new(),
            packets_sent: 0,
            impairments: Vec::new(),
            round_trips: Vec::new(),
            is_verbose,
        };
        let network =
            Self { start: Instant::now(), state: Arc::new(Mutex::new(state)), sent: Arc::default() };
        CURRENT.set(Some(network.clone()));
        network
    }

    pub(crate) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    /// Delivers each packet when it is due.
    pub(crate) async fn run(self) -> Infallible {
        loop {
            let next = self.state.lock().deliver(self.now());
            match next {
                Some(due) => drop(timeout_at(self.start + due, self.sent.notified()).await),
                None => self.sent.notified().await,
            }
        }
    }

    pub(crate) fn round_trips(&self) -> Vec<RoundTrip> {
        self.state.lock().round_trips.clone()
    }

    pub(crate) fn journal(&self) -> Vec<Executed> {
        self.state.lock().server.journal.clone()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        self.sent.notify_one();
        change(&mut self.state.lock(), self.now())
    }
}

/// For clients.
impl Network {
    pub(super) fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(super) fn connect(&self, process: usize, client: mpsc::UnboundedSender<Incoming>) -> usize {
        self.change(|state, now| {
            state.sockets.push(Socket {
                process,
                client,
                channels: Vec::new(),
                is_dead: false,
                next_arrival: [now; 2],
            });
            let socket = state.sockets.len() - 1;
            if state.impairments_of(socket, now).any(|impairment| matches!(impairment.effect, Effect::Refuse))
            {
                state.reset(socket, now);
            }
            socket
        })
    }

    pub(super) fn send(&self, socket: usize, command: Command) {
        self.change(|state, now| state.send(socket, Packet::ToServer(command), now));
    }

    pub(super) fn on_read(&self, round_trip: RoundTrip) {
        self.state.lock().round_trips.push(round_trip);
    }
}

/// Faults.
impl Network {
    /// Holds back all that is sent for this long. On all sockets, that is a frozen Redis.
    pub(crate) fn stall(&self, sockets: Sockets, length: Duration) {
        self.change(|state, now| {
            for socket in state.pick(sockets) {
                let arrivals = &mut state.sockets[socket].next_arrival;
                *arrivals = arrivals.map(|arrival| arrival.max(now + length));
            }
        });
        self.impair(sockets, length, Effect::Stall);
    }

    pub(crate) fn delay(&self, process: usize, delay: Duration, length: Duration) {
        self.impair(Sockets::Of(process), length, Effect::Delay(delay));
    }

    /// Drops about half of the pub/sub messages to a process, with no sign of it.
    pub(crate) fn lose_messages(&self, process: usize, length: Duration) {
        self.impair(Sockets::Of(process), length, Effect::LoseMessages);
    }

    /// Resets the sockets, and refuses new ones for `length`.
    pub(crate) fn reset(&self, sockets: Sockets, length: Duration) {
        self.change(|state, now| state.pick(sockets).into_iter().for_each(|socket| state.reset(socket, now)));
        self.impair(sockets, length, Effect::Refuse);
    }

    /// Drops all that is sent on the sockets from now on, and does not tell their clients.
    pub(crate) fn black_hole(&self, sockets: Sockets) {
        self.change(|state, _| {
            for socket in state.pick(sockets) {
                state.sockets[socket].is_dead = true;
            }
        });
    }

    pub(crate) fn replica(&self) -> Server {
        self.state.lock().server.clone()
    }

    /// Puts a replica, or else an empty server, in the place of the present one. End its sockets too.
    pub(crate) fn replace_server(&self, replica: Option<Server>) {
        let mut state = self.state.lock();
        state.server = replica.unwrap_or_default();
        state.restarts += 1;
        state.server.store.run_id = state.restarts;
        state.known_scripts.clear();
    }

    pub(crate) fn set_clock_back(&self, step: Duration) {
        let offset = &mut self.state.lock().clock_offset;
        *offset = offset.saturating_sub(step);
    }

    pub(crate) fn set_clock_forward(&self, step: Duration) {
        self.state.lock().clock_offset += step;
    }

    /// Deletes one of the keys that start with `prefix`, if there is any.
    pub(crate) fn evict(&self, prefix: &str) {
        self.change(|state, now| {
            let keys = state.server.store.keys.keys().filter(|key| key.starts_with(prefix.as_bytes()));
            if let Some(key) = state.rng.choice(keys.cloned().collect::<Vec<_>>()) {
                state.execute(Command::Plain(vec!["DEL".into(), key]), now);
            }
        });
    }

    fn impair(&self, sockets: Sockets, length: Duration, effect: Effect) {
        self.change(|state, now| state.impairments.push(Impairment { sockets, until: now + length, effect }));
    }
}

impl State {
    fn pick(&mut self, sockets: Sockets) -> Vec<usize> {
        let is_picked = |socket: &Socket| match sockets {
            Sockets::All => true,
            Sockets::Of(process) | Sockets::OneOf(process) => {
                socket.process == process && !socket.is_dead && !socket.client.is_closed()
            }
        };
        let picked: Vec<_> =
            (0..self.sockets.len()).filter(|&socket| is_picked(&self.sockets[socket])).collect();
        if let Sockets::OneOf(_) = sockets { self.rng.choice(picked).into_iter().collect() } else { picked }
    }

    fn impairments_of(&self, socket: usize, now: Duration) -> impl Iterator<Item = &Impairment> {
        let own = [Sockets::All, Sockets::Of(self.sockets[socket].process)];
        self.impairments
            .iter()
            .filter(move |impairment| impairment.until > now && own.contains(&impairment.sockets))
    }

    fn reset(&mut self, socket: usize, now: Duration) {
        self.sockets[socket].is_dead = true;
        // Replies that are on their way may be lost.
        if self.rng.bool() {
            self.packets.retain(|_, (on, _)| *on != socket);
        }
        self.send(socket, Packet::ToClient(Incoming::Reset), now);
    }

    fn send(&mut self, socket: usize, packet: Packet, now: Duration) {
        let mut arrival = now + Duration::from_millis(self.rng.u64(..=self.latency));
        let may_be_lost = matches!(packet, Packet::ToClient(Incoming::Message(..))) && self.rng.bool();
        for impairment in self.impairments_of(socket, now) {
            match impairment.effect {
                Effect::Stall => arrival = arrival.max(impairment.until),
                Effect::Delay(delay) => arrival += delay,
                Effect::LoseMessages if may_be_lost => return,
                Effect::LoseMessages | Effect::Refuse => {}
            }
        }
        let next = &mut self.sockets[socket].next_arrival[usize::from(matches!(packet, Packet::ToClient(_)))];
        *next = arrival.max(*next);
        self.packets_sent += 1;
        self.packets.insert((*next, self.packets_sent), (socket, packet));
    }

    /// Delivers what is due, and returns when the next packet is.
    fn deliver(&mut self, now: Duration) -> Option<Duration> {
        loop {
            let first = self.packets.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            match first.remove() {
                (socket, Packet::ToClient(incoming)) => drop(self.sockets[socket].client.send(incoming)),
                (socket, Packet::ToServer(_)) if self.sockets[socket].is_dead => {}
                (socket, Packet::ToServer(command)) => self.serve(socket, command, now),
            }
        }
    }

    fn serve(&mut self, socket: usize, command: Command, now: Duration) {
        let shown = self.is_verbose.then(|| format!("{command:?}"));
        let reply = match &command {
            Command::Plain(words) if words[0] == "SUBSCRIBE" => {
                self.sockets[socket].channels.push(words[1].clone());
                Resp::ok()
            }
            Command::Eval { digest, is_by_digest, .. } if !self.known_scripts.contains(digest) => {
                if *is_by_digest {
                    Resp::Error("NOSCRIPT No matching script. Please use EVAL.".into())
                } else {
                    self.known_scripts.push(digest.clone());
                    self.execute(command, now)
                }
            }
            _ => self.execute(command, now),
        };
        if let Some(shown) = shown {
            println!(
                "{now:>9.3?} Redis runs for {}/{socket} {shown} -> {reply:?}",
                self.sockets[socket].process
            );
        }
        self.send(socket, Packet::ToClient(Incoming::Reply(reply)), now);
    }

    fn execute(&mut self, command: Command, now: Duration) -> Resp {
        let at = self.clock_offset + now;
        self.server.store.set_clock(at);
        let reply = execute(&mut self.server.store, &command);
        self.server.journal.push(Executed { at, command });
        for (channel, content) in std::mem::take(&mut self.server.store.published) {
            for socket in 0..self.sockets.len() {
                if !self.sockets[socket].is_dead && self.sockets[socket].channels.contains(&channel) {
                    self.send(
                        socket,
                        Packet::ToClient(Incoming::Message(channel.clone(), content.clone())),
                        now,
                    );
                }
            }
        }
        reply
    }
}
