//! Finds a request's route, and runs the guards that may turn it away.

use std::net::IpAddr;

use http::request::Parts;
use http::{Method, header};

use super::site::Lane;
use super::{LONGEST_URL, Site, forwarding};
use crate::guard::Sessions;
use crate::policy::outcome::{Failure, Reason};
use crate::policy::path::{canonical, path_of};
use crate::policy::rules::Ambiguous;
use crate::route::{Reading, SessionUse};

/// A request's lane, and the routes that its path has if the origin reads it another way.
/// It must pass their guards too.
#[derive(Default)]
pub(super) struct Way {
    pub(super) index: usize,
    others: Vec<Reading>,
}

impl Site {
    /// Checks what needs nothing but the request's head.
    pub(super) fn admit(&self, head: &mut Parts, secure: bool) -> (Way, Result<(), Reason>) {
        if head.uri.path_and_query().is_some_and(|target| target.as_str().len() > LONGEST_URL) {
            return (Way::default(), Err(Reason::UriTooLong));
        }
        let path = canonical(head.uri.path()).filter(|_| forwarding::names_one_host(head));
        let Some(index) = path.map(|path| self.routes.index_of(&head.headers, &path)) else {
            return (Way::default(), Err(Reason::BadRequest));
        };
        if self.lanes[index].preserve_host {
            forwarding::keep_host(&mut head.headers, secure);
        }
        let way = self.way(index, head);
        let allowed = self.check_method(&way, &head.method);
        (way, allowed)
    }

    /// Marks the request as one not to cache if the routes of its readings would not agree on that.
    pub(super) fn way(&self, index: usize, head: &mut Parts) -> Way {
        let others = self.routes.other_readings(&head.headers, head.uri.path(), index);
        let own = &self.lanes[index].source.route;
        let disagrees = |other: &Reading| {
            let route = &self.lanes[other.index].source.route;
            // A reading that matches no route is most likely not the origin's.
            let counts = other.index != 0 || route.rules.has_credentials(&head.headers);
            counts && (!route.rules.cache || route.fingerprint != own.fingerprint)
        };
        if others.iter().any(disagrees) {
            head.extensions.insert(Ambiguous);
        }
        Way { index, others }
    }

    fn lanes_of<'a>(&'a self, way: &'a Way) -> impl Iterator<Item = &'a Lane> {
        way.others.iter().map(|other| other.index).chain([way.index]).map(|index| &self.lanes[index])
    }

    pub(super) fn check_method(&self, way: &Way, method: &Method) -> Result<(), Reason> {
        let allowed = self.lanes_of(way).all(|lane| lane.source.route.allows(method));
        allowed.then_some(()).ok_or(Reason::MethodNotAllowed)
    }

    pub(super) fn sessions_for(&self, lane: &Lane, head: &Parts) -> Option<&Sessions> {
        let sessions = self.sessions.as_deref()?;
        let applies = match lane.source.route.session {
            SessionUse::Required => true,
            SessionUse::Optional => sessions.token(&head.headers).is_some(),
            SessionUse::Off => false,
        };
        (applies && !is_preflight(head)).then_some(sessions)
    }

    /// Whether [`Self::guard`] may have to wait for Redis.
    pub(super) fn must_ask_redis(&self, way: &Way, head: &Parts) -> bool {
        self.lanes_of(way)
            .any(|lane| lane.source.route.rate_limit.is_some() || self.sessions_for(lane, head).is_some())
    }

    pub(super) async fn guard(&self, way: &Way, head: &mut Parts, client: IpAddr) -> Result<(), Failure> {
        for route in self.lanes_of(way).map(|lane| &lane.source.route) {
            if let Some(limit) = &route.rate_limit {
                self.limiter.admit(&route.name, limit, &head.headers, client).await?;
            }
        }
        Ok(self.recognise(way, head).await?)
    }

    /// Who is asking, and whether what they ask for exists.
    pub(super) async fn recognise(&self, way: &Way, head: &mut Parts) -> Result<(), Reason> {
        if let Some(sessions) = self.lanes_of(way).find_map(|lane| self.sessions_for(lane, head))
            && let Err(reason) = sessions.identify(head).await
            && self.lanes_of(way).any(|lane| lane.source.route.session == SessionUse::Required)
        {
            return Err(reason);
        }
        self.check_id(way, head)
    }

    /// Only reads are filtered: a write may be what makes the id.
    pub(super) fn check_id(&self, way: &Way, head: &Parts) -> Result<(), Reason> {
        let lacks = |lane: &Lane, path: &str| {
            let (Some(bloom), route) = (&lane.bloom, &lane.source.route) else { return false };
            // In a reading that keeps segments whole, an id's own slash is still escaped.
            let is_listed = |id: &str| bloom.may_have(route.id_mark(&id.replace("%2F", "/")));
            !route.rules.writes(&head.method) && route.id(path).is_some_and(|id| !is_listed(id))
        };
        let own = &self.lanes[way.index];
        let unknown = (own.bloom.is_some() && lacks(own, &path_of(head)))
            || way.others.iter().any(|other| lacks(&self.lanes[other.index], &other.path));
        if unknown && !is_preflight(head) { Err(Reason::UnknownId) } else { Ok(()) }
    }
}

fn is_preflight(head: &Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(header::ORIGIN)
        && head.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}
