//! `response_headers`: the headers that a route sets or removes as a response leaves.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::policy::directives::Directives;
use crate::policy::draft::vary_by_encoding;
use crate::policy::fields::{expose_to_scripts, lists};
use crate::policy::outcome::Outcome;

#[derive(Debug)]
pub(crate) struct ResponseHeaders {
    /// An empty value removes the header.
    pub(crate) all: Vec<(HeaderName, HeaderValue)>,
    /// The first of them that may let a shared cache further on store what the origin did not allow it to.
    pub(crate) shared_by: Option<HeaderName>,
}

/// Whether the header tells other caches what they may store.
pub(crate) fn steers_caches(name: &HeaderName) -> bool {
    matches!(name.as_str(), "cache-control" | "cdn-cache-control" | "surrogate-control" | "expires")
}

impl ResponseHeaders {
    pub(crate) fn new(all: Vec<(HeaderName, HeaderValue)>) -> Self {
        let forbids_sharing = |value: &HeaderValue| {
            let said = Directives::of(&HeaderMap::from_iter([(header::CACHE_CONTROL, value.clone())]));
            said.no_store || (said.private && !said.public && said.s_maxage.is_none())
        };
        let is_private =
            all.iter().any(|(name, value)| name == header::CACHE_CONTROL && forbids_sharing(value));
        let shares = |(name, value): &&(HeaderName, HeaderValue)| match *name {
            header::CACHE_CONTROL => !is_private,
            header::EXPIRES => !value.is_empty() && !is_private,
            // The fields that are aimed at CDNs overrule `Cache-Control`.
            _ => steers_caches(name) && !value.is_empty() && !forbids_sharing(value),
        };
        Self { shared_by: all.iter().find(shares).map(|(name, _)| name.clone()), all }
    }

    pub(crate) fn apply(&self, response: &mut HeaderMap, outcome: Outcome) {
        // What this cache did not store, the next must not be told to. That includes the cookie
        // which `set_cookie = "strip"` leaves in the response of the one client that fetched.
        let would_share_cookie = self.shared_by.is_some()
            && response.contains_key(header::SET_COOKIE)
            && !self.names(&header::SET_COOKIE);
        let is_stored = !matches!(outcome, Outcome::Uncached(_)) && !would_share_cookie;
        for (name, value) in self.all.iter().filter(|(name, _)| is_stored || !steers_caches(name)) {
            let varies_by_coding = name == header::VARY && lists(response, header::VARY, "accept-encoding");
            if value.is_empty() {
                response.remove(name);
            } else {
                response.insert(name, value.clone());
            }
            if varies_by_coding {
                vary_by_encoding(response);
            }
        }
        if self.names(&header::ACCESS_CONTROL_ALLOW_ORIGIN)
            && !self.names(&header::ACCESS_CONTROL_EXPOSE_HEADERS)
        {
            expose_to_scripts(response);
        }
    }

    fn names(&self, wanted: &HeaderName) -> bool {
        self.all.iter().any(|(name, _)| name == wanted)
    }
}
