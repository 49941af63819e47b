//! Redis's clock as seen from here. Ages go by it, so the instances' wall clocks need not agree.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::clock::Moment;

#[derive(Default)]
pub(super) struct Clock(AtomicI64);

impl Clock {
    /// Redis's clock less ours, in microseconds.
    pub(super) fn offset(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Redis's clock read `time` at some instant between `sent` and now.
    pub(super) fn observe(&self, time: u64, sent: Moment) {
        let time = time.cast_signed();
        let (earliest, latest) = (time - Moment::now().0, time - sent.0);
        // A slow round trip bounds the offset only loosely, so the offset moves no further than it must.
        self.0.store(self.offset().clamp(earliest, latest), Ordering::Relaxed);
    }
}
