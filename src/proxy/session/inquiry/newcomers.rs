//! Limits how many unknown credentials are taken for real just because they pass a permission check.
//!
//! Many origins ignore a token that they do not know, and answer as they would with none. Then any invented
//! token passes the check of a public resource. Telling it from a real one takes a second check, without
//! credentials, and that is only worth its call when new credentials come fast.

use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Moment;

const PERIOD: Duration = Duration::from_mins(1);
const MOST_IN_PERIOD: u32 = 32;

/// When the period ends, and how many credentials it has had.
pub(super) struct Newcomers(Mutex<(Moment, u32)>);

impl Newcomers {
    pub(super) fn new(now: Moment) -> Self {
        Self(Mutex::new((now, 0)))
    }

    /// Counts one more, and returns whether it is among the first few of its period.
    pub(super) fn admits(&self, now: Moment) -> bool {
        let (end, count) = &mut *self.0.lock();
        if now >= *end {
            (*end, *count) = (now + PERIOD, 0);
        }
        *count = count.saturating_add(1);
        *count <= MOST_IN_PERIOD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_period_admits_its_first_few() {
        let newcomers = Newcomers::new(Moment(0));

        for now in [Moment(0), Moment(0) + PERIOD] {
            assert!((0..MOST_IN_PERIOD).all(|_| newcomers.admits(now)));
            assert!(!newcomers.admits(now + PERIOD / 2));
        }
    }
}
