//! Sorts the recorded reads and writes into routes: those of the config, and patterns among the other paths.

use std::collections::{BTreeMap, HashMap};

use http::HeaderMap;

use super::patterns::{self, takes_paths_from};
use super::sample::Sample;
use crate::route::{Pattern, Route, Routes};
use crate::telemetry::evidence::ObservedWrite;

/// One route of the advice, and its traffic.
pub(super) struct Group<'a> {
    pub(super) host: Option<String>,
    pub(super) path: String,
    pub(super) pattern: Pattern,
    /// The route that has these paths now. For a pattern that was found, that is the route of unmatched paths.
    pub(super) route: &'a Route,
    /// Its place among the config's `[[route]]` tables, if it has one.
    pub(super) position: Option<usize>,
    /// In the order in which they began.
    pub(super) samples: Vec<Sample<'a>>,
    pub(super) writes: Vec<&'a ObservedWrite>,
}

impl<'a> Group<'a> {
    fn new(route: &'a Route, path: &str, position: Option<usize>) -> Option<Self> {
        let pattern = route.pattern.clone().or_else(|| Pattern::parse(path).ok())?;
        let (host, path) = (route.host.clone(), path.into());
        Some(Self { host, path, pattern, route, position, samples: Vec::new(), writes: Vec::new() })
    }

    pub(super) fn name(&self) -> String {
        [self.host.as_deref().unwrap_or_default(), &self.path].concat()
    }

    /// Whether it is a route of the config that is caching, and so is not being recorded.
    pub(super) fn is_unwatched(&self) -> bool {
        self.position.is_some() && self.route.rules.cache && !self.route.rules.shadow
    }

    /// An estimate, if the recording holds only a sample of the paths.
    pub(super) fn requests(&self) -> u64 {
        self.samples.iter().map(|sample| u64::from(sample.weight)).sum()
    }
}

/// Returns the config's routes in their order and then the patterns, and the writes that none of them has.
pub(super) fn group<'a>(
    routes: &'a Routes,
    mut samples: Vec<Sample<'a>>,
    writes: impl Iterator<Item = &'a ObservedWrite>,
) -> (Vec<Group<'a>>, Vec<&'a ObservedWrite>) {
    let (unmatched, configured) = (&routes.all()[0], &routes.all()[1..]);
    let positions: HashMap<_, _> =
        configured.iter().enumerate().map(|(at, route)| (&*route.name, at)).collect();
    // A request may have come before a reload, or to an instance with another config.
    let position = |route: &str, path: &str| {
        positions.get(route).copied().or_else(|| routes.index_of(&HeaderMap::new(), path).checked_sub(1))
    };
    samples.sort_by_key(|sample| sample.seen.at);
    let samples: Vec<_> =
        samples.into_iter().map(|sample| (position(&sample.seen.route.name, sample.path), sample)).collect();
    let writes: Vec<_> = writes.map(|write| (position(&write.route, &write.path), write)).collect();

    let mut seen = BTreeMap::new();
    for (_, write) in writes.iter().filter(|(position, _)| position.is_none()) {
        seen.insert(&*write.path, None);
    }
    for (_, Sample { path, seen: read, .. }) in samples.iter().filter(|(position, _)| position.is_none()) {
        let response = seen.entry(*path).or_default();
        *response = read.reply.status.is_success().then_some(&*read.reply).or(*response);
    }
    let found = patterns::find(&seen.into_iter().collect::<Vec<_>>());

    let path_of = |route: &'a Route| &route.name[route.host.as_ref().map_or(0, String::len)..];
    let own =
        configured.iter().enumerate().filter_map(|(at, route)| Group::new(route, path_of(route), Some(at)));
    let mut groups: Vec<_> = own.collect();
    let mut indices: BTreeMap<_, _> = found.values().map(|pattern| (&**pattern, None)).collect();
    for (pattern, index) in &mut indices {
        // The new route would lack the guards and the upstream of the one whose paths it took.
        if !configured.iter().any(|route| route.host.is_none() && takes_paths_from(pattern, &route.name))
            && let Some(group) = Group::new(unmatched, pattern, None)
        {
            *index = Some(groups.len());
            groups.push(group);
        }
    }
    let index = |position: Option<usize>, path: &str| position.or_else(|| indices[&**found.get(path)?]);
    for (position, sample) in samples {
        if let Some(index) = index(position, sample.path) {
            groups[index].samples.push(sample);
        }
    }
    let mut strays = Vec::new();
    for (position, write) in writes {
        index(position, &write.path).map_or(&mut strays, |index| &mut groups[index].writes).push(write);
    }
    (groups, strays)
}
