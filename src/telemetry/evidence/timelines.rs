//! The shadowed reads of a sample of paths, within a bound in bytes.
//!
//! A hit ratio depends on the gaps between the requests for one URL, so a path is kept whole or not at
//! all. When the recording is full, half of the paths go and each of the others counts double.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::quality::FixedState;

use super::observation::{Observation, ObservedResponse};
use crate::clock::Moment;

/// A recording that spans this long is full of old reads, and drops those instead of paths.
const LONG_ENOUGH: Duration = Duration::from_hours(2);
/// A path with more than one in this many of the bytes is never dropped. Whether it was in the
/// sample would otherwise sway every estimate.
const BUSY: usize = 200;
/// What the table spends on each path.
const OVERHEAD: usize = 192;
const MOST_HALVINGS: u32 = 24;

#[derive(Clone)]
pub(crate) struct Timeline {
    /// Canonical.
    pub(crate) path: Arc<str>,
    /// How many paths this one stands for: the inverse of its chance of being in the sample.
    pub(crate) weight: u32,
    pub(crate) observations: Vec<Arc<Observation>>,
}

impl Timeline {
    fn bytes(&self) -> usize {
        let with_share_of_response = |seen: &Arc<Observation>| {
            seen.weight() + seen.reply.weight().div_ceil(Arc::strong_count(&seen.reply))
        };
        OVERHEAD + self.path.len() + self.observations.iter().map(with_share_of_response).sum::<usize>()
    }
}

pub(crate) struct Timelines {
    by_path: HashMap<Arc<str>, Timeline>,
    /// The responses of the observations, by their identity.
    responses: HashMap<u64, Weak<ObservedResponse>>,
    capacity: usize,
    bytes: usize,
    /// How often the sample has been halved. A path is in it if this many low bits of its hash are zero.
    halvings: u32,
}

impl Timelines {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { by_path: HashMap::new(), responses: HashMap::new(), capacity, bytes: 0, halvings: 0 }
    }

    pub(crate) fn samples(&self, path: &str) -> bool {
        sampling_hash(path).trailing_zeros() >= self.halvings || self.by_path.contains_key(path)
    }

    pub(crate) fn known_response(&self, identity: u64) -> Option<Arc<ObservedResponse>> {
        self.responses.get(&identity)?.upgrade()
    }

    pub(crate) fn add(&mut self, path: &str, observation: Observation) {
        if !self.samples(path) {
            return;
        }
        if Arc::strong_count(&observation.reply) == 1 {
            self.bytes += observation.reply.weight();
            self.responses.insert(observation.reply.identity, Arc::downgrade(&observation.reply));
        }
        let now = observation.at;
        let timeline = self.by_path.entry(path.into()).or_insert_with_key(|path| {
            self.bytes += OVERHEAD + path.len();
            Timeline { path: path.clone(), weight: 1 << self.halvings, observations: Vec::new() }
        });
        self.bytes += observation.weight();
        timeline.observations.push(Arc::new(observation));
        if self.bytes > self.capacity {
            self.make_room(now);
        }
    }

    pub(crate) fn snapshot(&self) -> Vec<Timeline> {
        self.by_path.values().cloned().collect()
    }

    /// Frees about a quarter of the recording or more, so that this seldom runs.
    fn make_room(&mut self, now: Moment) {
        let most_bytes = self.capacity / BUSY;
        let is_quiet = |timeline: &Timeline| timeline.bytes() <= most_bytes;
        let quiet_bytes: usize =
            self.by_path.values().filter(|timeline| is_quiet(timeline)).map(Timeline::bytes).sum();
        let all = self.by_path.values().flat_map(|timeline| &timeline.observations);
        let mut times: Vec<_> = all.map(|seen| seen.at).collect();
        times.sort_unstable();

        if now.since(times[0]) < LONG_ENOUGH && quiet_bytes > self.bytes / 2 && self.halvings < MOST_HALVINGS
        {
            let bit = 1 << self.halvings;
            self.halvings += 1;
            self.by_path.retain(|path, timeline| {
                let is_sampled = is_quiet(timeline);
                timeline.weight <<= u32::from(is_sampled);
                !is_sampled || sampling_hash(path) & bit == 0
            });
        } else {
            let last_dropped = times[times.len() / 4];
            self.by_path.retain(|_, timeline| {
                timeline.observations.retain(|seen| seen.at > last_dropped);
                timeline.observations.shrink_to_fit();
                !timeline.observations.is_empty()
            });
        }
        self.responses.retain(|_, response| response.strong_count() > 0);
        self.bytes = self.by_path.values().map(Timeline::bytes).sum();
    }
}

/// The same in every process, so that the same traffic gives the same sample.
fn sampling_hash(path: &str) -> u64 {
    FixedState::default().hash_one(path)
}
