//! One token's call to the lookup path, as an origin that the engine can fill an entry from.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Limited};

use super::verdicts::{Verdict, Verdicts};
use crate::cache::origin::{Origin, OriginResponse, Permit, Turn};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::policy::key::Key;
use crate::policy::outcome::{Failure, Reason};
use crate::policy::record::entry::Metadata;
use crate::proxy::session::identity::NotLive;
use crate::proxy::session::seal::Seal;
use crate::proxy::upstream::Upstream;
use crate::purge::marker::{KeyHash, PurgeKeys};

const LARGEST_ANSWER: usize = 256 << 10;

pub(super) const REJECTED: NotLive = NotLive::Rejected("the lookup answered 401 or 403");

pub(super) struct Call {
    pub(super) upstream: Arc<Upstream>,
    pub(super) head: Parts,
    pub(super) seal: Seal,
    pub(super) key: Key,
    pub(super) tag: KeyHash,
    pub(super) refresh: Duration,
    pub(super) verdicts: Arc<Verdicts>,
}

impl Call {
    /// A live token's answer becomes a plain 200 whatever its headers say, since `lookup.refresh`
    /// alone decides how long it is kept. The other outcomes are refusals, which leave nothing in Redis.
    async fn ask(&self, turn: Turn) -> Result<OriginResponse, Failure> {
        let (began, stamp) = (Moment::now(), self.verdicts.purges().stamp());
        let mut request = Request::from_parts(self.head.clone(), Body::empty());
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let response =
            self.upstream.send(request, turn).await.map_err(|_| Reason::SessionUnavailable)?.response;
        let status = response.status().as_u16();
        // Even a refusal is read to its end, so that its connection can be used again.
        let reading = Limited::new(response.into_body(), LARGEST_ANSWER).collect();
        match (status, tokio::time::timeout(self.timeout(), reading).await) {
            (200..300, Ok(Ok(body))) => {
                let sealed = self.seal.encrypt(&body.to_bytes()).ok_or(Reason::SessionUnavailable)?;
                Ok(Response::new(Body::Whole(sealed.into())).into())
            }
            (401 | 403, _) => {
                let keys = PurgeKeys { path: Box::default(), hashes: [self.tag].into() };
                let metadata = Arc::new(Metadata::new(began, stamp, keys));
                let verdict = Verdict { identity: Err(REJECTED), metadata, until: began + self.refresh };
                self.verdicts.insert(self.key.clone(), verdict);
                Err(Reason::NoSession.into())
            }
            _ => Err(Reason::SessionUnavailable.into()),
        }
    }
}

impl Origin for Call {
    fn send(&self, _: Request<Body>, turn: Turn) -> BoxFuture<'_, Result<OriginResponse, Failure>> {
        Box::pin(self.ask(turn))
    }

    fn try_reserve(&self, client: IpAddr) -> Option<Permit> {
        self.upstream.try_reserve(client)
    }

    fn reserve(&self, client: IpAddr) -> BoxFuture<'_, Result<Permit, Failure>> {
        self.upstream.reserve(client)
    }

    fn timeout(&self) -> Duration {
        self.upstream.timeout()
    }

    fn queue_timeout(&self) -> Duration {
        self.upstream.queue_timeout()
    }
}
