//! Picks rules that between them explain the changes, and purge few clean intervals.

use std::ops::Range;

use super::bits::Bits;
use super::intervals::Intervals;
use super::pairing::{Atom, Atoms, Likeness, OWN_PATH, Pairing, WHOLE_ROUTE};
use crate::server::advice::report::real;

/// A rule costs as much as this many needless purges, so that a few plain rules beat many exact ones.
const RULE_COST: f64 = 10.0;
/// What a rule's cost is multiplied by if it probably fits by coincidence.
const COINCIDENCE_COST: f64 = 10.0;
/// How many rules of one size are made narrower in the search.
const BEAM: usize = 4;
/// Fewer occasions than this may be a coincidence.
const LEAST_OCCASIONS: usize = 3;
/// Changes are put down to a rule if they are this many standard deviations more than would come anyway.
const SIGNIFICANT: f64 = 3.0;

/// The intervals that rules are judged by.
pub(super) struct Cases<'a> {
    intervals: &'a Intervals<'a>,
    pub(super) pairings: &'a [Pairing],
    pub(super) changed: Bits,
    pub(super) clean: Bits,
}

/// The intervals that no rule purges yet.
#[derive(Clone)]
struct Unpurged {
    changed: Bits,
    clean: Bits,
}

impl Unpurged {
    fn after(&self, purged: &Bits) -> Self {
        Self { changed: self.changed.without(purged), clean: self.clean.without(purged) }
    }

    fn cost(&self, pairing: &Pairing, rule: Atoms) -> f64 {
        let weight = |atom: &Atom| match atom.likeness {
            Likeness::Position => 0.02,
            Likeness::Name => 0.1,
            Likeness::Value => 0.3,
            Likeness::Chance => 1.0,
        } + if atom.is_in_response { 0.05 } else { 0.0 };
        let size: f64 = pairing.atoms_of(rule).map(weight).sum();
        let purged = pairing.purged_by(rule);
        let (changes, needless) = (purged.and(&self.changed).count(), purged.and(&self.clean).count());
        // Where a quarter of what a rule purges did not change, the cause is something that no value shows. Then
        // an atom that nobody would expect fits the changes by coincidence, and would miss the next ones.
        let is_coincidence = changes < 3 * needless && !pairing.atoms_of(rule).all(Atom::is_expected);
        (real(needless) + RULE_COST) * (1.0 + size) * if is_coincidence { COINCIDENCE_COST } else { 1.0 }
    }
}

impl<'a> Cases<'a> {
    /// All the intervals but those that have a write of `held_out`.
    pub(super) fn new(intervals: &'a Intervals, pairings: &'a [Pairing], held_out: &Range<usize>) -> Self {
        let those = |is_changed: bool| {
            let members = intervals.all.iter().enumerate().filter(|(_, interval)| {
                let is_apart = interval.writes.end <= held_out.start || held_out.end <= interval.writes.start;
                is_apart && interval.is_changed() == is_changed
            });
            Bits::new(intervals.all.len(), members.map(|(index, _)| index))
        };
        Self { intervals, pairings, changed: those(true), clean: those(false) }
    }

    /// The rules of each write route.
    pub(super) fn cover(&self) -> Vec<Vec<Atoms>> {
        let mut chosen = self.pick_greedily();
        // An early pick may explain nothing that later ones do not. The costliest are the first to go.
        let mut writers: Vec<_> = (0..chosen.len()).filter(|&writer| !chosen[writer].is_empty()).collect();
        writers.sort_by_cached_key(|&writer| {
            let needless = |&rule| self.pairings[writer].purged_by(rule).and(&self.clean).count();
            std::cmp::Reverse(chosen[writer].iter().map(needless).sum::<usize>())
        });
        for writer in writers {
            let picked = std::mem::take(&mut chosen[writer]);
            chosen[writer] = self.generalise(&self.pairings[writer], &picked, self.left_by(&chosen));
        }
        chosen
    }

    /// What is left after the rules of each write route, and the purges of writes' own paths.
    fn left_by(&self, rules: &[Vec<Atoms>]) -> Unpurged {
        let mut left = Unpurged { changed: self.changed.clone(), clean: self.clean.clone() };
        for (pairing, rules) in self.pairings.iter().zip(rules) {
            for &rule in rules.iter().chain(&[OWN_PATH]) {
                left = left.after(&pairing.purged_by(rule));
            }
        }
        left
    }

    fn pick_greedily(&self) -> Vec<Vec<Atoms>> {
        let mut chosen = vec![Vec::new(); self.pairings.len()];
        let mut left = self.left_by(&chosen);
        // Scores fall as changes are explained, so only the route that was best has to be searched again.
        let mut bounds = vec![f64::INFINITY; self.pairings.len()];
        let best = |bounds: &[f64]| (0..bounds.len()).max_by(|&a, &b| bounds[a].total_cmp(&bounds[b]));
        while let Some(writer) = best(&bounds).filter(|&writer| bounds[writer] > 0.0) {
            let (score, rule) = self.search(&self.pairings[writer], &left);
            bounds[writer] = score;
            if score > 0.0 && best(&bounds) == Some(writer) {
                chosen[writer].push(rule);
                left = left.after(&self.pairings[writer].purged_by(rule));
            }
        }
        chosen
    }

    /// The rule that explains the most changes for its cost, and that score.
    fn search(&self, pairing: &Pairing, left: &Unpurged) -> (f64, Atoms) {
        let scored = |rule| (self.score(pairing, rule, left), rule);
        let explains = |&rule: &Atoms| !pairing.purged_by(rule).and(&left.changed).is_empty();
        let choices = (0..pairing.atoms.len()).map(|index| 1 << index).filter(explains).sum();
        let (mut best, mut beam) = (scored(WHOLE_ROUTE), vec![WHOLE_ROUTE]);
        while !beam.is_empty() {
            let mut rules: Vec<_> = beam.iter().flat_map(|&rule| pairing.narrower(rule, choices)).collect();
            rules.sort_unstable();
            rules.dedup();
            let mut rules: Vec<_> = rules.into_iter().map(scored).filter(|(score, _)| *score > 0.0).collect();
            rules.sort_by(|a, b| b.0.total_cmp(&a.0));
            best = rules.first().copied().filter(|first| first.0 > best.0).unwrap_or(best);
            beam = rules.into_iter().take(BEAM).map(|(_, rule)| rule).collect();
        }
        best
    }

    fn score(&self, pairing: &Pairing, rule: Atoms, left: &Unpurged) -> f64 {
        let purged = pairing.purged_by(rule);
        let explained = purged.and(&left.changed);
        if explained.is_empty() || (is_by_chance(pairing, rule) && !self.has_recurred(&explained)) {
            return 0.0;
        }
        let (changes, noise) = (real(explained.count()), self.intervals.noise);
        let anyway = noise * (changes + real(purged.and(&left.clean).count()));
        (changes - anyway - SIGNIFICANT * (anyway * (1.0 - noise)).sqrt()).max(0.0) / left.cost(pairing, rule)
    }

    /// Whether it takes several different writes to explain some changes.
    fn has_recurred(&self, changes: &Bits) -> bool {
        let mut end = 0;
        let apart = changes.members().map(|index| &self.intervals.all[index].writes).filter(|writes| {
            let is_apart = writes.start >= end;
            end = if is_apart { writes.end } else { end };
            is_apart
        });
        apart.take(LEAST_OCCASIONS).count() == LEAST_OCCASIONS
    }

    /// Replaces a route's picks by one rule for all the changes that only they explain, or by two if that is
    /// cheaper. Many narrow rules would fit the traffic that was seen, and no other.
    fn generalise(&self, pairing: &Pairing, picked: &[Atoms], mut left: Unpurged) -> Vec<Atoms> {
        let unexplained =
            picked.iter().fold(left.changed.clone(), |rest, &rule| rest.without(&pairing.purged_by(rule)));
        left.changed = left.changed.without(&unexplained);
        if left.changed.is_empty() {
            return Vec::new();
        }
        let (cost, single) = self.narrowest(pairing, &left);
        let mut best = (cost, vec![single]);
        for &first in picked {
            let rest = left.after(&pairing.purged_by(first));
            let (cost, second) = self.narrowest(pairing, &rest);
            let cost = cost + left.cost(pairing, first);
            let is_needed = |rule, other| {
                let own = left.changed.without(&pairing.purged_by(other));
                let is_named = pairing.atoms_of(rule).all(|atom| atom.likeness <= Likeness::Name);
                self.has_recurred(&own) || (is_named && !own.is_empty())
            };
            if cost < best.0 && is_needed(first, second) && is_needed(second, first) {
                best = (cost, vec![first, second]);
            }
        }
        best.1
    }

    /// The cheapest rule that explains all the changes that are left, and its cost.
    fn narrowest(&self, pairing: &Pairing, left: &Unpurged) -> (f64, Atoms) {
        let has_recurred = self.has_recurred(&left.changed);
        let fits = |&rule: &Atoms| {
            (has_recurred || !is_by_chance(pairing, rule))
                && left.changed.without(&pairing.purged_by(rule)).is_empty()
        };
        let choices = (0..pairing.atoms.len()).map(|index| 1 << index).filter(fits).take(2 * BEAM).sum();
        let costed =
            pairing.rules_of(choices).into_iter().filter(fits).map(|rule| (left.cost(pairing, rule), rule));
        costed.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, WHOLE_ROUTE))
    }
}

fn is_by_chance(pairing: &Pairing, rule: Atoms) -> bool {
    pairing.atoms_of(rule).any(|atom| atom.likeness == Likeness::Chance)
}
