//! Finds who got the same answers: everyone, those with the same claims, or each user alone.

use std::collections::{BTreeMap, HashSet};

use super::influence::Influence;
use super::report::SharedBy;
use super::sample::Sample;
use crate::telemetry::evidence::hash;

/// Pairs of claims are tried only among this many, those with the fewest values.
const MOST_PAIRED: usize = 4;

/// With `hides_data`, users' answers may differ in fields that were left out, so none are called shared.
pub(super) fn judge(samples: &[Sample], hides_data: bool) -> SharedBy {
    if samples.iter().all(|sample| sample.user().is_none()) {
        return SharedBy::Anonymous;
    }
    if !hides_data && is_shared(samples, &[]) {
        return SharedBy::Everyone;
    }
    let claims = claims(samples);
    let few = &claims[..claims.len().min(MOST_PAIRED)];
    let pairs = few.iter().enumerate().flat_map(|(index, &b)| few[..index].iter().map(move |&a| vec![a, b]));
    let mut attempts = claims.iter().map(|&claim| vec![claim]).chain(pairs);
    match attempts.find(|names| !hides_data && is_shared(samples, names)) {
        Some(names) => SharedBy::Claims(names.into_iter().map(String::from).collect()),
        None if among(samples, &[], Sample::user).is_evident() => SharedBy::User,
        None => SharedBy::Unknown,
    }
}

/// A page that only its owner reads is the same for each of the owner's tokens, which shows nothing.
fn is_shared(samples: &[Sample], names: &[&str]) -> bool {
    among(samples, names, Sample::user).is_absent()
        && among(samples, names, Sample::person).has_values_taking_turns()
}

/// The influence of `who`, among those who have the same values for the named claims.
fn among<'a>(samples: &[Sample<'a>], names: &[&str], who: fn(&Sample<'a>) -> Option<u64>) -> Influence {
    let rest = |sample: &Sample| {
        let claims = sample.seen.requester.iter().flat_map(|requester| &requester.claims);
        let named = claims.filter(|claim| names.contains(&&*claim.name));
        named.fold(hash((sample.resource(), sample.query)), |before, claim| hash((before, claim)))
    };
    Influence::of(samples, rest, |sample| hash(who(sample)))
}

/// The names of the claims, those with the fewest values first.
fn claims<'a>(samples: &[Sample<'a>]) -> Vec<&'a str> {
    let mut values = BTreeMap::<&str, HashSet<u64>>::new();
    for claim in
        samples.iter().flat_map(|sample| &sample.seen.requester).flat_map(|requester| &requester.claims)
    {
        values.entry(&claim.name).or_default().insert(claim.value);
    }
    let mut names: Vec<_> = values.keys().copied().collect();
    names.sort_by_key(|name| values[name].len());
    names
}
