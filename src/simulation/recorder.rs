//! Writes a run's history.

use std::fmt::Debug;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::history::{History, Time};
use crate::fleet::redis::simulated::Network;

pub(super) struct Recorder {
    network: Network,
    is_verbose: bool,
    last: Mutex<Time>,
    history: Mutex<History>,
}

impl Recorder {
    pub(super) fn new(network: Network, is_verbose: bool) -> Self {
        Self { network, is_verbose, last: Mutex::default(), history: Mutex::default() }
    }

    /// Never the same twice.
    pub(super) fn now(&self) -> Time {
        let mut last = self.last.lock();
        *last = self.network.now().max(*last + Duration::from_nanos(1));
        *last
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// Adds an event to one of the history's lists, and returns its index there.
    pub(super) fn add<T: Debug>(&self, event: T, list: impl FnOnce(&mut History) -> &mut Vec<T>) -> usize {
        self.show(&event);
        let mut history = self.history();
        let list = list(&mut history);
        list.push(event);
        list.len() - 1
    }

    pub(super) fn show(&self, event: &impl Debug) {
        if self.is_verbose {
            println!("{:>9.3?} {event:?}", self.network.now());
        }
    }
}
