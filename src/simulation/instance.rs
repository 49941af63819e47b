//! One process of the fleet: a real cache in front of the origin, and the clients that call it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Request;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use super::history::{Purge, Read, Start};
use super::origin::{self, Origin};
use super::plan::{LEASE, Plan};
use super::recorder::Recorder;
use crate::embed::{Cache, CacheService, Policy};
use crate::fleet::Reach;
use crate::tasks::simulated::Process;

/// How often a client looks whether what it waits for has happened.
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Read(usize),
    /// Changes a row through the cache.
    Write(usize),
    /// Changes a row behind the cache's back, and then purges it.
    Purge(usize, By),
    /// Purges a tag that no row has.
    PurgeOther(u64),
    /// Returns once the instance has Redis, and no purge is queued.
    AwaitRecovery,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum By {
    Url,
    Tag,
    Prefix,
}

struct Order {
    action: Action,
    /// The client hangs up after this long.
    patience: Option<Duration>,
    done: oneshot::Sender<()>,
}

/// Dropping it shuts the instance down, once its requests have ended.
pub(super) struct Instance {
    pub(super) process: Process,
    orders: mpsc::UnboundedSender<Order>,
}

impl Instance {
    pub(super) fn start(
        id: usize,
        memory: u64,
        plan: &Plan,
        origin: &Arc<Origin>,
        recorder: &Arc<Recorder>,
    ) -> Self {
        let (process, (orders, inbox)) = (Process::new(id), mpsc::unbounded_channel());
        let builder = Cache::builder()
            .redis("redis://simulated")
            .memory(memory)
            .purge_log(plan.purge_log.capacity())
            .purge_wait(plan.purge_wait);
        let policy = Policy::new(Duration::from_hours(1)).refresh(plan.refresh).mode(plan.mode);
        let policy = policy.settle(plan.settle).timeout(plan.timeout());
        let (origin, recorder, rows) = (origin.clone(), recorder.clone(), plan.rows);
        tokio::spawn(process.run(async move {
            let cache = builder.connect().await.unwrap();
            let start = Start { process: id, at: recorder.now(), has_redis: !cache.stats().redis_is_away };
            recorder.add(start, |history| &mut history.starts);
            let behind = origin.clone();
            let service = cache.named_layer("rows", &policy).layer(service_fn(move |request| {
                let origin = behind.clone();
                async move { origin.answer(id, request).await }
            }));
            let clients = Clients { process: id, rows, cache, service, origin, recorder };
            clients.serve(inbox).await;
            clients.cache.shutdown(Duration::from_secs(1)).await;
        }));
        Self { process, orders }
    }

    /// The result resolves when the client has its response or has hung up. That may be never.
    pub(super) fn order(&self, action: Action, patience: Option<Duration>) -> oneshot::Receiver<()> {
        let (done, until_done) = oneshot::channel();
        let _ = self.orders.send(Order { action, patience, done });
        until_done
    }
}

struct Clients {
    process: usize,
    rows: usize,
    cache: Cache,
    service: CacheService,
    origin: Arc<Origin>,
    recorder: Arc<Recorder>,
}

impl Clients {
    /// Polls all requests in the order of their arrival. As tasks, the followers of a flight would
    /// wake in an order that Tokio picks at random.
    async fn serve(&self, mut inbox: mpsc::UnboundedReceiver<Order>) {
        let mut running: Vec<BoxFuture<'_, ()>> = Vec::new();
        poll_fn(|context| {
            let is_closed = loop {
                match inbox.poll_recv(context) {
                    Poll::Ready(Some(order)) => running.push(self.carry_out(order).boxed()),
                    ended => break ended.is_ready(),
                }
            };
            running.retain_mut(|request| request.poll_unpin(context).is_pending());
            if is_closed && running.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    async fn carry_out(&self, Order { action, patience, done }: Order) {
        let mut queued = None;
        match action {
            Action::Read(row) => _ = within(patience, self.read(row)).await,
            Action::Write(row) => queued = self.write(row).await,
            Action::Purge(row, by) => queued = self.purge(row, by, patience).await,
            Action::PurgeOther(number) => _ = self.cache.invalidate_tag(&number.to_string()).await,
            Action::AwaitRecovery => {
                while Some(self.cache.stats())
                    .is_some_and(|stats| stats.redis_is_away || stats.queued_purges > 0)
                {
                    sleep(POLL).await;
                }
            }
        }
        let _ = done.send(());
        if let Some(purge) = queued {
            while self.cache.stats().queued_purges > 0 {
                sleep(POLL).await;
            }
            let spread = self.recorder.now() + LEASE;
            self.recorder.history().purges[purge].spread = Some(spread);
        }
    }

    async fn read(&self, row: usize) {
        let began = self.recorder.now();
        let request = Request::get(origin::path(row)).body(Body::empty()).unwrap();
        let Ok(response) = self.service.clone().oneshot(request).await;
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.ok().filter(|_| head.status.is_success());
        let version = body.map(|body| str::from_utf8(&body).unwrap().parse().unwrap());
        let is_stale = head.headers["cache-status"].to_str().unwrap().contains("ttl=-");
        let read = Read { process: self.process, row, began, ended: self.recorder.now(), version, is_stale };
        self.recorder.add(read, |history| &mut history.reads);
    }

    /// Returns the purge's index in the history if it may still be queued.
    async fn write(&self, row: usize) -> Option<usize> {
        let purge = self.begin_purge(vec![row]);
        let request = Request::put(origin::path(row)).header(origin::PURGE, purge).body(Body::empty());
        let Ok(_) = self.service.clone().oneshot(request.unwrap()).await;
        self.end_purge(purge, self.cache.stats().queued_purges == 0)
    }

    /// Returns the same as [`Self::write`].
    async fn purge(&self, row: usize, by: By, patience: Option<Duration>) -> Option<usize> {
        let is_covered = |other: &usize| match by {
            By::Url => *other == row,
            By::Tag => origin::tag(*other) == origin::tag(row),
            By::Prefix => true,
        };
        let purge = self.begin_purge((0..self.rows).filter(is_covered).collect());
        self.origin.change(row, purge);
        let reach = within(patience, async {
            match by {
                By::Url => self.cache.invalidate_url(&origin::path(row)).await.unwrap(),
                By::Tag => self.cache.invalidate_tag(origin::tag(row)).await,
                By::Prefix => self.cache.invalidate_prefix(origin::PREFIX).await.unwrap(),
            }
        });
        self.end_purge(purge, reach.await == Some(Reach::Fleet))
    }

    fn begin_purge(&self, rows: Vec<usize>) -> usize {
        let began = self.recorder.now();
        let purge = Purge { process: self.process, rows, change: None, began, returned: None, spread: None };
        self.recorder.add(purge, |history| &mut history.purges)
    }

    fn end_purge(&self, index: usize, has_spread: bool) -> Option<usize> {
        let (now, mut history) = (Some(self.recorder.now()), self.recorder.history());
        let purge = &mut history.purges[index];
        (purge.returned, purge.spread) = (now, now.filter(|_| has_spread));
        self.recorder.show(purge);
        (!has_spread).then_some(index)
    }
}

async fn within<T>(patience: Option<Duration>, call: impl Future<Output = T>) -> Option<T> {
    match patience {
        Some(patience) => timeout(patience, call).await.ok(),
        None => Some(call.await),
    }
}
