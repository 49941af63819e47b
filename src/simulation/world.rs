//! Carries out a plan: starts the fleet, sends it traffic, injects the faults, and waits for it to recover.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::chance::{milliseconds, pick};
use super::faults::{Extent, Fault, Kind};
use super::history::{History, Injected};
use super::instance::{Action, By, Instance};
use super::origin::Origin;
use super::plan::{LEASE, Plan, PurgeLog};
use super::recorder::Recorder;
use crate::clock::Moment;
use crate::fleet::redis::simulated::{Executed, Network, Sockets};
use crate::tasks::simulated::Process;

const MEMORY: u64 = 256 << 10;
/// The key of the purge log.
const LOG: &str = "herdless:purges";
/// How long the fleet has, after its last fault, to reconnect and to answer a read of each row.
const RECOVERY: Duration = Duration::from_secs(30);
/// How long an instance may take to notice that Redis has fallen silent.
const NOTICING: Duration = Duration::from_millis(1800);

/// Returns the history, and the commands that led to what Redis holds at the end.
pub(super) fn run(plan: &Plan, is_verbose: bool) -> (History, Vec<Executed>) {
    // The process's clock has to start before the paused one does.
    Moment::now();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        // Otherwise a run would differ by how long the process had been running before it.
        tokio::time::advance(Duration::from_hours(1)).await;
        let world = World::new(plan, is_verbose);
        tokio::select! {
            biased;
            ended = tokio::spawn(world.network.clone().run()) => panic!("the network has ended: {ended:?}"),
            () = world.play() => {}
        }
        let mut history = std::mem::take(&mut *world.recorder.history());
        history.log_reads = world.network.round_trips();
        history.log_reads.retain(|round_trip| round_trip.key == LOG);
        history.survivors = world.fleet.borrow().iter().map(|instance| instance.process.id).collect();
        history.has_panicked = world.processes.borrow().iter().any(Process::has_panicked);
        (history, world.network.journal())
    })
}

struct World<'a> {
    plan: &'a Plan,
    rng: RefCell<Rng>,
    network: Network,
    recorder: Arc<Recorder>,
    origin: Arc<Origin>,
    fleet: RefCell<Vec<Instance>>,
    /// All that have been started, by id.
    processes: RefCell<Vec<Process>>,
}

impl<'a> World<'a> {
    fn new(plan: &'a Plan, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(!plan.seed);
        let network = Network::install(rng.fork(), plan.latency, is_verbose);
        let recorder = Arc::new(Recorder::new(network.clone(), is_verbose));
        let origin = Arc::new(Origin::new(plan, recorder.clone(), rng.fork()));
        Self {
            plan,
            rng: rng.into(),
            network,
            recorder,
            origin,
            fleet: RefCell::default(),
            processes: RefCell::default(),
        }
    }

    async fn play(&self) {
        self.fleet.replace((0..self.plan.instances).map(|_| self.start_instance()).collect());
        let faults = join_all(self.plan.faults.iter().map(|&(start, fault)| self.inject(start, fault)));
        let traffic = async {
            let busy = async { tokio::join!(self.send_requests(), self.send_other_purges()) };
            let _ = timeout(self.plan.length, busy).await;
            self.keep_reading().await;
        };
        tokio::join!(faults, traffic);
        let _ = timeout(RECOVERY, self.recover()).await;
    }

    /// Some instances have no memory tier, and so show what Redis holds.
    fn start_instance(&self) -> Instance {
        let (id, memory) =
            (self.processes.borrow().len(), pick(&mut self.rng.borrow_mut(), &[(4, MEMORY), (1, 0)]));
        let instance = Instance::start(id, memory, self.plan, &self.origin, &self.recorder);
        self.processes.borrow_mut().push(instance.process.clone());
        instance
    }

    async fn recover(&self) {
        join_all(self.order_all(Action::AwaitRecovery)).await;
        if !self.plan.faults.is_empty() {
            let is_silent = |fault: &Fault| {
                matches!(fault.kind, Kind::BlackHole(_) | Kind::Failover { resets: false, .. })
            };
            sleep(if self.plan.faults.iter().any(|(_, fault)| is_silent(fault)) { NOTICING } else { LEASE })
                .await;
            join_all(self.order_all(Action::AwaitRecovery)).await;
        }
        let recovered = self.recorder.now();
        join_all((0..self.plan.rows).flat_map(|row| self.order_all(Action::Read(row)))).await;
        self.recorder.history().recovered = Some(recovered);
    }
}

/// Traffic.
impl World<'_> {
    /// An old read is likeliest just after a purge, so every instance is asked for the row at that instant.
    async fn send_requests(&self) {
        let mut purges = FuturesUnordered::new();
        loop {
            let pause = milliseconds(&mut self.rng.borrow_mut(), 0..=70);
            let _ = timeout(pause, async {
                while let Some(row) = purges.next().await {
                    self.order_all(Action::Read(row));
                }
                std::future::pending::<()>().await;
            })
            .await;
            if let Some((row, done)) = self.send_request() {
                purges.push(async move {
                    let _ = done.await;
                    row
                });
            }
        }
    }

    /// If the request changes a row, this returns the row and the end of the request.
    fn send_request(&self) -> Option<(usize, oneshot::Receiver<()>)> {
        let (rng, fleet) = (&mut *self.rng.borrow_mut(), self.fleet.borrow());
        let (instance, row) = (&fleet[rng.usize(..fleet.len())], rng.usize(..self.plan.rows));
        let patience = (rng.u8(..12) == 0).then(|| milliseconds(rng, 0..=20));
        if rng.u8(..100) < self.plan.writes {
            let by = pick(rng, &[(2, By::Url), (2, By::Tag), (1, By::Prefix)]);
            let through_cache = if self.plan.latest_commit.is_some() { 8 } else { 1 };
            let action = pick(rng, &[(through_cache, Action::Write(row)), (2, Action::Purge(row, by))]);
            return Some((row, instance.order(action, patience)));
        }
        if rng.u8(..8) == 0 {
            self.order_all(Action::Read(row));
        } else {
            drop(instance.order(Action::Read(row), patience));
        }
        None
    }

    async fn keep_reading(&self) {
        const ROUNDS: u32 = 12;
        for _ in (0..ROUNDS).filter(|_| !self.plan.aftermath.is_zero()) {
            sleep(self.plan.aftermath / ROUNDS).await;
            let index = self.rng.borrow_mut().usize(..self.plan.instances);
            for row in 0..self.plan.rows {
                drop(self.fleet.borrow()[index].order(Action::Read(row), None));
            }
        }
    }

    /// Fills a small log, so that it is trimmed.
    async fn send_other_purges(&self) {
        let pause = match self.plan.purge_log {
            PurgeLog::Roomy => return,
            PurgeLog::Tight => Duration::from_millis(30),
            PurgeLog::Tiny => Duration::from_millis(80),
        };
        for number in 0.. {
            sleep(pause).await;
            let index = self.rng.borrow_mut().usize(..self.plan.instances);
            drop(self.fleet.borrow()[index].order(Action::PurgeOther(number), None));
        }
    }

    fn order_all(&self, action: Action) -> Vec<oneshot::Receiver<()>> {
        self.fleet.borrow().iter().map(|instance| instance.order(action, None)).collect()
    }
}

/// Faults.
impl World<'_> {
    /// Returns when the fault has ended.
    async fn inject(&self, start: Duration, fault: Fault) {
        sleep(start).await;
        let Fault { kind, instance, length } = fault;
        let (process, network) = (self.fleet.borrow()[instance].process.clone(), &self.network);
        if process.is_paused() && matches!(kind, Kind::Pause | Kind::Restart) {
            return;
        }
        let on = (!fault.is_on_redis()).then_some(process.id);
        self.recorder
            .add(Injected { fault, process: on, began: self.recorder.now() }, |history| &mut history.faults);
        let sockets = |extent| match extent {
            Extent::One => Sockets::OneOf(process.id),
            Extent::All => Sockets::Of(process.id),
        };
        match kind {
            Kind::Pause => process.pause(),
            Kind::Crash | Kind::Restart => {
                if kind == Kind::Crash {
                    process.pause();
                    network.reset(Sockets::Of(process.id), Duration::ZERO);
                }
                let successor = self.start_instance();
                self.fleet.borrow_mut()[instance] = successor;
            }
            Kind::Delay(delay) => network.delay(process.id, delay, length),
            Kind::LoseMessages => network.lose_messages(process.id, length),
            Kind::Stall(extent) => network.stall(sockets(extent), length),
            Kind::Reset(extent) => network.reset(sockets(extent), length),
            Kind::BlackHole(extent) => network.black_hole(sockets(extent)),
            Kind::FreezeRedis => network.stall(Sockets::All, length),
            Kind::RestartRedisEmpty => {
                network.reset(Sockets::All, length);
                network.replace_server(None);
            }
            Kind::Failover { lag, resets, skew } => {
                self.fail_over(lag, resets, length).await;
                network.set_clock_back(skew);
            }
            Kind::ClockBack => network.set_clock_back(length),
            Kind::ClockForward => network.set_clock_forward(length),
            Kind::EvictRecord => network.evict("herdless:{"),
            Kind::EvictLog => network.evict(LOG),
            Kind::EvictLeases => network.evict("herdless:leases:"),
        }
        sleep(length).await;
        // An instance that has crashed meanwhile stays paused for good.
        if kind == Kind::Pause && self.fleet.borrow()[instance].process.id == process.id {
            process.resume(&mut self.rng.borrow_mut());
        }
    }

    async fn fail_over(&self, lag: Duration, resets: bool, outage: Duration) {
        let replica = self.network.replica();
        sleep(lag).await;
        if resets {
            self.network.reset(Sockets::All, outage);
        } else {
            self.network.black_hole(Sockets::All);
            self.network.stall(Sockets::All, outage);
        }
        self.network.replace_server(Some(replica));
    }
}
