//! Finds the query parameters that never changed an answer.

use std::collections::{BTreeMap, HashSet};

use super::influence::Influence;
use super::sample::Sample;
use crate::policy::rules::Globs;
use crate::telemetry::evidence::{hash, suggests_credential};

/// Only this many of a route's parameters are examined, commonest first.
const MOST_EXAMINED: usize = 12;
/// A parameter is ignored along with another only if it has this many values of its own.
const LEAST_VALUES: usize = 2;
const LEAST_USES: usize = 10;

/// Parameters that only ever serve analytics or defeat browser caches.
const TRACKING: [&str; 8] = ["utm_*", "fbclid", "gclid", "msclkid", "dclid", "mc_eid", "igshid", "_"];

/// The requests that have a parameter, by index, and its values in them.
#[derive(Default)]
struct Uses {
    requests: HashSet<usize>,
    values: HashSet<u64>,
}

/// Adds the parameters that make no difference to `ignored`, and takes them out of the samples.
/// With `only_tracking`, equal answers are weak evidence, and only well-known names are added.
pub(super) fn ignore_irrelevant(samples: &mut [Sample], mut ignored: Globs, only_tracking: bool) -> Globs {
    let tracking = Globs(TRACKING.map(String::from).into());
    let mut candidates = uses(samples);
    candidates.retain(|(name, uses)| {
        let is_tracking = tracking.matches(name.as_bytes());
        // With an API key or a signature left out of the key, anyone would get the answer without one.
        let may_be_irrelevant =
            !only_tracking && uses.values.len() >= LEAST_VALUES && !suggests_credential(name);
        uses.requests.len() >= LEAST_USES && (is_tracking || may_be_irrelevant)
    });
    candidates.truncate(MOST_EXAMINED);
    // A parameter with a new value each time leaves no two requests alike, and so hides the others
    // until it is ignored. Hence the second round.
    for (name, own) in candidates.iter().chain(&candidates) {
        if ignored.matches(name.as_bytes()) {
            continue;
        }
        // Parameters such as `utm_source` and `utm_medium` come and go together, and can only be tested together.
        let companions =
            candidates.iter().filter(|(_, other)| other.requests == own.requests).map(|(name, _)| name);
        let attempts = [vec![name], companions.filter(|name| !ignored.matches(name.as_bytes())).collect()];
        let with = |names: Vec<&String>| Globs(ignored.0.iter().chain(names).cloned().collect());
        if let Some(wider) = attempts.into_iter().map(with).find(|wider| is_safe(samples, wider)) {
            ignored = wider;
            for sample in &mut *samples {
                sample.ignore_parameters(&ignored);
            }
        }
    }
    ignored
}

fn uses(samples: &[Sample]) -> Vec<(String, Uses)> {
    let mut by_name = BTreeMap::<&str, Uses>::new();
    for (index, sample) in samples.iter().enumerate() {
        for field in sample.seen.parameters.iter().filter(|field| !field.name.is_empty()) {
            let uses = by_name.entry(&field.name).or_default();
            uses.requests.insert(index);
            uses.values.insert(field.value);
        }
    }
    let mut all: Vec<_> = by_name.into_iter().map(|(name, uses)| (name.to_owned(), uses)).collect();
    all.sort_by_key(|(_, uses)| std::cmp::Reverse(uses.requests.len()));
    all
}

/// Whether requests that would share a key if `ignored` were left out of it got the same answers.
fn is_safe(samples: &[Sample], ignored: &Globs) -> bool {
    let rest = |sample: &Sample| hash((sample.resource(), sample.user(), sample.query_without(ignored)));
    Influence::of(samples, rest, |sample| sample.query).is_absent_but_for_changes()
}
