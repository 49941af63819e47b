//! The owner of every background task, so that a shutdown can wait for some and stop the rest.

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Tasks {
    work: TaskTracker,
    abandoned: CancellationToken,
    stopped: CancellationToken,
}

impl Tasks {
    /// Work with an end, which a drain waits for. Yields `None` if it was abandoned.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.work.spawn(self.abandoned.clone().run_until_cancelled_owned(Box::pin(work)))
    }

    /// Cleaning up after other work, which goes ahead even when that was abandoned.
    pub(crate) fn spawn_cleanup(&self, work: impl Future<Output = ()> + Send + 'static) {
        // There is no runtime when this comes from a task that one is dropping as it ends.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.work.spawn_on(work, &runtime);
        }
    }

    /// A loop that runs until [`Self::stop`].
    pub(crate) fn spawn_service(&self, service: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(Box::pin(service)));
    }

    pub(crate) async fn finished(&self) {
        self.work.close();
        self.work.wait().await;
    }

    pub(crate) fn abandon(&self) {
        self.abandoned.cancel();
    }

    pub(crate) fn stop(&self) {
        self.stopped.cancel();
    }
}

/// Runs work whose cost grows with `length` bytes, away from the request threads if that is many.
pub(crate) async fn offload<T: Send + 'static>(
    length: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if is_small(length) { Some(work()) } else { tokio::task::spawn_blocking(work).await.ok() }
}

pub(crate) fn is_small(length: usize) -> bool {
    length <= 16 << 10
}
