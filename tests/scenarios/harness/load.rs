//! Readers and writers that keep a fleet busy, in front of an origin that keeps a version for each row.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ledger::{Figures, Ledger, Operation};
use super::{Call, Instance, PATIENCE, Reply, Rig, Seen, until};

const ROWS: usize = 6;
const READERS_PER_INSTANCE: usize = 3;

pub(crate) struct Load {
    shared: Arc<Shared>,
    clients: JoinSet<()>,
}

struct Shared {
    size: usize,
    /// The addresses of each instance's two listeners.
    instances: Mutex<Vec<[SocketAddr; 2]>>,
    began: Instant,
    stop: CancellationToken,
    ledger: Mutex<Ledger>,
    table: Mutex<Table>,
}

/// The origin's state.
struct Table {
    delays: Rng,
    versions: HashMap<String, u64>,
    /// Unanswered reads, by path and instance.
    reading: HashMap<(String, String), usize>,
}

impl Load {
    /// Settings under which only a purge can bring a row up to date.
    /// Instances have to share entries, although each request names the instance that it is sent to.
    pub(crate) const SETTINGS: &str =
        "defaults.refresh = '1h'\ndefaults.key.ignore_headers = ['x-instance']\n";

    /// Takes over every path of the origin that has no script of its own.
    pub(crate) fn start(rig: &Rig, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shared = Arc::new(Shared {
            size: rig.instances.len(),
            instances: Mutex::new(rig.instances.iter().map(listeners).collect()),
            began: Instant::now(),
            stop: CancellationToken::new(),
            ledger: Mutex::default(),
            table: Mutex::new(Table {
                delays: rng.fork(),
                versions: HashMap::new(),
                reading: HashMap::new(),
            }),
        });
        let origin = Arc::clone(&shared);
        rig.origin.on_async("*", move |seen| Arc::clone(&origin).answer(seen));

        let mut clients = JoinSet::new();
        for instance in (0..shared.size).flat_map(|instance| [instance; READERS_PER_INSTANCE]) {
            clients.spawn(Arc::clone(&shared).keep_reading(instance, rng.fork()));
        }
        for row in 0..ROWS {
            clients.spawn(Arc::clone(&shared).keep_writing(row, rng.fork()));
        }
        Self { shared, clients }
    }

    /// Every path that is written to.
    pub(crate) fn rows() -> impl Iterator<Item = String> {
        (0..ROWS).map(row_path)
    }

    /// Waits until each instance has answered a good many more reads, cold ones among them.
    pub(crate) async fn run_on(&self) {
        let since = Instant::now();
        until("every instance has answered more reads", async || {
            let ledger = self.shared.ledger.lock();
            (0..self.shared.size).all(|instance| {
                let recent = ledger.reads.iter().rev().take_while(|read| read.ended > since);
                recent
                    .filter(|read| {
                        read.began > since && read.instance == instance && read.path.starts_with("/cold")
                    })
                    .count()
                    >= 10
            }) || self.shared.stop.is_cancelled()
        })
        .await;
    }

    pub(crate) async fn until_writes(&self, count: usize) {
        for done in 0..count {
            let enough =
                async || self.shared.ledger.lock().writes.len() > done || self.shared.stop.is_cancelled();
            until("another write is answered", enough).await;
        }
    }

    /// Runs an outage, during which instances are out of touch and so need not hear of each other's writes.
    pub(crate) async fn during<T>(&self, fault: impl Future<Output = T>) -> T {
        self.run_on().await;
        self.outage_since(Instant::now(), fault).await
    }

    /// Runs the end of an outage that began before the load did.
    pub(crate) async fn until_recovery(&self, recovery: impl Future<Output = ()>) {
        self.run_on().await;
        self.outage_since(self.shared.began, recovery).await;
    }

    async fn outage_since<T>(&self, began: Instant, fault: impl Future<Output = T>) -> T {
        let result = fault.await;
        // The outage is over once every instance has sent the purges that it queued.
        let instances = self.shared.instances.lock().clone();
        for [_, admin] in instances {
            let purge = async || Call::new(admin, "POST", "/purge").json(&json!({ "tag": "unused" })).await;
            until("a purge reaches the fleet", async || purge().await.status == 200).await;
        }
        self.shared.ledger.lock().outages.push(began..Instant::now());
        result
    }

    /// Sends an instance's share of the load to another. Requests that are on their way to the old one may fail.
    pub(crate) fn redirect(&self, index: usize, to: &Instance) {
        self.shared.instances.lock()[index] = listeners(to);
    }

    /// Stops, and checks that no read which began after a write had returned got an older version.
    pub(crate) async fn finish(self) -> Figures {
        let figures = self.stop().await;
        let old = &figures.old_reads;
        assert!(old.is_empty(), "{} old reads: {:#?}", old.len(), &old[..old.len().min(5)]);
        figures
    }

    /// Stops once every write has reached every instance.
    pub(crate) async fn stop(self) -> Figures {
        self.run_on().await;
        self.shared.stop.cancel();
        self.clients.join_all().await;
        self.shared.ledger.lock().examine()
    }
}

impl Shared {
    async fn keep_reading(self: Arc<Self>, instance: usize, mut rng: Rng) {
        while !self.stop.is_cancelled() {
            // The cold path moves with time, so that readers meet on it.
            let cold = format!("/cold/{}", self.began.elapsed().as_millis() / 100);
            self.send("GET", instance, if rng.u8(..3) == 0 { cold } else { row_path(rng.usize(..ROWS)) })
                .await;
            sleep(Duration::from_millis(rng.u64(..12))).await;
        }
    }

    async fn keep_writing(self: Arc<Self>, row: usize, mut rng: Rng) {
        while !self.stop.is_cancelled() {
            // The first write of a burst starts fills, for the later ones to overtake.
            let mut latest = 0;
            for _ in 0..rng.usize(1..=3) {
                sleep(Duration::from_millis(rng.u64(..20))).await;
                // Overlapping writes to one row share a marker in their instance's queue.
                let (writer, overlapping) = (rng.usize(..self.size), rng.usize(1..=2));
                let writes =
                    (0..overlapping).map(|_| self.write_and_read(row, writer, rng.usize(..self.size)));
                latest = join_all(writes).await.into_iter().fold(latest, u64::max);
            }
            // Another write would purge an old copy that had crept back, and hide it.
            let deadline = Instant::now() + PATIENCE;
            for instance in 0..self.size {
                while self.send("GET", instance, row_path(row)).await < latest && Instant::now() < deadline {
                    sleep(Duration::from_millis(20)).await;
                }
            }
            // The ledger now has a read that is too old, and will say so.
            if Instant::now() >= deadline {
                self.stop.cancel();
            }
        }
    }

    /// Starts a read as soon as the write has returned. Returns the version that was written.
    async fn write_and_read(self: &Arc<Self>, row: usize, writer: usize, reader: usize) -> u64 {
        let (version, shared) = (self.send("PUT", writer, row_path(row)).await, Arc::clone(self));
        tokio::spawn(async move { shared.send("GET", reader, row_path(row)).await });
        version
    }

    /// Makes one request, records it, and returns the version it got.
    async fn send(&self, method: &str, instance: usize, path: String) -> u64 {
        let (began, [address, _]) = (Instant::now(), self.instances.lock()[instance]);
        let call = Call::new(address, method, &path).header("x-instance", &instance.to_string());
        let answer = call.attempt().await;
        let ended = Instant::now();
        let version = answer
            .as_ref()
            .ok()
            .filter(|answer| answer.status == 200)
            .and_then(|answer| answer.text().strip_prefix(&format!("{path} v"))?.parse().ok());

        let mut ledger = self.ledger.lock();
        let Some(version) = version else {
            if self.instances.lock()[instance][0] == address {
                ledger.failures.push(format!("{method} {path} on instance {instance}: {answer:?}"));
            }
            return 0;
        };
        let operations = if method == "GET" { &mut ledger.reads } else { &mut ledger.writes };
        operations.push(Operation { path, instance, version, began, ended });
        version
    }

    /// Reads or writes at once and answers late, so that a slow read carries an old version.
    async fn answer(self: Arc<Self>, seen: Seen) -> Reply {
        let path = seen.path().to_owned();
        let (version, delay) = {
            let mut table = self.table.lock();
            let delay = if seen.method == "GET" { table.delays.u64(..60) } else { table.delays.u64(..5) };
            let version = table.versions.entry(path.clone()).or_default();
            *version += u64::from(seen.method == "PUT");
            (*version, Duration::from_millis(delay))
        };
        let reply = Reply::ok(format!("{path} v{version}"));
        if seen.method == "PUT" {
            sleep(delay).await;
            return reply;
        }

        // A test's own probes are no part of the load.
        let Some(instance) = seen.header("x-instance") else { return reply };
        let reader = (path, instance.to_owned());
        let at_once = *self.table.lock().reading.entry(reader.clone()).and_modify(|n| *n += 1).or_insert(1);
        self.ledger.lock().fills += 1;
        if at_once > 1 {
            let (path, instance) = &reader;
            self.ledger
                .lock()
                .failures
                .push(format!("{at_once} calls at once to {path} from instance {instance}"));
        }
        sleep(delay).await;
        self.table.lock().reading.entry(reader).and_modify(|n| *n -= 1);
        reply
    }
}

fn listeners(instance: &Instance) -> [SocketAddr; 2] {
    [instance.address, instance.admin_address]
}

fn row_path(row: usize) -> String {
    format!("/row/{row}")
}
