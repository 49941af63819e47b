//! What the engine knows about a request besides its head and body.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use http::Uri;
use http::request::Parts;

use super::cors::CorsRequest;
use crate::clock::Moment;
use crate::http::path::path_of;
use crate::policy::key::KeyContext;
use crate::policy::key::claims::Claims;
use crate::policy::outcome::Reason;
use crate::purge::marker::KeyHash;
use crate::route::{Interpretation, Route};

/// A gateway fills this in for the engine to read. What only the gateway needs is in its own `Visit`.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) began: Moment,
    /// The client's address: the peer's, or the one that a trusted proxy named.
    pub(crate) client: IpAddr,
    /// The ways that an origin may read the path, other than its decoded form. Usually there are none.
    pub(crate) other_interpretations: Vec<Interpretation>,
    pub(crate) key: KeyContext,
    /// A reason not to cache the request that its head alone does not show.
    pub(crate) bypass: Option<Reason>,
    /// The claims of a write's JWT that is signed but not live. An origin with more leeway may accept
    /// it, and then they say what to purge.
    pub(crate) signed_claims: Option<Arc<Claims>>,
    /// The request has more than one token, so the origin may not go by the one that `key` has the claims of.
    pub(crate) has_ambiguous_token: bool,
    /// The tag that purges the lookup of the request's token, on a route with `invalidates.session`.
    pub(crate) session_tag: Option<KeyHash>,
    /// The request was drawn for `verify`: if it is a fresh hit, the origin is asked too.
    pub(crate) verifies_hit: bool,
    /// The URL that the origin is given, if that is not the one which the client sent and the key has.
    pub(crate) origin_uri: Option<Box<Uri>>,
    /// Set if a browser sent the request for a page on another site.
    pub(crate) cors: Option<Box<CorsRequest>>,
}

impl Context {
    /// The context of a request that begins now, and of which nothing is known yet.
    pub(crate) fn new() -> Self {
        Self {
            began: Moment::now(),
            client: Ipv4Addr::UNSPECIFIED.into(),
            other_interpretations: Vec::new(),
            key: KeyContext::default(),
            bypass: None,
            signed_claims: None,
            has_ambiguous_token: false,
            session_tag: None,
            verifies_hit: false,
            origin_uri: None,
            cors: None,
        }
    }

    /// The route of each interpretation of the path, starting with `own`, that of the decoded form.
    pub(crate) fn routes<'a>(&'a self, own: &'a Route) -> impl Iterator<Item = &'a Route> {
        std::iter::once(own).chain(self.other_interpretations.iter().map(|other| &*other.route))
    }

    /// The same routes, each with the canonical path that it would see.
    pub(crate) fn interpretations<'a>(
        &'a self,
        own: &'a Route,
        head: &'a Parts,
    ) -> impl Iterator<Item = (&'a Route, Cow<'a, str>)> {
        let others = self.other_interpretations.iter().map(|other| (&*other.route, Cow::from(&other.path)));
        std::iter::once((own, path_of(head))).chain(others)
    }
}
