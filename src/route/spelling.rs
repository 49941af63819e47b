//! Paths that origins read in more than one way.

use http::HeaderMap;

use super::Routes;
use crate::policy::path::canonical;

/// A route that a path would have if it were read another way, and the canonical path of that reading.
#[derive(Clone)]
pub(crate) struct Reading {
    pub(crate) index: usize,
    pub(crate) path: String,
}

impl Routes {
    /// The routes, besides its `own`, of the path that was `sent`.
    ///
    /// Some origins keep `%2F` inside its segment, drop `;parameters`, or take `\` for `/`.
    pub(crate) fn other_readings(&self, request: &HeaderMap, sent: &str, own: usize) -> Vec<Reading> {
        if !sent.bytes().any(|byte| matches!(byte, b'%' | b';' | b'\\')) {
            return Vec::new();
        }
        let habits: [fn(&str) -> String; 3] = [
            |path| path.replace("%2F", "%252F").replace("%2f", "%252F"),
            |path| path.replace('\\', "/").replace("%5C", "/").replace("%5c", "/"),
            |path| {
                path.split('/').filter_map(|segment| segment.split(';').next()).collect::<Vec<_>>().join("/")
            },
        ];
        let mut spellings = vec![sent.to_owned()];
        for habit in habits {
            let changed = spellings.iter().filter_map(|path| Some(habit(path)).filter(|new| new != path));
            spellings.extend(changed.collect::<Vec<_>>());
        }
        let mut readings: Vec<Reading> = Vec::new();
        for path in spellings[1..].iter().filter_map(|spelling| canonical(spelling)) {
            let index = self.index_of(request, &path);
            if index != own && readings.iter().all(|known| known.index != index) {
                readings.push(Reading { index, path: path.into() });
            }
        }
        readings
    }
}
