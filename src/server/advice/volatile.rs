//! Finds the JSON fields that change every time, such as a timestamp or a request id.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::sample::{Sample, grouped};

/// A field is judged only after this many repeated requests.
const LEAST_PAIRS: u32 = 10;
/// A clock with whole seconds changes every time only if requests are this far apart.
const CLOCK_TICK: Duration = Duration::from_millis(1100);

/// Words in the names of fields that describe the making of an answer, and not its subject.
const BOOKKEEPING: [&str; 24] = [
    "at",
    "date",
    "duration",
    "elapsed",
    "generated",
    "latency",
    "millis",
    "ms",
    "nonce",
    "now",
    "request",
    "requestid",
    "rid",
    "served",
    "span",
    "stamp",
    "time",
    "timestamp",
    "timing",
    "took",
    "timeline",
    "traceid",
    "ts",
    "uptime",
];

#[derive(Default)]
struct Tally {
    pairs: u32,
    changes: u32,
}

impl Tally {
    fn count(&mut self, has_changed: bool) {
        self.pairs += 1;
        self.changes += u32::from(has_changed);
    }

    fn is_always(&self) -> bool {
        self.pairs >= LEAST_PAIRS && self.changes * 100 >= self.pairs * 97
    }
}

/// How one field behaved over repeated requests.
#[derive(Default)]
struct Behaviour {
    all: Tally,
    far_apart: Tally,
    /// It went back to an earlier value, as data does that depends on something outside the key.
    has_recurred: bool,
}

impl Behaviour {
    fn is_volatile(&self, pointer: &str) -> bool {
        if is_bookkeeping(pointer) {
            self.all.is_always() || self.far_apart.is_always()
        } else {
            self.all.is_always() && !self.has_recurred
        }
    }
}

/// The pointers of the fields that differ between nearly any two answers to one request.
pub(super) fn find(samples: &[Sample]) -> Vec<String> {
    let mut fields = BTreeMap::<&str, Behaviour>::new();
    for group in grouped(samples, Sample::key) {
        let mut values = HashSet::new();
        for pair in group.windows(2) {
            let (earlier, later) = (pair[0].seen, pair[1].seen);
            for field in later.reply.fields.iter().filter(|field| !field.name.is_empty()) {
                let Some(before) = earlier.reply.fields.iter().find(|other| other.name == field.name) else {
                    continue;
                };
                let (behaviour, has_changed) =
                    (fields.entry(&field.name).or_default(), before.value != field.value);
                behaviour.all.count(has_changed);
                if later.at.since(earlier.at) >= CLOCK_TICK {
                    behaviour.far_apart.count(has_changed);
                }
                values.insert((&field.name, before.value));
                behaviour.has_recurred |= has_changed && values.contains(&(&field.name, field.value));
            }
        }
    }
    let volatile = fields.iter().filter(|(pointer, behaviour)| behaviour.is_volatile(pointer));
    let volatile: Vec<_> = volatile.map(|(&pointer, _)| pointer.to_owned()).collect();
    // If nothing else is left, these fields are the answer, and every cached copy of it would be wrong.
    if volatile.len() == fields.len() { Vec::new() } else { volatile }
}

/// Whether a field's name says that it is about the request, as `generated_at` or `queryMs` do.
pub(super) fn is_bookkeeping(pointer: &str) -> bool {
    let name = pointer.rsplit('/').next().unwrap_or_default();
    let spaced: String =
        name.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c])).collect();
    spaced.to_lowercase().split(['_', '-', '.']).any(|word| BOOKKEEPING.contains(&word))
}
