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
use http::{Method, Request, Response};
use http_body::Body as _;
use hyper::body::Incoming;

use self::access_log::Line;
pub(crate) use self::forwarding::Peer;
use self::site::BoundRoute;
pub(crate) use self::site::{Site, SiteSettings};
pub(crate) use self::target::parse_url;
use crate::body::Body;
use crate::cache::Answer;
use crate::clock::Moment;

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

        let (own, admitted) = site.admit(&mut visit.head, peer.secure);
        let lane = &site.lanes[own];
        let answer = match admitted {
            Err(reason) => Some(site.refuse(own, &visit.head, reason)),
            Ok(()) if site.must_ask_redis(own, &visit.head) => None,
            Ok(()) => match site.check_id(own, &visit.head) {
                Err(reason) => Some(site.refuse(own, &visit.head, reason)),
                Ok(()) if upgrades || !body.is_end_stream() => None,
                Ok(()) => site.engine.hit(&lane.source, &mut visit.head, began),
            },
        };
        match answer {
            Some(answer) => Handled::Now(lane.conclude(answer, &visit.head.method, began, visit.line)),
            None => Handled::Later(Box::pin(Arc::clone(&site).carry_on(own, visit, body))),
        }
    }
}

impl Site {
    async fn carry_on(self: Arc<Self>, own: usize, mut visit: Visit, body: Incoming) -> Response<Body> {
        let (lane, method) = (&self.lanes[own], visit.head.method.clone());
        let guarded = if self.must_ask_redis(own, &visit.head) {
            Box::pin(self.guard(own, &mut visit.head, visit.client)).await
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

impl BoundRoute {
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
