//! `response_headers`: the headers that a route sets or removes as a response leaves.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::http::directives::Directives;
use crate::http::fields::{expose_to_scripts, extend_list, list, members};
use crate::policy::key::credential_names::suggests_credential;
use crate::policy::key::headers::KeyedHeaders;
use crate::policy::outcome::Outcome;

#[derive(Debug)]
pub(crate) struct ResponseHeaders {
    /// An empty value removes the header.
    pub(crate) all: Vec<(HeaderName, HeaderValue)>,
    /// The first of them that may let a shared cache further on store what the origin did not allow it to.
    pub(crate) shared_by: Option<HeaderName>,
    /// Their `Cache-Control` forbids a shared cache to store the response.
    pub(crate) is_private: bool,
}

/// Whether the header tells other caches what they may store.
pub(crate) fn steers_caches(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.ends_with("cache-control")
        || matches!(name, "surrogate-control" | "edge-control" | "expires" | "x-accel-expires")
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
        Self { shared_by: all.iter().find(shares).map(|(name, _)| name.clone()), is_private, all }
    }

    /// `keyed` are the headers that are in the request's key although the route does not list them.
    pub(crate) fn apply(&self, response: &mut HeaderMap, outcome: Outcome, keyed: &KeyedHeaders) {
        // What this cache did not store, the next must not be told to.
        let is_stored = !matches!(outcome, Outcome::Uncached(_));
        let may_steer = is_stored && (self.shared_by.is_none() || !self.is_personal(response, keyed));
        if may_steer && self.shared_by.is_some() {
            // The next cache has to keep apart the requests that this one does.
            for name in keyed.names().filter(|name| keyed.may_name_the_user(name)) {
                add_to_vary(response, &name.clone().into());
            }
        }
        for (name, value) in self.all.iter().filter(|(name, _)| may_steer || !steers_caches(name)) {
            match *name {
                _ if value.is_empty() => drop(response.remove(name)),
                header::VARY => add_to_vary(response, value),
                header::SET_COOKIE => drop(response.append(name, value.clone())),
                _ => drop(response.insert(name, value.clone())),
            }
        }
        if self.value(&header::ACCESS_CONTROL_ALLOW_ORIGIN).is_some()
            && self.value(&header::ACCESS_CONTROL_EXPOSE_HEADERS).is_none()
        {
            expose_to_scripts(response);
        }
    }

    /// Whether the response is for one user: it is keyed on what looks like a credential, or has the cookie
    /// which `set_cookie = "strip"` leaves for the client that fetched. Many CDNs would ignore a `Vary`.
    fn is_personal(&self, response: &HeaderMap, keyed: &KeyedHeaders) -> bool {
        let sets_cookie = response.contains_key(header::SET_COOKIE)
            && !self.value(&header::SET_COOKIE).is_some_and(HeaderValue::is_empty);
        sets_cookie || keyed.names().any(|name| suggests_credential(name.as_str()) && !self.varies_by(name))
    }

    /// Whether the `vary` that is set here lists this request header.
    pub(crate) fn varies_by(&self, name: &HeaderName) -> bool {
        self.value(&header::VARY).is_some_and(|value| {
            members(value.as_bytes()).any(|member| member.eq_ignore_ascii_case(name.as_ref()))
        })
    }

    fn value(&self, wanted: &HeaderName) -> Option<&HeaderValue> {
        self.all.iter().find_map(|(name, value)| (name == wanted).then_some(value))
    }
}

/// The origin's `Vary` is kept, because it is all that tells the next cache one user's response from another's.
fn add_to_vary(response: &mut HeaderMap, names: &HeaderValue) {
    for name in members(names.as_bytes()) {
        if !list(response, header::VARY).any(|listed| listed.eq_ignore_ascii_case(name))
            && let Ok(name) = HeaderValue::from_bytes(name)
        {
            extend_list(response, header::VARY, name);
        }
    }
}
