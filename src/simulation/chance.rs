//! Draws from a seeded generator.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

/// One of `choices`, with a chance in proportion to its weight.
pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[(usize, T)]) -> T {
    let mut lots = choices.iter().flat_map(|&(weight, choice)| std::iter::repeat_n(choice, weight));
    lots.nth(rng.usize(..choices.iter().map(|(weight, _)| weight).sum::<usize>())).unwrap()
}

pub(super) fn milliseconds(rng: &mut Rng, range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}
