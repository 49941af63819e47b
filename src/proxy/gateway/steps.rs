//! The order of the proxy's steps for one request.

use std::time::Duration;

use http::Request;
use http::request::Parts;

use super::forwarding::{self, Peer};
use super::session_check::Progress;
use super::site::Site;
use super::tunnel;
use super::visit::Visit;
use super::watch::Watch;
use crate::cache::frontend::{Admission, Gateway};
use crate::cache::{Answer, Backend, Engine};
use crate::http::body::Body;
use crate::policy::outcome::Reason;
use crate::telemetry::access_log::LogLine;
use crate::telemetry::trace::Span;

impl Gateway for Site {
    type Connection = Peer;
    type Visit = Visit;

    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn backend(&self, visit: &Visit) -> &Backend {
        &self.bound(visit).backend
    }

    fn admit(&self, head: &mut Parts, visit: &mut Visit, peer: &Peer) -> Admission {
        visit.is_upgrade = tunnel::is_asked_for(head);
        // Only the proxy may set the headers that carry a session's fields to the origin.
        let is_reserved = |name: &str| self.sessions.as_ref().is_some_and(|sessions| sessions.forwards(name));
        let is_forwarded_purge = self.takes_as_purge(head) && forwarding::is_forwarded(&head.headers);
        let named_client = forwarding::sanitize(head, peer, &self.trusted_proxies, is_reserved);
        visit.context.client = named_client.unwrap_or(peer.address);
        if self.access_log {
            let id = forwarding::request_id(&mut head.headers).clone();
            visit.log_line = Some(Box::new(LogLine::new(id, visit.context.client, head)));
        }
        let routed = self.find_route(head, visit, peer.secure);
        // Otherwise a balancer that is in `purge_from` would purge for anyone.
        if is_forwarded_purge && named_client.is_none() {
            return Admission::Refused(Box::new(self.refuse(Reason::PurgeForbidden, visit)));
        }
        // A purge is for the proxy, so the guards of the origin's route do not apply to it.
        if routed.is_ok() && self.takes_as_purge(head) {
            return Admission::Pending;
        }
        let checked =
            routed.and_then(|()| self.check_method(head, visit)).and_then(|()| self.try_guards(head, visit));
        visit.has_pending_guards = checked == Ok(Progress::MustWait);
        match checked {
            Ok(Progress::Done) if !visit.is_upgrade => Admission::Cleared,
            Ok(_) => Admission::Pending,
            Err(reason) => Admission::Refused(Box::new(self.refuse(reason, visit))),
        }
    }

    async fn forward(&self, request: axum::extract::Request, visit: &mut Visit, peer: &Peer) -> Answer {
        let (mut head, body) = request.into_parts();
        if self.takes_as_purge(&head) {
            return Box::pin(self.purge(&head, visit.context.client)).await;
        }
        if visit.has_pending_guards
            && let Err(failure) = Box::pin(self.limit_rate(&head, visit)).await
        {
            return Answer::failed(&failure);
        }
        let bound = self.bound(visit);
        forwarding::introduce(&mut head, peer, bound.upstream.settings.preserve_host);
        // A lookup or a check tells the origin who is asking, as the request itself does.
        if visit.has_pending_guards
            && let Err(reason) = Box::pin(self.guard(&mut head, visit)).await
        {
            return Answer::failed(&reason.into());
        }
        if visit.is_upgrade {
            return Box::pin(tunnel::open(&self.engine, &bound.backend, head, &visit.context)).await;
        }
        // An upstream has no use for them, and they would be copied each time that the head is.
        head.extensions = http::Extensions::new();
        let mut body = Body::upload(body);
        let watch = Watch::begin(
            &self.recorder,
            &bound.backend.route,
            (&head, &mut body),
            &visit.context,
            &self.engine,
        );
        let request = Request::from_parts(head, body);
        let mut answer = self.engine.answer(&bound.backend, &self.routes, request, &visit.context).await;
        if let Some(watch) = watch {
            watch.observe(&mut answer, &visit.context, &self.engine);
        }
        answer
    }

    fn log(&self, visit: &Visit, answer: &Answer, took: Duration, span: &Span) {
        if let Some(line) = &visit.log_line {
            line.write(&self.backend(visit).route.name, answer.response.status(), answer.outcome, took, span);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::size_of_future;

    #[test]
    fn the_future_of_every_request_that_misses_memory_stays_small() {
        let size = size_of_future(|(site, request, visit, peer)| Site::forward(site, request, visit, peer));
        assert!(size <= 2600, "{size}");
    }
}
