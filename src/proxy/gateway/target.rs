//! Turns a URL that an operator names into what a client's request for it would be.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Version, header};

use super::forwarding::{self, Peer};
use super::site::Site;
use super::visit::Visit;
use crate::cache::{CacheRequest, Context, Intent};
use crate::http::fields::{X_FORWARDED_PROTO, strip_hop_by_hop};
use crate::policy::outcome::Reason;
use crate::proxy::session::{CheckReport, SessionReport};
use crate::route::{UrlError, parse_url};

/// The client address that the origin is given. An origin may show more to a local client, or to one
/// with no address, and the answer is stored for everyone. RFC 5737 keeps this one from any real host.
const OUTSIDER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// An operator's request, with what would stop a client's.
pub(crate) struct Target {
    pub(crate) request: Arc<CacheRequest>,
    /// Why it would not be cached.
    pub(crate) bypass: Option<Reason>,
    /// Why a guard other than the rate limit would refuse it. Operators are not held to that.
    pub(crate) refusal: Option<Reason>,
    visit: Visit,
}

impl Site {
    /// A GET of `url` with `headers`, which are taken as if a trusted proxy had sent them.
    pub(crate) async fn target(
        &self,
        url: &str,
        headers: HeaderMap,
        intent: Intent,
    ) -> Result<Target, UrlError> {
        let (mut head, ()) = Request::new(()).into_parts();
        // An operator may leave the host out, as HTTP/1.0 allows.
        (head.uri, head.headers, head.version) = (parse_url(url)?.0, headers, Version::HTTP_10);
        if let Some(host) = head.uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
            head.headers.entry(header::HOST).or_insert(host);
        }
        let secure = head.uri.scheme_str().map_or(self.secure, |scheme| scheme == "https");
        // Behind a load balancer, a client's scheme arrives in a header, which is then part of its key.
        let is_behind_balancer = !self.trusted_proxies.is_empty();
        if is_behind_balancer {
            head.headers.entry(X_FORWARDED_PROTO).or_insert(forwarding::scheme(secure));
        }
        if let Some(sessions) = &self.sessions {
            strip_hop_by_hop(&mut head.headers, |name| sessions.forwards(name));
        }
        let mut visit = Visit::from(Context::new());
        self.find_route(&mut head, &mut visit, if is_behind_balancer { self.secure } else { secure })
            .map_err(UrlError::Refused)?;
        let bound = self.bound(&visit);
        let preserve_host = bound.upstream.settings.preserve_host;
        if preserve_host && !head.headers.contains_key(header::HOST) {
            return Err(UrlError::NeedsHost);
        }
        head.version = Version::HTTP_11;
        forwarding::introduce(&mut head, &Peer::new(OUTSIDER.into(), secure), preserve_host);
        let session = self.check_session(&mut head, &mut visit).await;
        let refusal = self.check_method(&head, &visit).and(session).and(self.check_id(&head, &visit)).err();
        self.check_permission(&head, &mut visit).await;
        let bypass = bound.backend.bypass(&mut head, &visit.context, false);
        let request = Arc::new(CacheRequest::new(
            bound.backend.clone(),
            intent,
            head,
            Bytes::new(),
            visit.context.clone(),
        ));
        Ok(Target { request, bypass, refusal, visit })
    }

    /// What the source of sessions says of a request's token, whether or not its route would ask.
    pub(crate) async fn report_session(
        &self,
        Target { request, visit, .. }: &Target,
    ) -> Option<SessionReport> {
        let sessions = self.sessions.as_deref()?;
        let identity = self.identify(sessions, &request.head, visit).await;
        Some(sessions.report(&request.head.headers, &identity, self.engine.fleet.purges.mirror()))
    }

    /// What comes of the permission check of a request's route, if it has one.
    pub(crate) async fn report_check(&self, Target { request, visit, .. }: &Target) -> Option<CheckReport> {
        let check = self.bound(visit).check.as_ref()?;
        Some(check.report(self.asker(&request.head, visit)).await)
    }
}
