//! Finds the query parameters and request headers that never changed a response.

use std::collections::{BTreeMap, HashSet};

use super::influence::Influence;
use super::sample::{Ignored, Place, Sample};
use crate::policy::key::credential_names::suggests_credential;
use crate::policy::rules::{Globs, KeyRules};
use crate::telemetry::evidence::hash;

/// Only this many of a route's parameters are examined, commonest first.
const MOST_EXAMINED: usize = 12;
/// A parameter is ignored along with another only if it has this many values of its own.
const LEAST_VALUES: usize = 2;
const LEAST_USES: usize = 10;

/// Parameters that only ever serve analytics or defeat browser caches.
const TRACKING: [&str; 8] = ["utm_*", "fbclid", "gclid", "msclkid", "dclid", "mc_eid", "igshid", "_"];

/// A parameter or a header, the requests that have it, by index, and its values in them.
struct Candidate<'a> {
    place: Place,
    name: &'a str,
    requests: HashSet<usize>,
    values: HashSet<u64>,
}

/// Adds the parameters and headers that make no difference to `ignored`, and takes them out of the samples.
/// With `only_tracking`, equal responses are weak evidence, and only well-known names are added.
pub(super) fn ignore_irrelevant(
    samples: &mut [Sample],
    key: &KeyRules,
    mut ignored: Ignored,
    only_tracking: bool,
) -> Ignored {
    let tracking = Globs(TRACKING.map(String::from).into());
    let mut candidates = candidates(samples);
    candidates.retain(|Candidate { place, name, requests, values }| {
        let is_tracking = *place == Place::Query && tracking.matches(name.as_bytes());
        // With an API key or a signature left out of the key, anyone would get the response without one.
        let may_be_irrelevant = !only_tracking && values.len() >= LEAST_VALUES && !suggests_credential(name);
        // A route cannot have both `only_query` and `ignore_query`.
        let can_be_ignored = *place == Place::Header || key.only_query.is_none();
        requests.len() >= LEAST_USES && can_be_ignored && (is_tracking || may_be_irrelevant)
    });
    candidates.truncate(MOST_EXAMINED);
    // A parameter with a new value each time leaves no two requests alike, and so hides the others
    // until it is ignored. Hence the second round.
    for own in candidates.iter().chain(&candidates) {
        if ignored.has(own.place, own.name) {
            continue;
        }
        // Parameters such as `utm_source` and `utm_medium` come and go together, and can only be tested together.
        let companions = candidates
            .iter()
            .filter(|other| other.requests == own.requests && !ignored.has(other.place, other.name));
        let with = |more: Vec<&Candidate>| {
            let mut wider = ignored.clone();
            for candidate in more {
                wider.add(candidate.place, candidate.name);
            }
            wider
        };
        let attempts = [vec![own], companions.collect()];
        let is_tracking =
            |other: &&Candidate| other.place == Place::Query && tracking.matches(other.name.as_bytes());
        let safe = attempts.into_iter().find_map(|more| {
            let (are_tracking, wider) = (more.iter().all(is_tracking), with(more));
            (is_safe(samples, &wider) || (are_tracking && agree_between_writes(samples, &wider)))
                .then_some(wider)
        });
        if let Some(wider) = safe {
            ignored = wider;
            for sample in &mut *samples {
                sample.ignore_parameters(&ignored);
            }
        }
    }
    ignored
}

/// Commonest first.
fn candidates<'a>(samples: &[Sample<'a>]) -> Vec<Candidate<'a>> {
    let mut by_name = BTreeMap::new();
    for (index, sample) in samples.iter().enumerate() {
        for place in [Place::Query, Place::Header] {
            for field in place.fields(sample.seen).iter().filter(|field| !field.name.is_empty()) {
                let name = &*field.name;
                let unused = || Candidate { place, name, requests: HashSet::new(), values: HashSet::new() };
                let candidate = by_name.entry((place, name)).or_insert_with(unused);
                candidate.requests.insert(index);
                candidate.values.insert(field.value);
            }
        }
    }
    let mut all: Vec<_> = by_name.into_values().collect();
    all.sort_by_key(|candidate| std::cmp::Reverse(candidate.requests.len()));
    all
}

/// Whether requests that would share a key if `ignored` were left out of it got the same answers.
fn is_safe(samples: &[Sample], ignored: &Ignored) -> bool {
    let rest = |sample: &Sample| hash((sample.resource(), sample.user(), sample.query_without(ignored)));
    Influence::of(samples, rest, |sample| sample.query).is_absent_but_for_changes()
}

/// The same for a route that writes to other paths keep changing, judged by requests that no write came between.
fn agree_between_writes(samples: &[Sample], ignored: &Ignored) -> bool {
    let rest = |sample: &Sample| {
        hash((sample.resource(), sample.all_writes, sample.user(), sample.query_without(ignored)))
    };
    Influence::of(samples, rest, |sample| sample.query).is_rare()
}
