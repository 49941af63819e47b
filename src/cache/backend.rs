//! A route together with the origin that its entries come from.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, Request};

use super::context::Context;
use super::respond::Answer;
use crate::cache::origin::{Origin, OriginResponse, Turn};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::policy::etag;
use crate::policy::graphql::persisted::UrlWithText;
use crate::policy::outcome::{Failure, Outcome, Reason};
use crate::purge::mirror::Stamp;
use crate::route::Route;
use crate::telemetry::evidence::Recorder;
use crate::telemetry::metrics::RouteMetrics;

pub(crate) struct Backend {
    pub(crate) route: Arc<Route>,
    pub(crate) origin: Arc<dyn Origin>,
    pub(crate) metrics: Arc<RouteMetrics>,
    /// Only the proxy's routes have a traffic recording.
    pub(crate) recorder: Option<Arc<Recorder>>,
    /// Set if the route shares entries between users with the same claims or permissions.
    pub(crate) confirmer: Option<Arc<dyn Confirmer>>,
}

pub(crate) trait Confirmer: Send + Sync {
    /// Whether a request still has the claims and permissions that are in its key, or else why its
    /// response is not stored. `since` is the stamp of its fetch.
    fn confirm<'a>(
        &'a self,
        head: &'a Parts,
        context: &'a Context,
        since: Stamp,
    ) -> BoxFuture<'a, Result<(), Reason>>;
}

impl Backend {
    /// Every call to an origin goes through here, and is counted.
    pub(crate) async fn call(
        &self,
        mut request: Request<Body>,
        context: &Context,
        turn: Turn,
    ) -> Result<OriginResponse, Failure> {
        let recorded = self.recorder.as_ref().map(|recorder| (recorder, request.uri().clone()));
        if let Some(UrlWithText(uri)) = request.extensions_mut().remove() {
            *request.uri_mut() = uri;
        }
        let stripped = if let Some(uri) = &context.origin_uri {
            request.uri_mut().clone_from(uri);
            None
        } else {
            self.route.strip_prefix.as_ref().and_then(|prefix| prefix.strip(&mut request))
        };
        etag::restore_in(request.headers_mut());
        let began = Moment::now();
        let mut result = self.origin.send(request, context.client, turn).await;
        self.metrics.called_origin(began, result.as_ref().map(|called| called.response.status()));
        if let Some((recorder, uri)) = recorded
            && !result.as_ref().is_err_and(|failure| failure.reason.is_local())
        {
            recorder.called_origin(&uri, began);
        }
        if let (Some(stripped), Ok(called)) = (stripped, &mut result) {
            stripped.restore_locations(called.response.headers_mut());
        }
        result
    }

    /// Sends a request to the origin as it is and relays the response. `reason` is why it is not cached.
    pub(crate) async fn pass(&self, request: Request<Body>, context: &Context, reason: Reason) -> Answer {
        match self.call(request, context, Turn::Queue).await {
            Ok(OriginResponse { response, .. }) => Answer::relayed(response, Outcome::Uncached(reason)),
            Err(failure) => Answer::failed(&failure),
        }
    }

    /// Why the request cannot be cached, if it cannot. If it can, its ignored cookies are removed.
    pub(crate) fn bypass(&self, head: &mut Parts, context: &Context, has_body: bool) -> Option<Reason> {
        let rules = &self.route.rules;
        if rules.shadow {
            return Some(Reason::Shadow);
        }
        if !rules.cache {
            return Some(Reason::CacheOff);
        }
        if !rules.caches(&head.method) || (has_body && matches!(head.method, Method::GET | Method::HEAD)) {
            return Some(Reason::Method);
        }
        if context.bypass.is_some() {
            return context.bypass;
        }
        if !rules.may_have_credentials(&head.headers) {
            return None;
        }
        rules.drop_ignored_cookies(&mut head.headers);
        rules.bypasses_credentials(&head.headers).then_some(Reason::Credentials)
    }
}
