//! The network between instances and Redis, with a delay, a bandwidth limit and pauses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Redis;

const CHUNK: usize = 64 << 10;

pub(crate) struct Relay {
    port: u16,
    network: Arc<Network>,
    _stop: DropGuard,
}

struct Network {
    one_way: Duration,
    bytes_per_second: u32,
    is_paused: watch::Sender<bool>,
    /// Towards Redis, and back. All connections share them.
    directions: [Direction; 2],
    /// The bytes that each connection has carried both ways, oldest first.
    carried: Mutex<Vec<usize>>,
}

#[derive(Default)]
struct Direction {
    bytes: AtomicUsize,
    busy_until: Mutex<Option<Instant>>,
}

impl Relay {
    pub(crate) fn distant(redis: &Redis, round_trip: Duration) -> Self {
        Self::start(redis, round_trip, u32::MAX)
    }

    /// The relay has a thread of its own, so that the test's other work does not add to its delay.
    pub(crate) fn start(redis: &Redis, round_trip: Duration, bytes_per_second: u32) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (is_paused, directions) = (watch::Sender::new(false), Default::default());
        let (one_way, carried) = (round_trip / 2, Mutex::default());
        let network = Arc::new(Network { one_way, bytes_per_second, is_paused, directions, carried });
        let (port, stop) = (listener.local_addr().unwrap().port(), CancellationToken::new());
        let relaying = stop.clone().run_until_cancelled_owned(accept(listener, redis.port, network.clone()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(relaying));
        Self { port, network, _stop: stop.drop_guard() }
    }

    /// Settings that go through this relay, with the `redis.timeout` that users get by default.
    pub(crate) fn settings(&self) -> String {
        format!("redis.url = '{}'\nredis.timeout = '250ms'\n", self.url())
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Holds all bytes back for a time.
    pub(crate) async fn pause(&self, time: Duration) {
        self.set_paused(true);
        sleep(time).await;
        self.set_paused(false);
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.network.is_paused.send_replace(is_paused);
    }

    /// The bytes that have been sent to Redis so far, and those that it has sent.
    pub(crate) fn bytes(&self) -> [usize; 2] {
        self.network.directions.each_ref().map(|direction| direction.bytes.load(Ordering::Relaxed))
    }

    pub(crate) fn bytes_by_connection(&self) -> Vec<usize> {
        self.network.carried.lock().clone()
    }
}

async fn accept(listener: std::net::TcpListener, port: u16, network: Arc<Network>) {
    let (listener, mut pipes) = (TcpListener::from_std(listener).unwrap(), JoinSet::new());
    while let Ok((client, _)) = listener.accept().await {
        let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
        let [(from_client, to_client), (from_server, to_server)] = [client, server].map(|stream| {
            stream.set_nodelay(true).unwrap();
            stream.into_split()
        });
        let connection = network.carried.lock().len();
        network.carried.lock().push(0);
        pipes.spawn(network.clone().pipe(from_client, to_server, connection, 0));
        pipes.spawn(network.clone().pipe(from_server, to_client, connection, 1));
    }
}

impl Network {
    async fn pipe(
        self: Arc<Self>,
        mut from: OwnedReadHalf,
        mut to: OwnedWriteHalf,
        connection: usize,
        direction: usize,
    ) {
        let (sender, mut under_way) = mpsc::channel::<(Instant, Vec<u8>)>(256);
        let network = &self;
        let send = async move {
            let mut chunk = vec![0; CHUNK];
            while let Ok(length @ 1..) = from.read(&mut chunk).await {
                network.carried.lock()[connection] += length;
                let sent = network.book(direction, length);
                // A timer cannot wait for less than a millisecond.
                if sent > Instant::now() + Duration::from_millis(1) {
                    sleep_until(sent).await;
                }
                if sender.send((sent + network.one_way, chunk[..length].to_vec())).await.is_err() {
                    break;
                }
            }
        };
        let deliver = async move {
            while let Some((arrival, chunk)) = under_way.recv().await {
                sleep_until(arrival).await;
                let _ = network.is_paused.subscribe().wait_for(|is_paused| !is_paused).await;
                if to.write_all(&chunk).await.is_err() {
                    break;
                }
            }
        };
        tokio::join!(send, deliver);
    }

    /// Returns when the last of these bytes will have been sent.
    fn book(&self, direction: usize, length: usize) -> Instant {
        let Direction { bytes, busy_until } = &self.directions[direction];
        bytes.fetch_add(length, Ordering::Relaxed);
        let (mut busy_until, now) = (busy_until.lock(), Instant::now());
        let start = busy_until.map_or(now, |until| until.max(now));
        *busy_until.insert(start + Duration::from_secs(length as u64) / self.bytes_per_second)
    }
}
