//! The reads and writes that rules are learned from.

use std::ops::Range;

use foldhash::HashMap;

use super::source::{Place, Source, Sources, Values};
use crate::clock::Moment;
use crate::telemetry::evidence::Id;

/// A rule uses a source of a write only if this many in ten of its route's writes have that.
const USUAL: usize = 9;
/// Fewer than one read in this many are too few to learn from.
const RARE: usize = 50;

/// From a request's arrival to the head of its response. The origin acted at some time in between.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) began: Moment,
    pub(crate) ended: Moment,
}

pub(crate) struct Read {
    pub(crate) span: Span,
    pub(crate) path: u64,
    /// A hash of all that picks its entry, other than its user.
    pub(crate) resource: u64,
    pub(crate) user: u64,
    /// A hash of its response.
    pub(crate) version: u64,
    pub(crate) request: Values,
    pub(crate) response: Values,
}

/// The reads of one route, in the order in which they began.
pub(crate) struct Reads {
    pub(crate) sources: Sources,
    pub(crate) all: Vec<Read>,
}

pub(crate) struct Write {
    pub(crate) span: Span,
    /// An index into [`Writes::routes`].
    pub(crate) route: usize,
    pub(crate) path: u64,
    /// False if the origin failed, so that the write may have done nothing.
    pub(crate) has_succeeded: bool,
    pub(crate) values: Values,
}

/// One method of one route.
pub(crate) struct WriteRoute {
    pub(crate) sources: Sources,
    pub(crate) purges_own_path: bool,
}

pub(crate) struct Writes {
    pub(crate) routes: Vec<WriteRoute>,
    /// In the order in which they ended.
    pub(crate) all: Vec<Write>,
    /// The times of which some writes may be missing.
    pub(super) gaps: Vec<Range<Moment>>,
    /// For each route, the sources that its rules may use.
    pub(super) usable: Vec<Vec<Source>>,
    /// For each value, the writes that have it in a usable source, in their order, and that source.
    by_value: HashMap<Id, Vec<(usize, u8)>>,
    /// For each write, the earliest time at which it or a later one began.
    earliest: Vec<Moment>,
}

impl Read {
    pub(super) fn values(&self) -> impl Iterator<Item = (u8, Id)> {
        self.request.iter().chain(&*self.response).copied()
    }
}

impl Reads {
    /// The placeholders for the query and the body that reads have only rarely lacked.
    pub(crate) fn usual_in_requests(&self) -> Vec<String> {
        let sources = self.sources.distinct(self.all.iter().map(|read| [&*read.request, &[]]));
        let is_usual = |source: &&Source| {
            matches!(source.place, Place::Query | Place::Body)
                && (self.all.len() - source.uses) * RARE < self.all.len()
        };
        sources.iter().filter(is_usual).map(|source| self.sources.placeholder(source.index).into()).collect()
    }
}

impl Writes {
    pub(crate) fn new(routes: Vec<WriteRoute>, mut all: Vec<Write>, gaps: Vec<Range<Moment>>) -> Self {
        all.sort_by_key(|write| write.span.ended);
        let usable_sources = |(index, route): (usize, &WriteRoute)| {
            let own: Vec<_> =
                all.iter().filter(|write| write.route == index && write.has_succeeded).collect();
            let mut sources = route.sources.distinct(own.iter().map(|write| [&*write.values, &[]]));
            sources.retain(|source| source.uses * 10 >= own.len() * USUAL);
            sources
        };
        let usable: Vec<_> = routes.iter().enumerate().map(usable_sources).collect();
        let mut by_value = HashMap::<_, Vec<_>>::default();
        for (index, write) in all.iter().enumerate() {
            for &(source, id) in &*write.values {
                if usable[write.route].iter().any(|usable| usable.index == source) {
                    by_value.entry(id).or_default().push((index, source));
                }
            }
        }
        let mut earliest: Vec<_> = all.iter().map(|write| write.span.began).collect();
        for index in (1..earliest.len()).rev() {
            earliest[index - 1] = earliest[index - 1].min(earliest[index]);
        }
        Self { routes, all, gaps, usable, by_value, earliest }
    }

    /// The shortest run of writes that has all those which overlap `span`.
    pub(super) fn during(&self, span: Span) -> Range<usize> {
        let start = self.all.partition_point(|write| write.span.ended < span.began);
        start..self.earliest.partition_point(|&began| began <= span.ended).max(start)
    }

    /// The writes in a run that have a value, each with the source that has it.
    pub(super) fn having(&self, id: Id, run: &Range<usize>) -> &[(usize, u8)] {
        let all = self.by_value.get(&id).map_or(&[][..], Vec::as_slice);
        let position = |bound| all.partition_point(|&(write, _)| write < bound);
        &all[position(run.start)..position(run.end)]
    }
}
