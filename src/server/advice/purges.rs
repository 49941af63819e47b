//! Learns which writes change which reads, as rules that a pair of tags can express.
//!
//! Two successive reads of one resource are an *interval*, which is changed or clean. A *rule* says that a
//! write purges the entries with which it has certain values in common. For each route that is read:
//!
//! 1. `intervals` finds the intervals, and the writes in each.
//! 2. `pairing` finds the values that each of those writes has in common with the interval's first read.
//! 3. `cover` picks rules that explain every change, and purge few clean intervals.
//! 4. `doubt` adds the wider rules that too few writes have ruled out.
//! 5. `forecast` says when each entry would have been purged, by rules that were learned without that write.

mod bits;
mod cover;
mod doubt;
mod forecast;
mod intervals;
mod pairing;
mod rule;
mod source;
mod traffic;

use std::ops::Range;

use self::cover::Cases;
pub(crate) use self::doubt::ENOUGH_WRITES;
pub(super) use self::forecast::Forecast;
use self::intervals::Intervals;
use self::pairing::Pairing;
pub(super) use self::rule::Rule;
pub(super) use self::source::{Sources, Values};
pub(super) use self::traffic::{Read, Reads, Span, Write, WriteRoute, Writes};

/// The writes are cut into this many runs. Each run's forecast uses the rules that the others support.
const FOLDS: usize = 5;

pub(super) struct Learned {
    pub(super) rules: Vec<Rule>,
    /// One for each read, in their order.
    pub(super) forecasts: Vec<Forecast>,
}

/// `share` is the route's share of all reads, and so of the work that may be done.
pub(super) fn learn(reads: &Reads, writes: &Writes, share: f64) -> Learned {
    let intervals = Intervals::of(reads, writes, share);
    let pairings = Pairing::all(reads, writes, &intervals);
    let rules_without = |held_out: Range<usize>| {
        let cases = Cases::new(&intervals, &pairings, &held_out);
        let seen = cases.cover();
        let doubted = doubt::widen(&cases, &seen, &enough_without(writes, &held_out));
        let mut rules = Vec::new();
        for (writer, pairing) in pairings.iter().enumerate() {
            let changes = |&atoms| (atoms, pairing.purged_by(atoms).and(&cases.changed).count());
            let all = seen[writer].iter().map(changes).chain(doubted[writer].iter().map(|&atoms| (atoms, 0)));
            rules.extend(all.map(|(atoms, changes)| Rule { writer, terms: pairing.terms(atoms), changes }));
        }
        rules
    };
    let count = writes.all.len();
    let folds = (0..FOLDS).map(|fold| fold * count / FOLDS..(fold + 1) * count / FOLDS);
    let folds: Vec<_> = folds.map(|run| (run.clone(), rules_without(run))).collect();
    Learned { rules: rules_without(0..0), forecasts: forecast::of(reads, writes, &folds) }
}

/// For each write route, how many trials rule a rule out. A fold learns from only a share of the route's
/// writes, so it asks for that share of the trials. Otherwise it would keep doubts that the advice has dropped.
fn enough_without(writes: &Writes, held_out: &Range<usize>) -> Vec<usize> {
    let mut counts = vec![(0, 0); writes.routes.len()];
    for (index, write) in writes.all.iter().enumerate() {
        let (learned_from, all) = &mut counts[write.route];
        *learned_from += usize::from(!held_out.contains(&index));
        *all += 1;
    }
    let enough = |(learned_from, all): (usize, usize)| {
        (ENOUGH_WRITES * learned_from).checked_div(all).unwrap_or(ENOUGH_WRITES).max(1)
    };
    counts.into_iter().map(enough).collect()
}
