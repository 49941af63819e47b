//! The owner of every background task, so that a shutdown can wait for some and stop the rest.

#[cfg(test)]
pub(crate) mod simulated;

#[cfg(not(test))]
use std::convert::identity as in_this_process;
mod places;
mod workers;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::places::{Holdings, INSTANCE, Place, Places, subscriber};
#[cfg(test)]
use self::simulated::in_this_process;
pub(crate) use self::workers::{Workers, cores, is_small, offload, offload_for};
use crate::telemetry::trace::Span;

/// The size of the future that `start` would return. A future is copied whole each time that it is moved or boxed.
#[cfg(test)]
pub(crate) fn size_of_future<Arguments, F: Future>(_start: impl FnOnce(Arguments) -> F) -> usize {
    size_of::<F>()
}

#[derive(Clone, Default)]
pub(crate) struct Tasks {
    work: TaskTracker,
    abandoned: CancellationToken,
    stopped: CancellationToken,
}

impl Tasks {
    /// Work with an end, which a drain waits for. Yields `None` if it was abandoned.
    /// It stays in the trace of the request that caused it.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let work = Span::current().scope(Box::pin(work));
        self.work.spawn(in_this_process(self.abandoned.clone().run_until_cancelled_owned(work)))
    }

    /// Cleaning up after other work, which goes ahead even when that was abandoned.
    pub(crate) fn spawn_cleanup(&self, work: impl Future<Output = ()> + Send + 'static) {
        // This is called from `Drop`, which also runs while the runtime shuts down. There is nothing to spawn on then.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.work.spawn_on(in_this_process(Span::current().scope(work)), &runtime);
        }
    }

    /// A loop that runs until [`Self::stop`].
    pub(crate) fn spawn_service(&self, service: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(in_this_process(self.stopped.clone().run_until_cancelled_owned(Box::pin(service))));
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
