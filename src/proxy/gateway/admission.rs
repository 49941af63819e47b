//! Finds a request's route, and runs the guards that may turn it away.
//!
//! An origin may read an odd path in several ways, so a request has to pass the guards of the route
//! of each interpretation.

use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, header};

use super::forwarding;
use super::session_check::Progress;
use super::site::{BoundRoute, Site};
use super::visit::Visit;
use crate::cache::Answer;
use crate::http::fields::{X_FORWARDED_HOST, X_FORWARDED_PROTO, is_preflight};
use crate::http::path::canonical;
use crate::policy::key::headers::KeyedHeaders;
use crate::policy::outcome::{Failure, Reason};
use crate::route::{Interpretation, LONGEST_URL};

impl Site {
    /// Notes in the visit the request's route, the other interpretations of its path, and what its
    /// key takes from its headers. `secure` is whether it came over TLS.
    pub(super) fn find_route(&self, head: &mut Parts, visit: &mut Visit, secure: bool) -> Result<(), Reason> {
        if head.uri.path_and_query().is_some_and(|target| target.as_str().len() > LONGEST_URL) {
            return Err(Reason::UriTooLong);
        }
        let path = canonical(head.uri.path())
            .filter(|_| forwarding::names_one_host(head))
            .ok_or(Reason::BadRequest)?;
        visit.route = self.routes.index_of(&head.headers, &path);
        visit.context.other_interpretations =
            self.routes.other_interpretations(head, &path, visit.route).ok_or(Reason::BadRequest)?;

        let bound = self.bound(visit);
        let route = &bound.backend.route;
        let agrees =
            |other: &Interpretation| other.index == visit.route || other.lets_cache(route, &head.method);
        if !visit.context.other_interpretations.iter().all(agrees) {
            visit.context.bypass = Some(Reason::AmbiguousPath);
        }
        if bound.upstream.settings.preserve_host {
            forwarding::keep_host(&mut head.headers, secure);
        }
        if route.rules.cache {
            visit.context.verifies_hit = route.rules.verify > 0.0 && rand::random_bool(route.rules.verify);
        }
        if (route.rules.cache || route.rules.shadow) && route.rules.caches(&head.method) {
            visit.context.key.headers =
                KeyedHeaders::of(head, &route.rules, |name, value| bound.masks(name, value, secure));
        }
        Ok(())
    }

    /// The routes of all the request's interpretations, each once, with its own route last.
    fn all_bound<'a>(&'a self, visit: &'a Visit) -> impl Iterator<Item = &'a BoundRoute> {
        let others = visit.context.other_interpretations.iter().map(|other| other.index);
        let distinct = others.clone().enumerate().filter(move |&(nth, index)| {
            index != visit.route && others.clone().take(nth).all(|earlier| earlier != index)
        });
        distinct.map(|(_, index)| index).chain([visit.route]).map(|index| &self.bound_routes[index])
    }

    fn allows(&self, method: &Method, visit: &Visit) -> bool {
        self.all_bound(visit).all(|bound| bound.backend.route.allows(method))
    }

    pub(super) fn check_method(&self, head: &Parts, visit: &Visit) -> Result<(), Reason> {
        self.allows(&head.method, visit).then_some(()).ok_or(Reason::MethodNotAllowed)
    }

    pub(super) fn refuse(&self, reason: Reason, visit: &Visit) -> Answer {
        let mut answer = Answer::failed(&reason.into());
        if reason == Reason::MethodNotAllowed {
            let listed = self.all_bound(visit).find_map(|bound| bound.backend.route.allow_methods.as_ref());
            let allowed = listed.into_iter().flatten().filter(|method| self.allows(method, visit));
            let list = HeaderValue::try_from(allowed.map(Method::as_str).collect::<Vec<_>>().join(", "));
            answer.response.headers_mut().extend(list.ok().map(|list| (header::ALLOW, list)));
        }
        answer
    }

    /// Runs the guards that come after `allow_methods`, unless one of them has to wait.
    pub(super) fn try_guards(&self, head: &mut Parts, visit: &mut Visit) -> Result<Progress, Reason> {
        if !self.has_guards {
            return Ok(Progress::Done);
        }
        if self.all_bound(visit).any(|bound| bound.backend.route.rate_limit.is_some())
            || self.try_session(head, visit)? == Progress::MustWait
        {
            return Ok(Progress::MustWait);
        }
        self.check_id(head, visit)?;
        Ok(self.try_permission(head, visit))
    }

    pub(super) async fn limit_rate(&self, head: &Parts, visit: &Visit) -> Result<(), Failure> {
        for route in self.all_bound(visit).map(|bound| &bound.backend.route) {
            if let Some(limit) = &route.rate_limit {
                self.rate_limiter.admit(&route.name, limit, &head.headers, visit.context.client).await?;
            }
        }
        Ok(())
    }

    /// Runs the session check, the Bloom filters and the permission check, in that order.
    pub(super) async fn guard(&self, head: &mut Parts, visit: &mut Visit) -> Result<(), Reason> {
        self.check_session(head, visit).await?;
        self.check_id(head, visit)?;
        self.check_permission(head, visit).await;
        Ok(())
    }

    /// Refuses a read of an id that a Bloom filter does not know, unless some interpretation of the
    /// path has an id that is known. A write is never refused, since it may be what makes the id.
    pub(super) fn check_id(&self, head: &Parts, visit: &Visit) -> Result<(), Reason> {
        let mut is_unknown = false;
        for bound in self.all_bound(visit) {
            let (Some(bloom), route) = (&bound.bloom, &*bound.backend.route) else { continue };
            let interpretations = visit.context.interpretations(&self.bound(visit).backend.route, head);
            for (_, path) in interpretations.filter(|(read_as, _)| std::ptr::eq(*read_as, route)) {
                if route.rules.writes(&head.method) || route.id_in(&path).is_some_and(|id| bloom.may_have(id))
                {
                    return Ok(());
                }
                is_unknown |= route.bare_id_in(&path).is_some();
            }
        }
        if is_unknown && !is_preflight(head) { Err(Reason::UnknownId) } else { Ok(()) }
    }
}

impl BoundRoute {
    /// Whether the origin gets the same request with this header as without it.
    fn masks(&self, name: &HeaderName, value: &HeaderValue, secure: bool) -> bool {
        let settings = &self.upstream.settings;
        settings.headers.iter().any(|(replaced, _)| replaced == name)
            || (name == X_FORWARDED_HOST && !settings.preserve_host)
            || (name == X_FORWARDED_PROTO && value == forwarding::scheme(secure))
    }
}
