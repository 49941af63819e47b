//! When the entry that each read would have stored is purged.

use std::ops::Range;

use foldhash::HashMap;

use super::rule::Rule;
use super::traffic::{Read, Reads, Span, Writes};
use crate::clock::Moment;
use crate::telemetry::evidence::{Id, hash};

/// The tags that are worked out for one rule of one request.
const MOST_TAGS: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) struct Purge {
    /// That of its write.
    pub(crate) span: Span,
    /// The route of its write. `None` for the start of a time whose writes are not known.
    pub(crate) writer: Option<usize>,
}

/// The purges that match one read's entry.
#[derive(Clone, Copy, Default)]
pub(crate) struct Forecast {
    /// When the last one before the read was made.
    pub(crate) previous: Option<Moment>,
    pub(crate) next: Option<Purge>,
    /// The next that does not come from doubt alone.
    pub(crate) next_needed: Option<Moment>,
}

/// What a purge names.
#[derive(PartialEq, Eq, Hash)]
enum Target {
    Path(u64),
    /// A hash of some sources of the read, and of a value for each.
    Tag(u64),
    /// A hash of some sources. A write that lacks a value purges all their tags.
    Family(u64),
}

/// The writes that purge one target, in order.
#[derive(Default)]
struct Purgers {
    all: Vec<usize>,
    needed: Vec<usize>,
}

/// `folds` are runs of writes, in order, each with the rules that its writes follow.
pub(super) fn of(reads: &Reads, writes: &Writes, folds: &[(Range<usize>, Vec<Rule>)]) -> Vec<Forecast> {
    let mut purgers = HashMap::<Target, Purgers>::default();
    let mut add = |target, write: usize, is_needed: bool| {
        let purgers = purgers.entry(target).or_default();
        purgers.all.push(write);
        purgers.needed.extend(is_needed.then_some(write));
    };
    for (run, rules) in folds {
        for (index, write) in run.clone().zip(&writes.all[run.clone()]) {
            if writes.routes[write.route].purges_own_path {
                add(Target::Path(write.path), index, true);
            }
            for rule in rules.iter().filter(|rule| rule.writer == write.route) {
                let (family, tags) = tags(rule.terms.iter().copied(), &[&write.values]);
                let widened = tags.is_empty().then_some(Target::Family(family));
                for target in tags.into_iter().map(Target::Tag).chain(widened) {
                    add(target, index, rule.changes > 0);
                }
            }
        }
    }
    let own_terms = |rule: &Rule| rule.terms.iter().map(|&(_, read)| (read, read)).collect::<Vec<_>>();
    let mut templates: Vec<_> = folds.iter().flat_map(|(_, rules)| rules).map(own_terms).collect();
    templates.sort();
    templates.dedup();
    let forecast = |read: &Read| {
        let mut targets = vec![Target::Path(read.path)];
        for terms in &templates {
            let (family, tags) = tags(terms.iter().copied(), &[&read.request, &read.response]);
            targets.extend((!tags.is_empty()).then_some(Target::Family(family)));
            targets.extend(tags.into_iter().map(Target::Tag));
        }
        around(read, writes, &targets.iter().filter_map(|target| purgers.get(target)).collect::<Vec<_>>())
    };
    reads.all.iter().map(forecast).collect()
}

fn around(read: &Read, writes: &Writes, purgers: &[&Purgers]) -> Forecast {
    let now = writes.during(read.span).start;
    let split = |list: &[usize]| list.partition_point(|&write| write < now);
    let next_of = |list: &[usize]| list.get(split(list)).copied();
    let previous = purgers.iter().filter_map(|purgers| purgers.all[..split(&purgers.all)].last()).max();
    let next =
        purgers.iter().filter_map(|purgers| next_of(&purgers.all)).min().map(|index| &writes.all[index]);
    let needed = purgers.iter().filter_map(|purgers| next_of(&purgers.needed)).min();

    let gap = writes.gaps.iter().map(|gap| gap.start).filter(|&start| start > read.span.began).min();
    let unknown = gap.map(|start| Purge { span: Span { began: start, ended: start }, writer: None });
    let next = next.map(|write| Purge { span: write.span, writer: Some(write.route) });
    Forecast {
        previous: previous.map(|&index| writes.all[index].span.ended),
        next: next.into_iter().chain(unknown).min_by_key(|purge| purge.span.ended),
        next_needed: needed.map(|index| writes.all[index].span.ended).into_iter().chain(gap).min(),
    }
}

/// A rule's family, and the tags that a request gives it. Each term is the request's source and the read's.
fn tags(terms: impl Iterator<Item = (u8, u8)>, values: &[&[(u8, Id)]]) -> (u64, Vec<u64>) {
    terms.fold((0, vec![0]), |(family, tags), (own, read)| {
        let ids = values.iter().flat_map(|values| {
            values[values.partition_point(|value| value.0 < own)..].iter().take_while(|value| value.0 == own)
        });
        let longer = ids.flat_map(|(_, id)| tags.iter().map(move |tag| hash((tag, read, id))));
        (hash((family, read)), longer.take(MOST_TAGS).collect())
    })
}
