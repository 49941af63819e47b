//! Paths that origins read in more than one way, and the route that no such reading escapes.

use http::HeaderMap;

use super::{Route, Routes, SessionUse};
use crate::policy::path::canonical;

impl Routes {
    /// The route for the path that was `sent`, which has the canonical form `path`.
    ///
    /// Some origins keep `%2F` inside its segment, drop `;parameters`, or take `\` for `/`. The route
    /// of such a reading wins if it has more guards. `None` if no one route has them all.
    pub(crate) fn guarded_index_of(&self, request: &HeaderMap, sent: &str, path: &str) -> Option<usize> {
        let plain = self.index_of(request, path);
        if !sent.bytes().any(|byte| matches!(byte, b'%' | b';' | b'\\')) {
            return Some(plain);
        }
        let whole_segments = sent.replace("%2F", "%252F").replace("%2f", "%252F");
        let bare: Vec<_> = sent.split('/').filter_map(|segment| segment.split(';').next()).collect();
        let readings =
            [whole_segments, bare.join("/"), sent.replace('\\', "/").replace("%5C", "/").replace("%5c", "/")];
        let others = readings.iter().filter_map(|reading| Some(self.index_of(request, &canonical(reading)?)));
        let candidates: Vec<_> = [plain].into_iter().chain(others.filter(|&index| index != 0)).collect();
        let guards = |index: usize| self.all()[index].guards();
        let covers = |ours: usize, theirs: usize| {
            guards(ours).into_iter().zip(guards(theirs)).all(|(ours, theirs)| ours || !theirs)
        };
        candidates.iter().copied().find(|&ours| candidates.iter().all(|&theirs| covers(ours, theirs)))
    }
}

impl Route {
    fn guards(&self) -> [bool; 5] {
        [
            self.session == SessionUse::Required,
            self.bloom.is_some(),
            self.rate_limit.is_some(),
            self.allow_methods.is_some(),
            !self.rules.cache,
        ]
    }
}
