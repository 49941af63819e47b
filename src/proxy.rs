//! The request path: route, guards, engine. A hit is answered before any future is made.

mod access_log;
mod forwarding;
mod site;
mod target;
mod tunnel;

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, header};
use http_body::Body as _;
use hyper::body::Incoming;

use self::access_log::Line;
pub(crate) use self::forwarding::Peer;
use self::site::Lane;
pub(crate) use self::site::{Site, SiteSettings};
pub(crate) use self::target::parse_url;
use crate::body::Body;
use crate::cache::Answer;
use crate::clock::Moment;
use crate::guard::Sessions;
use crate::policy::outcome::{Failure, Reason};
use crate::policy::path::canonical;
use crate::route::SessionUse;

const LONGEST_URL: usize = 16 << 10;

pub(crate) struct Proxy {
    pub(crate) site: ArcSwap<Site>,
}

pub(crate) enum Handled {
    Now(Response<Body>),
    Later(BoxFuture<'static, Response<Body>>),
}

/// A request on its way through.
struct Visit {
    head: Parts,
    peer: Peer,
    client: IpAddr,
    began: Moment,
    upgrades: bool,
    line: Option<Box<Line>>,
}

impl Proxy {
    pub(crate) fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Handled {
        let began = Moment::now();
        let site = self.site.load();
        let (mut head, body) = request.into_parts();
        let upgrades = tunnel::is_asked_for(&head);
        let client = site.sanitize(&mut head, peer);
        let line = site.access_log.then(|| Line::begin(&mut head, client));
        let mut visit = Visit { head, peer: peer.clone(), client, began, upgrades, line };

        let (index, admitted) = site.admit(&mut visit.head, peer);
        let lane = &site.lanes[index];
        let answer = match admitted {
            Err(reason) => Some(lane.refuse(reason)),
            Ok(()) if upgrades || !body.is_end_stream() || site.must_ask_redis(lane, &visit.head) => None,
            Ok(()) if lane.lacks_id(&visit.head) => Some(lane.refuse(Reason::UnknownId)),
            Ok(()) => site.engine.hit(&lane.source, &mut visit.head, began),
        };
        match answer {
            Some(answer) => Handled::Now(lane.conclude(answer, &visit.head.method, began, visit.line)),
            None => Handled::Later(Box::pin(Arc::clone(&site).carry_on(index, visit, body))),
        }
    }
}

impl Site {
    /// Finds the request's lane, and checks what needs nothing but its head.
    fn admit(&self, head: &mut Parts, peer: &Peer) -> (usize, Result<(), Reason>) {
        if head.uri.path_and_query().is_some_and(|target| target.as_str().len() > LONGEST_URL) {
            return (0, Err(Reason::UriTooLong));
        }
        let path = canonical(head.uri.path()).filter(|_| forwarding::names_one_host(head));
        let index = path.and_then(|path| self.routes.guarded_index_of(&head.headers, head.uri.path(), &path));
        let Some(index) = index else { return (0, Err(Reason::BadRequest)) };
        let lane = &self.lanes[index];
        if lane.preserve_host {
            forwarding::keep_host(&mut head.headers, peer.secure);
        }
        (index, if lane.source.route.allows(&head.method) { Ok(()) } else { Err(Reason::MethodNotAllowed) })
    }

    fn sessions_for(&self, lane: &Lane, head: &Parts) -> Option<&Sessions> {
        let sessions = self.sessions.as_deref()?;
        let applies = match lane.source.route.session {
            SessionUse::Required => true,
            SessionUse::Optional => sessions.token(&head.headers).is_some(),
            SessionUse::Off => false,
        };
        (applies && !is_preflight(head)).then_some(sessions)
    }

    fn must_ask_redis(&self, lane: &Lane, head: &Parts) -> bool {
        lane.source.route.rate_limit.is_some() || self.sessions_for(lane, head).is_some()
    }

    async fn guard(&self, lane: &Lane, head: &mut Parts, client: IpAddr) -> Result<(), Failure> {
        let route = &lane.source.route;
        if let Some(limit) = &route.rate_limit {
            self.limiter.admit(&route.name, limit, &head.headers, client).await?;
        }
        Ok(self.recognise(lane, head).await?)
    }

    /// Who is asking, and whether what they ask for exists.
    async fn recognise(&self, lane: &Lane, head: &mut Parts) -> Result<(), Reason> {
        if let Some(sessions) = self.sessions_for(lane, head)
            && let Err(reason) = sessions.identify(head).await
            && lane.source.route.session == SessionUse::Required
        {
            return Err(reason);
        }
        if lane.lacks_id(head) { Err(Reason::UnknownId) } else { Ok(()) }
    }

    async fn carry_on(self: Arc<Self>, index: usize, mut visit: Visit, body: Incoming) -> Response<Body> {
        let (lane, method) = (&self.lanes[index], visit.head.method.clone());
        let guarded = if lane.bloom.is_some() || self.must_ask_redis(lane, &visit.head) {
            Box::pin(self.guard(lane, &mut visit.head, visit.client)).await
        } else {
            Ok(())
        };
        forwarding::introduce(&mut visit.head, &visit.peer, lane.preserve_host);
        let answer = match guarded {
            Err(failure) => Answer::failed(&failure),
            Ok(()) if visit.upgrades => Box::pin(tunnel::open(&self.engine, &lane.source, visit.head)).await,
            Ok(()) => self.engine.answer(&lane.source, &self.routes, visit.head, Body::upload(body)).await,
        };
        lane.conclude(answer, &method, visit.began, visit.line)
    }
}

impl Lane {
    /// Only reads are filtered: a write may be what makes the id.
    fn lacks_id(&self, head: &Parts) -> bool {
        let (Some(bloom), route) = (&self.bloom, &self.source.route) else { return false };
        let unknown = |path: &str| route.id(path).is_some_and(|id| !bloom.may_have(route.id_mark(id)));
        !route.rules.writes(&head.method)
            && !is_preflight(head)
            && canonical(head.uri.path()).is_some_and(|path| unknown(&path))
    }

    fn refuse(&self, reason: Reason) -> Answer {
        let mut answer = Answer::failed(&reason.into());
        if let Some(allowed) =
            self.source.route.allow_methods.as_ref().filter(|_| reason == Reason::MethodNotAllowed)
        {
            let allowed = allowed.iter().map(Method::as_str).collect::<Vec<_>>().join(", ");
            answer
                .response
                .headers_mut()
                .extend(HeaderValue::try_from(allowed).ok().map(|list| (header::ALLOW, list)));
        }
        answer
    }

    fn conclude(
        &self,
        answer: Answer,
        method: &Method,
        began: Moment,
        line: Option<Box<Line>>,
    ) -> Response<Body> {
        if let Some(line) = line {
            line.write(&self.source.route.name, &answer, began.elapsed());
        }
        self.source.conclude(answer, method, began)
    }
}

fn is_preflight(head: &Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(header::ORIGIN)
        && head.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}
