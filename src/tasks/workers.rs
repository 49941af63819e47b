//! The threads for work that would hold up requests. Each kind of work has its own, so none waits for another.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::timeout;

use super::places::{INSTANCE, Places};

/// How long work may wait for a thread.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// The most bytes that count as an ordinary body.
const ORDINARY: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Workers {
    /// Reading, comparing and compressing ordinary bodies, which takes a few milliseconds.
    Bodies,
    LargeBodies,
    /// Parsing requests, whose cost a client can choose.
    Requests,
    /// One thread, for admin calls that can take seconds.
    Admin,
    /// One thread, so that monitoring waits neither for traffic nor for another admin call.
    Metrics,
}

impl Workers {
    /// Runs `work` on one of these threads, when it is the client's turn. `None` if that takes too
    /// long, or if the work panics.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        client: IpAddr,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        #[cfg(test)]
        if super::simulated::is_simulated() {
            return Some(work());
        }
        let thread = timeout(LONGEST_WAIT, self.threads().take(client)).await.ok()??;
        let task = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        task.await.ok()
    }

    /// The same for work whose cost grows with `length` bytes. If those are few, it is done at once.
    pub(crate) async fn run_if_long<T: Send + 'static>(
        self,
        client: IpAddr,
        length: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if is_small(length) { Some(work()) } else { Box::pin(self.run(client, work)).await }
    }

    fn threads(self) -> &'static Places {
        static THREADS: LazyLock<[Places; 5]> = LazyLock::new(|| {
            // One client can keep the cores busy, and there is still a thread for the next.
            let shared = || Places::new(cores() + 1, 1);
            [shared(), shared(), shared(), Places::new(1, 0), Places::new(1, 0)]
        });
        &THREADS[self as usize]
    }
}

/// Runs work on a body of `length` bytes for a client. `None` as for [`Workers::run`].
pub(crate) fn offload_for<T: Send + 'static>(
    client: IpAddr,
    length: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Option<T>> {
    let workers = if length <= ORDINARY { Workers::Bodies } else { Workers::LargeBodies };
    workers.run_if_long(client, length, work)
}

/// The same for work that is not done for any one client.
pub(crate) fn offload<T: Send + 'static>(
    length: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Option<T>> {
    offload_for(INSTANCE, length, work)
}

/// How many cores one kind of work may use. More than eight would multiply its memory for little gain.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 8)
}

/// Whether work on this many bytes is quicker than handing it to another thread.
pub(crate) fn is_small(length: usize) -> bool {
    length <= 16 << 10
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Moment;

    #[tokio::test(start_paused = true)]
    async fn work_gives_up_waiting_for_its_threads_and_other_kinds_go_on() {
        let (_busy, began) = (Workers::Admin.threads().try_take(INSTANCE).unwrap(), Moment::now());

        assert_eq!(Workers::Admin.run(INSTANCE, || 7).await, None);
        assert_eq!(began.elapsed(), LONGEST_WAIT);
        assert_eq!(Workers::Metrics.run(INSTANCE, || 7).await, Some(7));
    }
}
