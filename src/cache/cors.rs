//! The CORS headers that origins have given each site, for the errors that the proxy makes itself.
//! Without them a browser hides even the status from the page's script.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use quick_cache::sync::Cache;

use crate::http::fields::{cors_origin, expose_to_scripts, extend_list, is_preflight};
use crate::route::Route;

const MOST_SITES: usize = 4096;
/// Headers that add up to more than this are not remembered.
const LARGEST: usize = 4096;

static NAMES: [HeaderName; 5] = [
    header::ACCESS_CONTROL_ALLOW_ORIGIN,
    header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
    header::ACCESS_CONTROL_ALLOW_METHODS,
    header::ACCESS_CONTROL_ALLOW_HEADERS,
    header::ACCESS_CONTROL_EXPOSE_HEADERS,
];

/// A request that a browser made for a page on some site.
#[derive(Clone)]
pub(crate) struct CorsRequest {
    /// The value of its `Origin` header.
    site: HeaderValue,
    is_preflight: bool,
}

impl CorsRequest {
    pub(crate) fn of(head: &Parts) -> Option<Box<Self>> {
        Some(Box::new(Self { site: cors_origin(&head.headers)?.clone(), is_preflight: is_preflight(head) }))
    }
}

pub(crate) struct CorsMemory {
    given: Cache<u64, Arc<[(HeaderName, HeaderValue)]>>,
    hasher: RandomState,
}

impl CorsMemory {
    pub(super) fn new() -> Self {
        Self { given: Cache::new(MOST_SITES), hasher: RandomState::default() }
    }

    fn key(&self, route: &Route, site: &HeaderValue, is_preflight: bool) -> u64 {
        self.hasher.hash_one((&route.upstream, &route.host, site, is_preflight))
    }

    /// Takes note of a response that came from the origin, directly or through an entry.
    pub(crate) fn remember(&self, route: &Route, request: &CorsRequest, response: &HeaderMap) {
        if !response.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
            return;
        }
        let lines = || {
            NAMES.iter().flat_map(|name| response.get_all(name).into_iter().map(move |value| (name, value)))
        };
        let key = self.key(route, &request.site, request.is_preflight);
        let known = self.given.get(&key).unwrap_or_default();
        let is_known = known.len() == lines().count()
            && known.iter().zip(lines()).all(|(known, line)| known.0 == line.0 && known.1 == line.1);
        if !is_known && lines().map(|(_, value)| value.len()).sum::<usize>() <= LARGEST {
            // Values are copied, because a parsed one keeps hyper's whole read buffer alive.
            let copy = |(name, value): (&HeaderName, &HeaderValue)| {
                Some((name.clone(), value.as_bytes().try_into().ok()?))
            };
            self.given.insert(key, lines().filter_map(copy).collect());
        }
    }

    /// Gives an error the headers that the origin last gave this site. A request that has only ever
    /// been refused gets those of its preflight, and the other way round.
    pub(crate) fn add_to_error(&self, route: &Route, request: &CorsRequest, response: &mut HeaderMap) {
        // A browser refuses a response that allows a site twice.
        if response.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
            return;
        }
        let given = |is_preflight| self.given.get(&self.key(route, &request.site, is_preflight));
        let Some(lines) = given(request.is_preflight).or_else(|| given(!request.is_preflight)) else {
            return;
        };
        for (name, value) in lines.iter() {
            response.append(name, value.clone());
        }
        expose_to_scripts(response);
        extend_list(response, header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Retry-After"));
        response.insert(header::VARY, HeaderValue::from_static("Origin"));
    }
}
