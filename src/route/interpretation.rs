//! Paths that origins read in more than one way.
//!
//! A request's route is that of its decoded path. Guards and purges go by its other readings as well.

use std::borrow::Cow;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method};

use super::{Route, Routes};
use crate::policy::path::{canonical, path_of};
use crate::policy::rules::Mode;

/// Stands for a slash that is part of a segment. Unicode sets it aside for such use.
pub(super) const KEPT_SLASH: &str = "\u{ffff}";
/// Each normaliser that applies doubles the spellings, and no path in earnest has more than this.
const MOST_SPELLINGS: usize = 16;

/// What some origins do to a path, in the order that they do it.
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

/// On a request: the readings of its path, besides the decoded form.
#[derive(Clone)]
struct Others(Vec<Interpretation>);

impl Interpretation {
    pub(crate) fn others_of(request: &Parts) -> &[Self] {
        request.extensions.get().map_or(&[], |Others(others)| others)
    }

    /// The route of each reading of a request.
    pub(crate) fn routes_of<'a>(own: &'a Route, request: &'a Parts) -> impl Iterator<Item = &'a Route> {
        std::iter::once(own).chain(Self::others_of(request).iter().map(|other| &*other.route))
    }

    /// The route and canonical path of each reading of a request, first those of the decoded form.
    pub(crate) fn all_of<'a>(
        own: &'a Route,
        request: &'a Parts,
    ) -> impl Iterator<Item = (&'a Route, Cow<'a, str>)> {
        let others = Self::others_of(request).iter().map(|other| (&*other.route, Cow::from(&other.path)));
        std::iter::once((own, path_of(request))).chain(others)
    }

    /// Whether `own` may cache a request that the origin perhaps reads this way.
    pub(crate) fn leaves_caching_to(&self, own: &Route, method: &Method) -> bool {
        let (ours, theirs) = (&own.rules, &self.route.rules);
        let agrees = if self.route.pattern.is_some() {
            own.fingerprint == self.route.fingerprint
                && ours.ttl <= theirs.ttl
                && ours.refresh <= theirs.refresh
                && ours.negative_ttl <= theirs.negative_ttl
                && (ours.mode == Mode::Wait || theirs.mode != Mode::Wait)
        } else {
            // A reading that matches no route is seldom the origin's, so it has a say in sharing alone.
            own.sharing == self.route.sharing
        };
        agrees && theirs.cache && theirs.caches(method)
    }
}

impl Routes {
    /// The readings of the path that was `sent`, the decoded form first. `None` if there are too many.
    pub(crate) fn readings(&self, request: &HeaderMap, sent: &str) -> Option<Vec<Interpretation>> {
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
        let mut readings: Vec<Interpretation> = Vec::new();
        for path in spellings.iter().filter_map(|spelling| canonical(spelling)) {
            if readings.iter().all(|known| known.path != path) {
                let index = self.index_of(request, &path);
                readings.push(Interpretation { index, route: self.all()[index].clone(), path: path.into() });
            }
        }
        Some(readings)
    }

    /// Leaves a request's other readings on it, for [`Interpretation::others_of`]. `None` if there are too many.
    pub(crate) fn note_readings(&self, request: &mut Parts) -> Option<()> {
        let sent = request.uri.path();
        if may_be_misread(sent) {
            let others = self.readings(&request.headers, sent)?.into_iter().skip(1).collect();
            request.extensions.insert(Others(others));
        }
        Some(())
    }
}

/// Spares the usual path the work of trying each normaliser.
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
