//! Finds a request's lane, and runs the guards that may turn it away.
//!
//! A request must pass the guards of each route that the origin may read its path as.

use std::net::IpAddr;

use http::request::Parts;
use http::{HeaderValue, Method, header};

use super::site::BoundRoute;
use super::{LONGEST_URL, Site, forwarding};
use crate::cache::Answer;
use crate::guard::Sessions;
use crate::policy::outcome::{Failure, Reason};
use crate::policy::path::canonical;
use crate::policy::rules::Ambiguous;
use crate::route::{Interpretation, SessionUse};

impl Site {
    /// The index of the request's lane, and the result of the checks that need nothing but its head.
    pub(super) fn admit(&self, head: &mut Parts, secure: bool) -> (usize, Result<(), Reason>) {
        if head.uri.path_and_query().is_some_and(|target| target.as_str().len() > LONGEST_URL) {
            return (0, Err(Reason::UriTooLong));
        }
        let path = canonical(head.uri.path()).filter(|_| forwarding::names_one_host(head));
        let Some(own) = path.map(|path| self.routes.index_of(&head.headers, &path)) else {
            return (0, Err(Reason::BadRequest));
        };
        if self.lanes[own].preserve_host {
            forwarding::keep_host(&mut head.headers, secure);
        }
        (own, self.read_path(own, head).and_then(|()| self.check_method(own, head)))
    }

    /// Notes the path's other readings, and that it is not to be cached if their routes would not agree.
    pub(super) fn read_path(&self, own: usize, head: &mut Parts) -> Result<(), Reason> {
        self.routes.note_readings(head).ok_or(Reason::BadRequest)?;
        let route = &self.lanes[own].source.route;
        let agrees =
            |other: &Interpretation| other.index == own || other.leaves_caching_to(route, &head.method);
        if !Interpretation::others_of(head).iter().all(agrees) {
            head.extensions.insert(Ambiguous);
        }
        Ok(())
    }

    /// Each lane once, though several readings may have it.
    fn lanes_of<'a>(&'a self, own: usize, head: &Parts) -> impl Iterator<Item = &'a BoundRoute> {
        let others = Interpretation::others_of(head).iter().map(|other| other.index);
        let firsts = others.clone().enumerate().filter(move |&(nth, index)| {
            index != own && others.clone().take(nth).all(|earlier| earlier != index)
        });
        firsts.map(|(_, index)| index).chain([own]).map(|index| &self.lanes[index])
    }

    fn allows(&self, own: usize, head: &Parts, method: &Method) -> bool {
        self.lanes_of(own, head).all(|lane| lane.source.route.allows(method))
    }

    pub(super) fn check_method(&self, own: usize, head: &Parts) -> Result<(), Reason> {
        self.allows(own, head, &head.method).then_some(()).ok_or(Reason::MethodNotAllowed)
    }

    pub(super) fn refuse(&self, own: usize, head: &Parts, reason: Reason) -> Answer {
        let mut answer = Answer::failed(&reason.into());
        if reason == Reason::MethodNotAllowed {
            let listed = self.lanes_of(own, head).find_map(|lane| lane.source.route.allow_methods.as_ref());
            let allowed = listed.into_iter().flatten().filter(|method| self.allows(own, head, method));
            let list = HeaderValue::try_from(allowed.map(Method::as_str).collect::<Vec<_>>().join(", "));
            answer.response.headers_mut().extend(list.ok().map(|list| (header::ALLOW, list)));
        }
        answer
    }

    pub(super) fn sessions_for(&self, lane: &BoundRoute, head: &Parts) -> Option<&Sessions> {
        let sessions = self.sessions.as_deref()?;
        let applies = match lane.source.route.session {
            SessionUse::Required => true,
            SessionUse::Optional => sessions.token(&head.headers).is_some(),
            SessionUse::Off => false,
        };
        (applies && !is_preflight(head)).then_some(sessions)
    }

    /// Whether [`Self::guard`] may have to wait for Redis.
    pub(super) fn must_ask_redis(&self, own: usize, head: &Parts) -> bool {
        self.lanes_of(own, head)
            .any(|lane| lane.source.route.rate_limit.is_some() || self.sessions_for(lane, head).is_some())
    }

    pub(super) async fn guard(&self, own: usize, head: &mut Parts, client: IpAddr) -> Result<(), Failure> {
        for route in self.lanes_of(own, head).map(|lane| &lane.source.route) {
            if let Some(limit) = &route.rate_limit {
                self.limiter.admit(&route.name, limit, &head.headers, client).await?;
            }
        }
        Ok(self.recognise(own, head).await?)
    }

    /// Who is asking, and whether what they ask for exists.
    pub(super) async fn recognise(&self, own: usize, head: &mut Parts) -> Result<(), Reason> {
        let sessions = self.lanes_of(own, head).find_map(|lane| self.sessions_for(lane, head));
        if let Some(sessions) = sessions
            && let Err(reason) = sessions.identify(head).await
            && self.lanes_of(own, head).any(|lane| lane.source.route.session == SessionUse::Required)
        {
            return Err(reason);
        }
        self.check_id(own, head)
    }

    /// A read gets through if any of its readings has a listed id.
    /// A write is not filtered, since it may be what makes the id.
    pub(super) fn check_id(&self, own: usize, head: &Parts) -> Result<(), Reason> {
        let mut unknown = false;
        for lane in self.lanes_of(own, head) {
            let (Some(bloom), route) = (&lane.bloom, &lane.source.route) else { continue };
            let readings = Interpretation::all_of(&self.lanes[own].source.route, head);
            for (_, path) in readings.filter(|(read_as, _)| read_as.name == route.name) {
                if route.rules.writes(&head.method) || route.id_in(&path).is_some_and(|id| bloom.may_have(id))
                {
                    return Ok(());
                }
                unknown |= route.bare_id_in(&path).is_some();
            }
        }
        if unknown && !is_preflight(head) { Err(Reason::UnknownId) } else { Ok(()) }
    }
}

fn is_preflight(head: &Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(header::ORIGIN)
        && head.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}
