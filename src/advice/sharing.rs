//! Finds who got the same answers: everyone, those with the same claims, or each user alone.

use std::collections::{BTreeMap, HashSet};

use super::influence::Influence;
use super::report::SharedBy;
use super::sample::Sample;
use crate::evidence::hash;

/// Pairs of claims are tried only among this many, those with the fewest values.
const MOST_PAIRED: usize = 4;

/// With `hides_data`, users' answers may differ in fields that were left out, so none are called shared.
pub(super) fn judge(samples: &[Sample], hides_data: bool) -> SharedBy {
    if samples.iter().all(|sample| sample.user().is_none()) {
        return SharedBy::Anonymous;
    }
    let among_all = among(samples, &[]);
    if among_all.is_none() && !hides_data {
        return SharedBy::Everyone;
    }
    let claims = claims(samples);
    let few = &claims[..claims.len().min(MOST_PAIRED)];
    let pairs = few.iter().enumerate().flat_map(|(index, &b)| few[..index].iter().map(move |&a| vec![a, b]));
    let mut attempts = claims.iter().map(|&claim| vec![claim]).chain(pairs);
    match attempts.find(|names| !hides_data && among(samples, names).is_none()) {
        Some(names) => SharedBy::Claims(names.into_iter().map(String::from).collect()),
        None if among_all.is_evident() => SharedBy::User,
        None => SharedBy::Unknown,
    }
}

/// The influence of the user, among those who have the same values for the named claims.
fn among(samples: &[Sample], names: &[&str]) -> Influence {
    let rest = |sample: &Sample| {
        let claims = sample.seen.requester.iter().flat_map(|requester| &requester.claims);
        let named = claims.filter(|claim| names.contains(&&*claim.name));
        named.fold(hash((sample.resource(), sample.query)), |before, claim| hash((before, claim)))
    };
    Influence::of(samples, rest, |sample| hash(sample.user()))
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
