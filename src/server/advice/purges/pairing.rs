//! What the writes of one route have in common with the reads of another.
//!
//! An *atom* says that one source of a write equals one source of a read. A rule is a set of atoms, and a
//! *meeting* is one write within one interval.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use foldhash::HashMap;

use super::bits::{Bits, ones};
use super::intervals::{Interval, Intervals};
use super::source::{Place, Source};
use super::traffic::{Reads, Writes};

/// A set of one pairing's atoms, with a bit for each.
pub(super) type Atoms = u64;

/// The rule that has no atoms.
pub(super) const WHOLE_ROUTE: Atoms = 0;
/// Stands for the purge of a write's own path, which needs no rule.
pub(super) const OWN_PATH: Atoms = 1 << 63;
const MOST_ATOMS: usize = 32;
const LARGEST_RULE: u32 = 4;

/// Why two sources might name the same thing, the best reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// They are the same parameter of two paths that start alike.
    Position,
    Name,
    /// They have had a value in common that is no small number.
    Value,
    /// They have had only small numbers in common, as any two serial ids do.
    Chance,
}

#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own, and any may hold together")]
pub(super) struct Atom {
    write: u8,
    pub(super) read: u8,
    /// The read has the source in its response.
    pub(super) is_in_response: bool,
    pub(super) likeness: Likeness,
    /// The write has the source in its request, or at the top of its response. So it names what was written.
    pub(super) names_target: bool,
    /// The read's source is a claim.
    pub(super) is_about_reader: bool,
    /// The two sources have had a value in common.
    pub(super) has_matched: bool,
}

impl Atom {
    /// Whether a person who knew only the names would think of it: both sides name the thing that was written.
    pub(super) fn is_expected(&self) -> bool {
        self.likeness <= Likeness::Name && self.names_target && !self.is_about_reader
    }
}

pub(super) struct Meeting {
    pub(super) interval: usize,
    pub(super) write: usize,
    /// Those that hold.
    pub(super) atoms: Atoms,
    /// The write succeeded, and did so wholly between the two reads. So a clean interval clears it.
    pub(super) is_trial: bool,
}

#[derive(Default)]
pub(super) struct Pairing {
    /// Those of [`Likeness::Position`] are first, in the order of the path.
    pub(super) atoms: Vec<Atom>,
    pub(super) meetings: Vec<Meeting>,
    /// The writes have the pattern of the reads, and purge their own paths.
    pub(super) is_own_route: bool,
    /// For each set of atoms that some meeting has, the intervals of those meetings.
    by_atoms: HashMap<Atoms, Vec<usize>>,
    interval_count: usize,
    purged: RefCell<HashMap<Atoms, Rc<Bits>>>,
}

/// How two sources have matched.
#[derive(Clone, Copy, Default)]
struct Matches {
    changes: usize,
    is_beyond_chance: bool,
}

impl Pairing {
    /// One for each route of `writes`.
    pub(super) fn all(reads: &Reads, writes: &Writes, intervals: &Intervals) -> Vec<Self> {
        // A refusal has none of the usual fields, and would hide that one of them repeats a parameter.
        let has_fields = reads.all.iter().any(|read| !read.response.is_empty());
        let usual = reads.all.iter().filter(|read| !has_fields || !read.response.is_empty());
        let mut sources = reads.sources.distinct(usual.map(|read| [&*read.request, &*read.response]));
        sources.retain(|source| !intervals.are_pooled || source.place != Place::Claims);
        let matches = count_matches(writes, intervals);
        let pairing = |(route, own): (usize, &Vec<Source>)| Self {
            atoms: choose_atoms(own, &sources, |write, read| matches.get(&(route, write, read)).copied()),
            is_own_route: writes.routes[route].purges_own_path
                && writes.routes[route].sources.pattern() == reads.sources.pattern(),
            interval_count: intervals.all.len(),
            ..Self::default()
        };
        let mut all: Vec<_> = writes.usable.iter().enumerate().map(pairing).collect();
        for (index, interval) in intervals.all.iter().enumerate() {
            add_meetings(&mut all, writes, index, interval);
        }
        all
    }

    /// The intervals in which a rule would have purged the entry.
    pub(super) fn purged_by(&self, rule: Atoms) -> Rc<Bits> {
        let find = || {
            let matching = self.by_atoms.iter().filter(|(atoms, _)| includes(**atoms, rule));
            Rc::new(Bits::new(self.interval_count, matching.flat_map(|(_, all)| all.iter().copied())))
        };
        self.purged.borrow_mut().entry(rule).or_insert_with(find).clone()
    }

    /// Each set of atoms that has held in some meeting.
    pub(super) fn kinds_of_meeting(&self) -> impl Iterator<Item = Atoms> {
        self.by_atoms.keys().copied()
    }

    pub(super) fn atoms_of(&self, rule: Atoms) -> impl Iterator<Item = &Atom> {
        ones(rule).map(|index| &self.atoms[index])
    }

    /// All the atoms that pass a test.
    pub(super) fn select(&self, is_wanted: impl Fn(&Atom) -> bool) -> Atoms {
        self.atoms.iter().enumerate().map(|(index, atom)| Atoms::from(is_wanted(atom)) << index).sum()
    }

    /// The rules that `rule` becomes with one more of `choices`, where one tag can express that.
    pub(super) fn narrower(&self, rule: Atoms, choices: Atoms) -> impl Iterator<Item = Atoms> {
        let with = move |index: usize| {
            // `{repo}` names a repository only together with the `{owner}` before it.
            let is_in_path = self.atoms[index].likeness == Likeness::Position;
            rule | if is_in_path { (2 << index) - 1 } else { 1 << index }
        };
        ones(choices & !rule).map(with).filter(|&rule| {
            let clash = |a: &Atom, b: &Atom| {
                a.read == b.read || a.write == b.write || (a.is_in_response && b.is_in_response)
            };
            let clashes = |(index, a)| self.atoms_of(rule).take(index).any(|b| clash(a, b));
            rule.count_ones() <= LARGEST_RULE && !self.atoms_of(rule).enumerate().any(clashes)
        })
    }

    /// Every rule that can be made of `choices`, the widest first.
    pub(super) fn rules_of(&self, choices: Atoms) -> Vec<Atoms> {
        let (mut rules, mut next) = (vec![WHOLE_ROUTE], 0);
        while let Some(&rule) = rules.get(next) {
            let later = choices & Atoms::MAX << (Atoms::BITS - rule.leading_zeros());
            rules.extend(self.narrower(rule, later));
            next += 1;
        }
        rules.sort_by_key(|&rule| (rule.count_ones(), rule));
        rules.dedup();
        rules
    }

    pub(super) fn terms(&self, rule: Atoms) -> Vec<(u8, u8)> {
        let mut terms: Vec<_> = self.atoms_of(rule).map(|atom| (atom.write, atom.read)).collect();
        terms.sort_by_key(|&(_, read)| read);
        terms
    }
}

pub(super) fn includes(atoms: Atoms, rule: Atoms) -> bool {
    atoms & rule == rule
}

/// By the write's route, the write's source and the read's source.
fn count_matches(writes: &Writes, intervals: &Intervals) -> HashMap<(usize, u8, u8), Matches> {
    let mut all = HashMap::<_, Matches>::default();
    for interval in &intervals.all {
        for (read, id) in interval.first.values().filter(|(_, id)| interval.is_changed() || !id.is_serial()) {
            for &(write, source) in writes.having(id, &interval.writes) {
                let matches = all.entry((writes.all[write].route, source, read)).or_default();
                matches.changes += usize::from(interval.is_changed());
                matches.is_beyond_chance |= !id.is_serial();
            }
        }
    }
    all
}

fn choose_atoms(
    writes: &[Source],
    reads: &[Source],
    matches: impl Fn(u8, u8) -> Option<Matches>,
) -> Vec<Atom> {
    let mut atoms = Vec::new();
    for (read, write) in reads.iter().flat_map(|read| writes.iter().map(move |write| (read, write))) {
        let (found, is_in_response) = (matches(write.index, read.index), read.place == Place::Response);
        let likeness = match found {
            _ if write.is_placed_like(read) => Likeness::Position,
            _ if write.is_named_like(read) && write.has_values_like(read) => Likeness::Name,
            // Who reads a page says nothing of it, unless that is who wrote.
            _ if read.place == Place::Claims => continue,
            Some(Matches { is_beyond_chance: true, .. }) => Likeness::Value,
            Some(_) => Likeness::Chance,
            None => continue,
        };
        let changes = if likeness == Likeness::Position { 0 } else { found.unwrap_or_default().changes };
        let rank = (is_in_response && found.is_none(), likeness, is_in_response, Reverse(changes));
        let (names_target, has_matched) =
            (write.place != Place::Response || write.is_own_id, found.is_some());
        atoms.push((
            rank,
            Atom {
                write: write.index,
                read: read.index,
                is_in_response,
                likeness,
                names_target,
                is_about_reader: read.place == Place::Claims,
                has_matched,
            },
        ));
    }
    atoms.sort_by_key(|(rank, _)| *rank);
    atoms.into_iter().take(MOST_ATOMS).map(|(_, atom)| atom).collect()
}

fn add_meetings(pairings: &mut [Pairing], writes: &Writes, index: usize, interval: &Interval) {
    let Interval { first, last, writes: run } = interval;
    let mut holding = vec![WHOLE_ROUTE; run.len()];
    for (read, id) in first.values() {
        for &(write, source) in writes.having(id, run) {
            let atoms = &pairings[writes.all[write].route].atoms;
            if let Some(atom) = atoms.iter().position(|atom| atom.read == read && atom.write == source) {
                holding[write - run.start] |= 1 << atom;
            }
        }
    }
    for (number, mut atoms) in run.clone().zip(holding) {
        let write = &writes.all[number];
        if write.span.began > interval.span().ended {
            continue;
        }
        if write.path == first.path && writes.routes[write.route].purges_own_path {
            atoms |= OWN_PATH;
        }
        let is_between = first.span.ended <= write.span.began && write.span.ended <= last.span.began;
        let (pairing, is_trial) = (&mut pairings[write.route], is_between && write.has_succeeded);
        pairing.meetings.push(Meeting { interval: index, write: number, atoms, is_trial });
        let same = pairing.by_atoms.entry(atoms).or_default();
        same.extend((same.last() != Some(&index)).then_some(index));
    }
}
