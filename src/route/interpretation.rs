//! Paths that origins read in more than one way.
//!
//! A request's route is that of its decoded path. Guards and purges go by its other interpretations as well.

use std::borrow::Cow;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method};

use super::pattern::KEPT_SLASH;
use super::settings::{Route, SessionUse};
use super::table::Routes;
use crate::http::path::canonical;
use crate::policy::rules::Mode;

/// Each normaliser that changes a path can double its spellings. No ordinary path has more than this.
const MOST_SPELLINGS: usize = 16;

/// Ways in which some origins normalise a path, in the order that they would apply them.
const NORMALISERS: [fn(&str) -> String; 6] = [
    |path| unescape(path, "%2F", KEPT_SLASH),
    |path| path.replace('\\', "/"),
    |path| unescape(path, "%5C", "/"),
    drop_host,
    drop_parameters,
    // A gateway that decodes, in front of a servlet container.
    |path| drop_parameters(&unescape(&unescape(path, "%2F", "/"), "%3B", ";")),
];

fn unescape(path: &str, escape: &str, with: &str) -> String {
    path.replace(escape, with).replace(&escape.to_ascii_lowercase(), with)
}

/// Resolved against a base URL, `//a/b` is the path `/b` on the host `a`.
fn drop_host(path: &str) -> String {
    let after_host =
        |rest: &str| format!("/{}", rest.trim_start_matches('/').split_once('/').unwrap_or_default().1);
    path.strip_prefix("//").map_or_else(|| path.into(), after_host)
}

/// As servlet containers do with `;jsessionid=1`.
fn drop_parameters(path: &str) -> String {
    path.split('/').filter_map(|segment| segment.split(';').next()).collect::<Vec<_>>().join("/")
}

/// One way to read a path, and the route that it then has.
#[derive(Clone)]
pub(crate) struct Interpretation {
    pub(crate) index: usize,
    pub(crate) route: Arc<Route>,
    /// Canonical.
    pub(crate) path: String,
}

impl Interpretation {
    /// Whether the request's `own` route may cache it, given that the origin perhaps reads it this way.
    pub(crate) fn lets_cache(&self, own: &Route, method: &Method) -> bool {
        let (ours, theirs) = (&own.rules, &self.route.rules);
        let agrees = if self.route.pattern.is_some() {
            own.fingerprint == self.route.fingerprint
                && ours.keeps_no_longer_than(theirs)
                && ours.refresh <= theirs.refresh
                && ours.shortest_refresh() <= theirs.shortest_refresh()
                && ours.max_stale <= theirs.max_stale
                && ours.settle >= theirs.settle
                && (ours.mode == Mode::Wait || theirs.mode != Mode::Wait)
        } else {
            // An interpretation that matches no route is seldom the origin's. So only the sharing settings
            // of `[defaults]` have to agree, and not their tags or times.
            own.sharing == self.route.sharing
        };
        agrees && theirs.cache && !theirs.shadow && theirs.caches(method)
    }
}

impl Route {
    /// Whether the route refuses some requests for who sends them, how often or by which method.
    pub(super) fn has_guard(&self) -> bool {
        self.session == SessionUse::Required || self.rate_limit.is_some() || self.allow_methods.is_some()
    }

    /// Whether this route counts for a path that matches it only if case or a trailing slash is ignored,
    /// and that matches `own` as it is. If `own` has a pattern, this one must be more specific,
    /// and have something to protect.
    fn overrules(&self, own: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.pattern, &own.pattern) else { return true };
        (self.has_guard() || !self.rules.cache || self.sharing != own.sharing)
            && ours.is_more_specific_than(theirs)
    }
}

impl Routes {
    /// The interpretations of the path that was `sent`, the decoded form first. `None` if there are too many.
    pub(crate) fn interpretations(&self, request: &HeaderMap, sent: &str) -> Option<Vec<Interpretation>> {
        let mut spellings = vec![sent.to_owned()];
        for normaliser in NORMALISERS {
            for changed in spellings.iter().map(|path| normaliser(path)).collect::<Vec<_>>() {
                if !spellings.contains(&changed) {
                    spellings.push(changed);
                }
            }
            if spellings.len() > MOST_SPELLINGS {
                return None;
            }
        }
        let mut interpretations: Vec<Interpretation> = Vec::new();
        for path in spellings.iter().filter_map(|spelling| canonical(spelling)) {
            if interpretations.iter().all(|known| known.path != path) {
                let index = self.index_of(request, &path);
                interpretations.push(Interpretation {
                    index,
                    route: self.all()[index].clone(),
                    path: path.into(),
                });
            }
        }
        let lenient: Vec<_> = interpretations
            .iter()
            .flat_map(|strict| self.lenient(request, &strict.path, strict.index))
            .collect();
        for other in lenient {
            if interpretations.iter().all(|known| known.path != other.path) {
                interpretations.push(other);
            }
        }
        Some(interpretations)
    }

    /// How an origin that ignores letter case and a trailing slash would read a canonical `path`, where
    /// that gives another route than its `own`. Express and ASP.NET do so by default.
    fn lenient(&self, request: &HeaderMap, path: &str, own: usize) -> Vec<Interpretation> {
        let own_route = &self.all()[own];
        if self.all().len() == 1 {
            return Vec::new();
        }
        let other_ending = match path.strip_suffix('/') {
            Some(bare) => (self.has_bare_ending && !bare.is_empty()).then(|| Cow::from(bare)),
            None => self.has_trailing_slash.then(|| format!("{path}/").into()),
        };
        let spellings = self.case_may_matter(path).then_some(path).into_iter().chain(other_ending.as_deref());
        let interpret = |spelling: &str| {
            let index = Some(self.index_ignoring_case(request, spelling)).filter(|&index| index != own)?;
            let route = &self.all()[index];
            let path = route.pattern.as_ref().filter(|_| route.overrules(own_route))?.respell(spelling);
            Some(Interpretation { index, route: route.clone(), path })
        };
        spellings.filter_map(interpret).collect()
    }

    /// The interpretations of a request's path other than its `decoded` form, whose route is `own`.
    /// `None` if there are too many.
    pub(crate) fn other_interpretations(
        &self,
        request: &Parts,
        decoded: &str,
        own: usize,
    ) -> Option<Vec<Interpretation>> {
        let sent = request.uri.path();
        if !may_be_misread(sent) {
            return Some(self.lenient(&request.headers, decoded, own));
        }
        Some(self.interpretations(&request.headers, sent)?.into_iter().skip(1).collect())
    }
}

/// Whether any normaliser would change the path. This is much quicker than trying them.
fn may_be_misread(path: &str) -> bool {
    let is_odd_escape = |rest: &str| {
        rest.get(..2).is_some_and(|code| ["2F", "3B", "5C"].iter().any(|odd| code.eq_ignore_ascii_case(odd)))
    };
    path.starts_with("//")
        || path.bytes().enumerate().any(|(at, byte)| match byte {
            b'%' => is_odd_escape(&path[at + 1..]),
            _ => matches!(byte, b';' | b'\\'),
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn no_normaliser_changes_a_path_that_is_passed_over(path in r"/(/|a|é|;|\\|%|%2f|%2F|%3b|%5C|%20){0,3}") {
            prop_assert_eq!(may_be_misread(&path), NORMALISERS.iter().any(|normaliser| normaliser(&path) != path));
        }
    }
}
