//! The request path: route, guards, engine. A hit is answered before any future is made.

mod access_log;
mod admission;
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
use self::admission::Way;
pub(crate) use self::forwarding::Peer;
use self::site::Lane;
pub(crate) use self::site::{Site, SiteSettings};
pub(crate) use self::target::parse_url;
use crate::body::Body;
use crate::cache::Answer;
use crate::clock::Moment;
use crate::policy::outcome::Reason;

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

        let (way, admitted) = site.admit(&mut visit.head, peer.secure);
        let lane = &site.lanes[way.index];
        let answer = match admitted {
            Err(reason) => Some(lane.refuse(reason)),
            Ok(()) if site.must_ask_redis(&way, &visit.head) => None,
            Ok(()) => match site.check_id(&way, &visit.head) {
                Err(reason) => Some(lane.refuse(reason)),
                Ok(()) if upgrades || !body.is_end_stream() => None,
                Ok(()) => site.engine.hit(&lane.source, &mut visit.head, began),
            },
        };
        match answer {
            Some(answer) => Handled::Now(lane.conclude(answer, &visit.head.method, began, visit.line)),
            None => Handled::Later(Box::pin(Arc::clone(&site).carry_on(way, visit, body))),
        }
    }
}

impl Site {
    async fn carry_on(self: Arc<Self>, way: Way, mut visit: Visit, body: Incoming) -> Response<Body> {
        let (lane, method) = (&self.lanes[way.index], visit.head.method.clone());
        let guarded = if self.must_ask_redis(&way, &visit.head) {
            Box::pin(self.guard(&way, &mut visit.head, visit.client)).await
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
