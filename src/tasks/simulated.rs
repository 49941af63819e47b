//! Simulated processes: groups of tasks on one runtime that a test can pause, as `SIGSTOP` would.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

use fastrand::Rng;
use futures_util::future::Either;
use parking_lot::Mutex;

tokio::task_local! {
    static CURRENT: Process;
}

#[derive(Clone)]
pub(crate) struct Process {
    pub(crate) id: usize,
    /// While the process is paused, the tasks that have become ready to run.
    held: Arc<Mutex<Option<Vec<Waker>>>>,
    has_panicked: Arc<AtomicBool>,
}

/// Notes a panic as it unwinds a task, since Tokio only prints it.
struct PanicWatch(Arc<AtomicBool>);

impl Drop for PanicWatch {
    fn drop(&mut self) {
        self.0.fetch_or(std::thread::panicking(), Ordering::Relaxed);
    }
}

impl Process {
    pub(crate) fn new(id: usize) -> Self {
        Self { id, held: Arc::default(), has_panicked: Arc::default() }
    }

    /// The process that the running task belongs to.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Makes `task` part of this process, along with all that it spawns through [`Tasks`](super::Tasks).
    pub(crate) fn run<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let Self { held, has_panicked, .. } = self.clone();
        CURRENT.scope(self.clone(), async move {
            let (mut task, _watch) = (pin!(task), PanicWatch(has_panicked));
            poll_fn(|context| {
                if let Some(held) = &mut *held.lock() {
                    held.push(context.waker().clone());
                    return Poll::Pending;
                }
                task.as_mut().poll(context)
            })
            .await
        })
    }

    pub(crate) fn has_panicked(&self) -> bool {
        self.has_panicked.load(Ordering::Relaxed)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.held.lock().is_some()
    }

    /// Stops its tasks. The clock goes on.
    pub(crate) fn pause(&self) {
        self.held.lock().get_or_insert_default();
    }

    /// A real process wakes to its timers and its sockets in no fixed order, so `rng` picks one.
    pub(crate) fn resume(&self, rng: &mut Rng) {
        let mut held = self.held.lock().take().unwrap_or_default();
        rng.shuffle(&mut held);
        held.into_iter().for_each(Waker::wake);
    }
}

/// Whether the running task belongs to a simulated process. Such a task starts no threads, because
/// no seed decides when a thread runs.
pub(super) fn is_simulated() -> bool {
    Process::current().is_some()
}

/// Keeps a new task in the process of the task that spawns it.
pub(super) fn in_this_process<F: Future>(task: F) -> impl Future<Output = F::Output> {
    match Process::current() {
        Some(process) => Either::Left(process.run(task)),
        None => Either::Right(task),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;
    use crate::clock::Moment;
    use crate::tasks::Tasks;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_a_process_has_spawned_is_paused_with_it() {
        let (process, second) = (Process::new(7), Duration::from_secs(1));
        let work = async { (Process::current().unwrap().id, Moment::now()) };
        let [task] = process.run(async { [Tasks::default().spawn(work)] }).await;

        process.pause();
        sleep(second).await;
        let resumed = Moment::now();
        process.resume(&mut Rng::with_seed(0));

        assert_eq!(task.await.unwrap(), Some((7, resumed)));
    }
}
