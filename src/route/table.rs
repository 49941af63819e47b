//! Finds the route for a host and path.
//!
//! Left to right, a literal segment beats a parameter, which beats `{*rest}`. matchit cannot hold
//! `/shop/{id}` beside `/shop/{*rest}`, which is the usual case here.

use std::sync::Arc;

use foldhash::HashMap;
use http::{HeaderMap, header};

use super::pattern::{Affixes, Segment};
use super::settings::Route;
use crate::policy::path::hostname;

/// Routes are known by their index. The route of unmatched paths is the first.
#[derive(Debug)]
pub(crate) struct Routes {
    all: Vec<Arc<Route>>,
    any_host: Node,
    by_host: HashMap<String, Node>,
}

#[derive(Debug, Default)]
struct Node {
    literals: HashMap<String, Node>,
    /// The most particular first.
    params: Vec<(Affixes, Node)>,
    here: Option<usize>,
    below: Option<usize>,
}

impl Routes {
    pub(crate) fn new(default: Route) -> Self {
        Self { all: vec![Arc::new(default)], any_host: Node::default(), by_host: HashMap::default() }
    }

    /// Fails with the route that already matches the very same paths.
    pub(crate) fn insert(&mut self, route: Route) -> Result<(), &Route> {
        let root = match &route.host {
            Some(host) => self.by_host.entry(host.clone()).or_default(),
            None => &mut self.any_host,
        };
        let slot = root.slot(route.pattern.as_ref().map_or(&[], |pattern| &pattern.0));
        if let Some(taken) = *slot {
            return Err(&self.all[taken]);
        }
        *slot = Some(self.all.len());
        self.all.push(Arc::new(route));
        Ok(())
    }

    /// `path` is canonical. A route for the request's host beats any route without one.
    pub(crate) fn index_of(&self, request: &HeaderMap, path: &str) -> usize {
        let segments = path.strip_prefix('/');
        let hosts = Some(&self.by_host).filter(|hosts| !hosts.is_empty());
        let for_host =
            hosts.and_then(|hosts| hosts.get(&hostname(request.get(header::HOST)?.to_str().ok()?)));
        for_host.and_then(|node| node.find(segments)).or_else(|| self.any_host.find(segments)).unwrap_or(0)
    }

    /// The routes that `path` has under each host.
    pub(crate) fn under_any_host(&self, path: &str) -> impl Iterator<Item = &Arc<Route>> {
        let roots = self.by_host.values().chain([&self.any_host]);
        roots.map(move |root| &self.all[root.find(path.strip_prefix('/')).unwrap_or(0)])
    }

    pub(crate) fn all(&self) -> &[Arc<Route>] {
        &self.all
    }
}

impl Node {
    fn slot(&mut self, segments: &[Segment]) -> &mut Option<usize> {
        match segments {
            [] => &mut self.here,
            [Segment::Rest(_), ..] => &mut self.below,
            [Segment::Literal(text), rest @ ..] => self.literals.entry(text.clone()).or_default().slot(rest),
            [Segment::Param { around, .. }, rest @ ..] => {
                let index = self.params.iter().position(|(known, _)| known == around).unwrap_or_else(|| {
                    let index = self.params.partition_point(|(known, _)| known.len() >= around.len());
                    self.params.insert(index, (around.clone(), Self::default()));
                    index
                });
                self.params[index].1.slot(rest)
            }
        }
    }

    fn find(&self, segments: Option<&str>) -> Option<usize> {
        let Some(segments) = segments else { return self.here.or(self.below) };
        let (first, rest) =
            segments.split_once('/').map_or((segments, None), |(first, rest)| (first, Some(rest)));
        let mut params = self.params.iter().filter(|(around, _)| around.strip(first).is_some());
        (self.literals.get(first).and_then(|node| node.find(rest)))
            .or_else(|| params.find_map(|(_, node)| node.find(rest)))
            .or(self.below)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::Rules;
    use crate::route::Pattern;

    #[test]
    fn the_most_specific_path_wins_in_either_order() {
        let mut patterns =
            ["/shop/{*rest}", "/shop/{id}", "/shop/{id}.json", "/shop/stock", "/{any}/stock/all"];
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
                ("/shop/stock", "/shop/stock"),
                ("/shop/stock/all", "/shop/{*rest}"),
                ("/shops", "none"),
            ] {
                assert_eq!(routes.all[routes.index_of(&HeaderMap::new(), path)].name, name, "{path}");
            }
            patterns.reverse();
        }
    }
}
