//! Finds the route for a host and path.
//!
//! Left to right, a literal segment beats a parameter, which beats `{*rest}`. The matchit crate is
//! not used because it cannot hold `/shop/{id}` beside `/shop/{*rest}`, the usual case here.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use http::{HeaderMap, header};
use smallvec::SmallVec;

use super::pattern::{Affixes, Segment};
use super::settings::Route;
use crate::http::path::hostname;

/// Routes are known by their index. The route of unmatched paths is the first.
#[derive(Debug)]
pub(crate) struct Routes {
    all: Vec<Arc<Route>>,
    exact: Tree,
    /// The same patterns in lower case, for origins that ignore the case of a path.
    caseless: Tree,
    /// Some pattern has a capital letter.
    has_capitals: bool,
    /// Some pattern other than `/` ends in a slash.
    pub(super) has_trailing_slash: bool,
    /// Some pattern ends in neither a slash nor `{*rest}`.
    pub(super) has_bare_ending: bool,
    /// The text before the first parameter of each `authorize.path`.
    check_starts: BTreeSet<String>,
}

#[derive(Debug, Default)]
struct Tree {
    any_host: Node,
    by_host: HashMap<String, Node>,
}

/// The routes whose patterns begin with the same segments.
#[derive(Debug, Default)]
struct Node {
    literals: HashMap<String, Node>,
    /// Parameters with text around them, such as `{id}.json`.
    affixed: Option<Box<Affixed>>,
    /// A parameter that is a whole segment.
    param: Option<Box<Node>>,
    /// The route that ends at this node.
    here: Option<usize>,
    /// The route that ends in `{*rest}` after this node.
    below: Option<usize>,
}

/// Children that are found by cutting a segment at each pair of lengths in use, so that neither
/// loading nor matching goes through them all.
#[derive(Debug, Default)]
struct Affixed {
    /// In the order in which they were first written.
    nodes: Vec<(Affixes, Node)>,
    /// Indices into `nodes`, by prefix and then by suffix.
    indices: HashMap<String, HashMap<String, Vec<usize>>>,
    /// The lengths of each prefix and its suffix.
    lengths: BTreeSet<(usize, usize)>,
}

impl Routes {
    pub(crate) fn new(default: Route) -> Self {
        let (exact, caseless) = Default::default();
        let check_starts = default.authorize.iter().map(|check| check.fixed_start()).collect();
        Self {
            check_starts,
            all: vec![Arc::new(default)],
            exact,
            caseless,
            has_capitals: false,
            has_trailing_slash: false,
            has_bare_ending: false,
        }
    }

    /// Fails with the route that already matches the very same paths.
    pub(crate) fn insert(&mut self, route: Route) -> Result<(), &Route> {
        let (segments, index) =
            (route.pattern.as_ref().map_or(&[][..], |pattern| &pattern.0), self.all.len());
        let slot = self.exact.slot(route.host.as_ref(), segments);
        if let Some(taken) = *slot {
            return Err(&self.all[taken]);
        }
        *slot = Some(index);
        let lowered: Vec<_> = segments.iter().map(Segment::to_lowercase).collect();
        // Of two patterns that differ only in case, the one with a guard must not be the one that is lost.
        let slot = self.caseless.slot(route.host.as_ref(), &lowered);
        if slot.is_none() || route.has_guard() {
            *slot = Some(index);
        }
        self.has_capitals |= lowered != segments;
        match segments {
            [_, .., Segment::Literal(last)] if last.is_empty() => self.has_trailing_slash = true,
            [.., Segment::Rest(_)] => {}
            _ => self.has_bare_ending = true,
        }
        self.check_starts.extend(route.authorize.iter().map(|check| check.fixed_start()));
        self.all.push(Arc::new(route));
        Ok(())
    }

    /// `path` is canonical. A route for the request's host beats any route without one.
    pub(crate) fn index_of(&self, request: &HeaderMap, path: &str) -> usize {
        self.exact.index_of(request, path)
    }

    /// Whether the route of `path` may be another if case is ignored.
    pub(super) fn case_may_matter(&self, path: &str) -> bool {
        self.has_capitals || path.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii())
    }

    pub(super) fn index_ignoring_case(&self, request: &HeaderMap, path: &str) -> usize {
        self.caseless.index_of(request, &path.to_lowercase())
    }

    /// The routes that `path` has under each host.
    pub(crate) fn under_any_host(&self, path: &str) -> impl Iterator<Item = &Arc<Route>> {
        let roots = self.exact.by_host.values().chain([&self.exact.any_host]);
        roots.map(move |root| &self.all[root.find(path.strip_prefix('/')).unwrap_or(0)])
    }

    /// Whether a purge of `path` could remove anything: an entry, or the result of a permission check.
    pub(crate) fn may_store_under(&self, path: &str) -> bool {
        // A check's path may lack the route's `strip_prefix`, so it need not be the start of the client's.
        self.under_any_host(path).any(|route| route.rules.cache)
            || self.check_starts.iter().any(|start| path.contains(start))
    }

    pub(crate) fn all(&self) -> &[Arc<Route>] {
        &self.all
    }
}

impl Tree {
    fn slot(&mut self, host: Option<&String>, segments: &[Segment]) -> &mut Option<usize> {
        match host {
            Some(host) => self.by_host.entry(host.clone()).or_default().slot(segments),
            None => self.any_host.slot(segments),
        }
    }

    fn index_of(&self, request: &HeaderMap, path: &str) -> usize {
        let segments = path.strip_prefix('/');
        let hosts = Some(&self.by_host).filter(|hosts| !hosts.is_empty());
        let for_host =
            hosts.and_then(|hosts| hosts.get(&hostname(request.get(header::HOST)?.to_str().ok()?)));
        for_host.and_then(|node| node.find(segments)).or_else(|| self.any_host.find(segments)).unwrap_or(0)
    }
}

impl Node {
    fn slot(&mut self, segments: &[Segment]) -> &mut Option<usize> {
        match segments {
            [] => &mut self.here,
            [Segment::Rest(_), ..] => &mut self.below,
            [Segment::Literal(text), rest @ ..] => self.literals.entry(text.clone()).or_default().slot(rest),
            [Segment::Param { around, .. }, rest @ ..] if *around == Affixes::default() => {
                self.param.get_or_insert_default().slot(rest)
            }
            [Segment::Param { around, .. }, rest @ ..] => {
                self.affixed.get_or_insert_default().node(around).slot(rest)
            }
        }
    }

    /// `segments` is what is left of the path, or `None` at its end.
    fn find(&self, segments: Option<&str>) -> Option<usize> {
        let Some(segments) = segments else { return self.here.or(self.below) };
        if self.literals.is_empty() && self.affixed.is_none() && self.param.is_none() {
            return self.below;
        }
        let (first, rest) =
            segments.split_once('/').map_or((segments, None), |(first, rest)| (first, Some(rest)));
        (self.literals.get(first).and_then(|node| node.find(rest)))
            .or_else(|| self.affixed.as_ref()?.matching(first).find_map(|node| node.find(rest)))
            .or_else(|| self.param.as_ref().filter(|_| !first.is_empty())?.find(rest))
            .or(self.below)
    }
}

impl Affixed {
    fn node(&mut self, around: &Affixes) -> &mut Node {
        let Affixes { prefix, suffix, .. } = around;
        self.lengths.insert((prefix.len(), suffix.len()));
        let indices = self.indices.entry(prefix.clone()).or_default().entry(suffix.clone()).or_default();
        let known = indices.iter().copied().find(|&index| self.nodes[index].0 == *around);
        let index = known.unwrap_or_else(|| {
            indices.push(self.nodes.len());
            self.nodes.push((around.clone(), Node::default()));
            self.nodes.len() - 1
        });
        &mut self.nodes[index].1
    }

    /// The children that `segment` fits: those with the most text first, then as they were written.
    fn matching(&self, segment: &str) -> impl Iterator<Item = &Node> {
        let with_ends = |&(before, after): &(usize, usize)| {
            let value_end = segment.len().checked_sub(after).filter(|&end| end > before)?;
            self.indices.get(segment.get(..before)?)?.get(segment.get(value_end..)?)
        };
        let fit = |&index: &usize| {
            let values = self.nodes[index].0.values(segment)?;
            Some((values.iter().map(|value| value.len()).sum::<usize>(), index))
        };
        let mut found: SmallVec<[_; 4]> =
            self.lengths.iter().filter_map(with_ends).flatten().filter_map(fit).collect();
        found.sort_unstable();
        found.into_iter().map(|(_, index)| &self.nodes[index].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::Rules;
    use crate::route::Pattern;

    #[test]
    fn the_most_specific_path_wins_in_either_order() {
        let mut patterns = [
            "/shop/{*rest}",
            "/shop/{id}",
            "/shop/{id}.json",
            "/shop/{id}.{format}",
            "/shop/stock",
            "/{any}/stock/all",
        ];
        for _ in 0..2 {
            let plain = |name| Route::plain(name, Rules::default(), [""]);
            let mut routes = Routes::new(plain("none"));
            for text in patterns {
                routes.insert(Route { pattern: Pattern::parse(text).ok(), ..plain(text) }).unwrap();
            }
            for (path, name) in [
                ("/shop", "/shop/{*rest}"),
                ("/shop/", "/shop/{*rest}"),
                ("/shop/1", "/shop/{id}"),
                ("/shop/1.json", "/shop/{id}.json"),
                ("/shop/1.diff", "/shop/{id}.{format}"),
                ("/shop/stock", "/shop/stock"),
                ("/shop/stock/all", "/shop/{*rest}"),
                ("/shops", "none"),
            ] {
                assert_eq!(routes.all[routes.index_of(&HeaderMap::new(), path)].name, name, "{path}");
            }
            patterns.reverse();
        }
    }

    #[test]
    fn among_parameters_the_most_text_wins_and_then_the_first_written() {
        let plain = |name: &str| Route::plain(name, Rules::default(), [""]);
        let mut routes = Routes::new(plain("none"));
        let extensions = (0..10_000).map(|n| format!("/{{id}}.e{n}"));
        for text in ["/{id}.gz", "/v1-{id}", "/{id}.tar.gz", "/{id}.min.gz/map"]
            .map(String::from)
            .into_iter()
            .chain(extensions)
        {
            routes.insert(Route { pattern: Pattern::parse(&text).ok(), ..plain(&text) }).unwrap();
        }
        for (path, name) in [
            ("/a.e9999", "/{id}.e9999"),
            ("/v1-a.tar.gz", "/{id}.tar.gz"),
            ("/v1-a.gz", "/{id}.gz"),
            ("/v1-a.e1", "/v1-{id}"),
            ("/a.min.gz", "/{id}.gz"),
            ("/.gz", "none"),
            ("/éééé", "none"),
        ] {
            assert_eq!(routes.all[routes.index_of(&HeaderMap::new(), path)].name, name, "{path}");
        }
    }
}
