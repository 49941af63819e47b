//! Adds the rules that the traffic has not ruled out: a write purges everything until it is seen not to.
//!
//! A rule's *trials* are the different writes for which it would have purged an entry that the write's other
//! rules did not, and that turned out not to have changed.

use super::bits::{Bits, ones};
use super::cover::Cases;
use super::pairing::{Atoms, Likeness, OWN_PATH, Pairing, WHOLE_ROUTE, includes};

/// How many trials rule a rule out.
pub(crate) const ENOUGH_WRITES: usize = 10;
/// Likely rules are made of at most this many atoms between them.
const MOST_COMBINED: usize = 6;

/// Each write that was tried, in order, with each set of atoms that it was tried with.
struct Trials(Vec<(usize, Atoms)>);

impl Trials {
    fn of(pairing: &Pairing, seen: &[Atoms], clean: &Bits) -> Self {
        let is_purged = |atoms| seen.iter().chain(&[OWN_PATH]).any(|&rule| includes(atoms, rule));
        let tried = (pairing.meetings.iter())
            .filter(|meeting| meeting.is_trial && clean.has(meeting.interval) && !is_purged(meeting.atoms));
        let distinct: foldhash::HashSet<_> = tried.map(|meeting| (meeting.write, meeting.atoms)).collect();
        let mut all: Vec<_> = distinct.into_iter().collect();
        all.sort_unstable();
        Self(all)
    }

    fn count(&self, counts: impl Fn(Atoms) -> bool) -> usize {
        self.0
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|write| write.iter().any(|&(_, atoms)| counts(atoms)))
            .count()
    }
}

/// The rules to add to each write route's `seen` ones. `enough` is how many trials rule one out, for each route.
pub(super) fn widen(cases: &Cases, seen: &[Vec<Atoms>], enough: &[usize]) -> Vec<Vec<Atoms>> {
    let trials: Vec<_> = cases
        .pairings
        .iter()
        .zip(seen)
        .map(|(pairing, seen)| Trials::of(pairing, seen, &cases.clean))
        .collect();
    let doubt = Doubt { cases, seen, trials, enough };
    (0..seen.len()).map(|writer| doubt.rules_of(writer)).collect()
}

struct Doubt<'a> {
    cases: &'a Cases<'a>,
    seen: &'a [Vec<Atoms>],
    trials: Vec<Trials>,
    enough: &'a [usize],
}

impl Doubt<'_> {
    fn rules_of(&self, writer: usize) -> Vec<Atoms> {
        let (pairing, seen, trials) =
            (&self.cases.pairings[writer], &self.seen[writer], &self.trials[writer]);
        let mut candidates = self.likely(writer);
        if trials.count(|_| true) < self.enough[writer] {
            let scope = self.trusted_scope(writer);
            // What the scope's other routes have shown of the entries outside it holds for this one too.
            candidates.retain(|&rule| scope != WHOLE_ROUTE && rule & scope == 0);
            candidates.insert(0, scope);
        }
        let own_path =
            pairing.is_own_route.then(|| pairing.select(|atom| atom.likeness == Likeness::Position));
        let mut added = Vec::new();
        for rule in candidates {
            let others: Vec<_> = seen.iter().chain(&added).chain(&own_path).copied().collect();
            let adds_nothing =
                others.iter().any(|&other| includes(rule, other)) || is_within(pairing, rule, &others);
            if trials.count(|atoms| includes(atoms, rule)) < self.enough[writer] && !adds_nothing {
                added.push(rule);
            }
        }
        added
    }

    /// The rules that a person would suspect, the widest first. They are the parts of the rules that were
    /// seen, those that the names suggest, and those that other routes need.
    fn likely(&self, writer: usize) -> Vec<Atoms> {
        let pairing = &self.cases.pairings[writer];
        let first = |atoms: Atoms| ones(atoms).take(MOST_COMBINED).map(|index| 1 << index).sum();
        let in_requests = pairing.select(|atom| atom.is_expected() && !atom.is_in_response);
        let mut rules = pairing.rules_of(first(in_requests));
        // A write may change what its own user sees.
        rules.extend(
            pairing.narrower(
                WHOLE_ROUTE,
                pairing.select(|atom| {
                    atom.is_about_reader && atom.likeness == Likeness::Name && atom.names_target
                }),
            ),
        );
        let in_responses = pairing.select(|atom| {
            atom.likeness == Likeness::Name && atom.names_target && atom.is_in_response && atom.has_matched
        });
        rules.extend(pairing.narrower(WHOLE_ROUTE, in_responses));
        rules.extend(self.seen[writer].iter().flat_map(|&rule| pairing.rules_of(rule)));
        for (other, seen) in self.cases.pairings.iter().zip(self.seen) {
            for &rule in seen {
                let sources = read_sources(other, rule);
                let alike =
                    pairing.select(|atom| atom.likeness <= Likeness::Name && sources.contains(&atom.read));
                let ours = pairing.rules_of(first(alike)).into_iter();
                rules.extend(ours.filter(|&ours| read_sources(pairing, ours) == sources));
            }
        }
        rules.retain(|&rule| rule != WHOLE_ROUTE);
        rules.sort_by_key(|&rule| (rule.count_ones(), rule));
        rules.dedup();
        rules
    }

    /// What a route with too few writes purges. That is the narrowest scope, such as one repository, that
    /// the routes which have it have been seen to stay within. Failing that, it is the whole route.
    fn trusted_scope(&self, writer: usize) -> Atoms {
        let pairings = self.cases.pairings;
        let is_trusted = |&scope: &Atoms| {
            let (sources, mut outside) = (read_sources(&pairings[writer], scope), 0);
            for (other, pairing) in pairings.iter().enumerate() {
                let mut theirs = scopes(pairing).filter(|&theirs| read_sources(pairing, theirs) == sources);
                let Some(theirs) = theirs.next() else { continue };
                let strays = |&rule: &Atoms| {
                    !pairing
                        .purged_by(rule)
                        .and(&self.cases.changed)
                        .without(&pairing.purged_by(theirs))
                        .is_empty()
                };
                if self.seen[other].iter().any(strays) {
                    return false;
                }
                outside += self.trials[other].count(|atoms| !includes(atoms, theirs));
            }
            outside >= ENOUGH_WRITES
        };
        scopes(&pairings[writer]).find(is_trusted).unwrap_or(WHOLE_ROUTE)
    }
}

/// The leading parameters that both paths have, and then fewer of them. If there are none, as in an API
/// that names things in queries and bodies, each value that both requests call the same.
fn scopes(pairing: &Pairing) -> impl Iterator<Item = Atoms> {
    let leading = pairing.select(|atom| atom.likeness == Likeness::Position);
    let named = pairing.select(|atom| {
        leading == 0 && atom.likeness == Likeness::Name && atom.names_target && !atom.is_in_response
    });
    ones(leading).map(move |dropped| leading >> dropped).chain(ones(named).map(|index| 1 << index))
}

fn read_sources(pairing: &Pairing, rule: Atoms) -> Vec<u8> {
    pairing.terms(rule).into_iter().map(|(_, read)| read).collect()
}

/// Whether a rule that goes by more than the paths has matched, and only where one of `others` did too.
fn is_within(pairing: &Pairing, rule: Atoms, others: &[Atoms]) -> bool {
    let mut matches = pairing.kinds_of_meeting().filter(|&atoms| includes(atoms, rule)).peekable();
    pairing.atoms_of(rule).any(|atom| atom.likeness != Likeness::Position)
        && matches.peek().is_some()
        && matches.all(|atoms| others.iter().chain(&[OWN_PATH]).any(|&other| includes(atoms, other)))
}
