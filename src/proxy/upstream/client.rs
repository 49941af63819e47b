//! An upstream as an [`Origin`]. A call passes the breaker, then the limiter, then goes to a replica.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use http::{Request, StatusCode, Uri, header};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::address_hint::AddressHint;
use super::balancer::Balancer;
use super::breaker::{self, Breaker, PROBE_INTERVAL};
use super::call::Call;
use super::discovery::Endpoint;
use super::limiter::Limiter;
use super::monitor::{EjectionLog, UpstreamState, url_states};
use super::settings::UpstreamSettings;
use super::slow_clients::Transfer;
use super::{download, queued_write};
use crate::cache::Engine;
use crate::cache::origin::{Origin, OriginResponse, Permit, Turn};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::fields::X_FORWARDED_FOR;
use crate::http::path::canonical;
use crate::policy::outcome::{Failure, Reason};
use crate::telemetry::trace::Span;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Upstream {
    pub(crate) settings: UpstreamSettings,
    breaker: Mutex<Breaker>,
    /// Makes the hashes by which the breaker tells URLs and clients apart.
    hasher: RandomState,
    limiter: Arc<Limiter>,
    balancer: Arc<Balancer>,
    address_hint: Option<Arc<AddressHint>>,
    _housekeeping: AbortOnDropHandle<()>,
}

impl Upstream {
    pub(crate) fn new(settings: UpstreamSettings, engine: &Engine) -> Result<Self, rustls::Error> {
        let balancer = Arc::new(Balancer::new(&settings)?);
        let limiter = Arc::new(Limiter::new(&settings, engine));
        Ok(Self {
            _housekeeping: AbortOnDropHandle::new(tokio::spawn(keep_house(
                balancer.clone(),
                limiter.clone(),
            ))),
            breaker: Mutex::default(),
            hasher: RandomState::default(),
            address_hint: AddressHint::new(&settings),
            settings,
            limiter,
            balancer,
        })
    }

    pub(crate) fn is_breaker_open(&self) -> bool {
        self.breaker.lock().is_open()
    }

    pub(crate) fn state(&self) -> UpstreamState {
        UpstreamState {
            name: self.settings.name.clone(),
            in_flight: self.limiter.in_flight(),
            queued: self.limiter.queued(),
            slow_clients: self.limiter.slow_clients.count(),
            max_concurrency: self.settings.max_concurrency,
            replicas: url_states(&self.balancer, self.is_breaker_open(), Moment::now()),
        }
    }

    async fn call(
        &self,
        mut request: Request<Body>,
        address: IpAddr,
        turn: Turn,
        span: Span,
    ) -> Result<OriginResponse, Failure> {
        // An upstream has no use for them, and they would be copied along with the head.
        *request.extensions_mut() = http::Extensions::new();
        let (uri, headers) = (request.uri().clone(), request.headers());
        let client = self.hasher.hash_one((headers.get(X_FORWARDED_FOR), headers.get(header::USER_AGENT)));
        // The breaker comes before the queue, which barely moves when the origin has stopped answering.
        if !self.breaker.lock().admit(client, Moment::now()) {
            return Err(Failure::retry_after(Reason::BreakerOpen, PROBE_INTERVAL));
        }
        let client_gone = turn.client_gone();
        let permit = match &client_gone {
            Some(gone) => {
                Box::pin(queued_write::admit(self.limiter.admit(turn, address), request.body_mut(), gone))
                    .await?
            }
            None => self.limiter.admit(turn, address).await?,
        };
        let transfer = Transfer::new(address, permit);
        let Self { settings, balancer, limiter, .. } = self;
        let result =
            Call { settings, balancer, limiter, transfer: &transfer, client_gone }.run(request).await;

        let now = Moment::now();
        self.tell_breaker(result.as_ref().map(|reply| reply.response.status()), &uri, client, now);
        let url = result.as_ref().map_or(&settings.urls[0], |reply| &reply.replica.connector.url);
        span.set_server(&url.host, url.port, || url.over_http(), uri.path());
        let reply = result?;
        let was_resent = reply.was_resent;
        let mut response = download::relay(reply, transfer, settings, &limiter.slow_clients, now)?;
        if let Some(hint) = &self.address_hint {
            response = hint.watch(response);
        }
        Ok(OriginResponse { response, was_resent })
    }

    fn tell_breaker(&self, result: Result<StatusCode, &Failure>, uri: &Uri, client: u64, now: Moment) {
        let failed = |query: Option<&str>| breaker::CallResult::Failed {
            url: self.hasher.hash_one((canonical(uri.path()), query)),
            client,
        };
        let call = match result.map(u16::from).map_err(|failure| failure.reason) {
            // An origin that answers is alive, so the queries of one path count as one broken URL.
            Ok(502..=504) => failed(None),
            Ok(_) => breaker::CallResult::Succeeded,
            Err(Reason::Timeout | Reason::CutOff) => failed(uri.query()),
            Err(Reason::Unreachable) => breaker::CallResult::Unreachable,
            Err(_) => return,
        };
        let mut breaker = self.breaker.lock();
        let was_open = breaker.is_open();
        breaker.record(call, now);
        let origin = &self.settings.urls[0];
        if breaker.is_open() && !was_open {
            let cause = result.map_or_else(ToString::to_string, |status| status.to_string());
            tracing::warn!(%origin, "breaker opened: {cause}");
        } else if was_open && !breaker.is_open() {
            tracing::info!(%origin, "breaker closed");
        }
    }
}

impl Origin for Upstream {
    fn send(
        &self,
        mut request: Request<Body>,
        client: IpAddr,
        turn: Turn,
    ) -> BoxFuture<'_, Result<OriginResponse, Failure>> {
        let span = Span::of_origin_call(&mut request);
        Box::pin(self.call(request, client, turn, span.clone()).inspect(move |result| match result {
            Ok(called) => span.set_status(called.response.status()),
            Err(failure) => span.fail(failure.reason.name()),
        }))
    }

    fn try_reserve(&self, client: IpAddr) -> Option<Permit> {
        self.limiter.try_reserve(client)
    }

    fn reserve(&self, client: IpAddr) -> BoxFuture<'_, Result<Permit, Failure>> {
        Box::pin(self.limiter.reserve(client))
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    fn queue_timeout(&self) -> Duration {
        self.settings.queue_timeout
    }
}

/// All of an upstream's background work. It never ends by itself.
async fn keep_house(balancer: Arc<Balancer>, limiter: Arc<Limiter>) {
    let follow_names = join_all(balancer.endpoints.iter().map(Endpoint::follow_name));
    tokio::join!(follow_names, limiter.slow_clients.run(), tend_replicas(&balancer));
}

/// Closes connections that have been idle too long, and logs which replicas are ejected.
async fn tend_replicas(balancer: &Balancer) {
    let mut log = EjectionLog::default();
    loop {
        tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
        let now = Moment::now();
        let survey = balancer.survey(now);
        log.update(&survey, now);
        for (replica, _) in &survey.replicas {
            replica.pool.close_expired(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::size_of_future;

    #[test]
    fn the_future_of_a_call_to_the_origin_stays_small() {
        let size = size_of_future(|(upstream, request, client, turn, span)| {
            Upstream::call(upstream, request, client, turn, span)
        });
        assert!(size <= 2600, "{size}");
    }
}
