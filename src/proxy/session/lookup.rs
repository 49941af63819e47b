//! Claims from the origin's own answer to a request that has the token and nothing else.
//!
//! That answer is an ordinary cache entry, so the engine sees to it that the fleet asks once per
//! token and `refresh`, and that a logout purges it even while it is being fetched. Its key is a hash
//! of the token, and its body is encrypted under the token. A rejection is never an entry, since
//! anyone can invent tokens without end.

mod call;
mod verdicts;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, header};

use self::call::{Call, REJECTED};
use self::verdicts::{Verdict, Verdicts};
use super::identity::{Forward, Identity, NotLive, Session};
use super::seal::Seal;
use super::token::{LONGEST_TOKEN, Token, TokenPlace};
use crate::cache::{Backend, CacheRequest, Context, Engine, Intent, Resolution};
use crate::clock::Moment;
use crate::http::fields::{X_FORWARDED_HOST, X_FORWARDED_PROTO};
use crate::policy::freshness::claims_lifetime::ClaimsLifetime;
use crate::policy::key::claims::Claims;
use crate::policy::key::{Fingerprint, Key};
use crate::policy::outcome::Reason;
use crate::policy::record::entry::Entry;
use crate::policy::rules::{Mode, Rules};
use crate::proxy::upstream::Upstream;
use crate::purge::marker::KeyHash;
use crate::route::{Route, TagTemplate};
use crate::telemetry::metrics::RouteMetrics;

/// The `route` label of the lookups' calls to the origin.
pub(super) const ROUTE: &str = "(session lookup)";

#[derive(Clone, PartialEq)]
pub(crate) struct LookupSettings {
    pub(crate) path: PathAndQuery,
    /// How long an answer is trusted.
    pub(crate) refresh: Duration,
    pub(crate) upstream: String,
}

impl fmt::Display for LookupSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let refresh = humantime::format_duration(self.refresh);
        write!(f, "lookup {} at upstream {}, refresh {refresh}", self.path.path(), self.upstream)
    }
}

pub(super) struct Lookup {
    path: PathAndQuery,
    place: TokenPlace,
    pub(super) upstream: Arc<Upstream>,
    engine: Arc<Engine>,
    rules: Rules,
    fingerprint: Fingerprint,
    metrics: Arc<RouteMetrics>,
    verdicts: Arc<Verdicts>,
}

impl Lookup {
    pub(super) fn new(
        settings: &LookupSettings,
        place: &TokenPlace,
        upstream: &Arc<Upstream>,
        engine: &Arc<Engine>,
    ) -> Self {
        // With `ttl` no longer than `refresh` there is never a stale entry, and so no stale claims.
        let (ttl, refresh) = (settings.refresh, settings.refresh);
        let rules = Rules { ttl, refresh, mode: Mode::Wait, compress: false, ..Rules::default() };
        let scope =
            [ROUTE, &upstream.settings.urls[0].to_string(), settings.path.as_str(), &place.to_string()];
        Self {
            path: settings.path.clone(),
            place: place.clone(),
            upstream: upstream.clone(),
            engine: engine.clone(),
            fingerprint: Fingerprint::of(&rules, scope),
            rules,
            metrics: engine.metrics.route(ROUTE),
            verdicts: Arc::new(Verdicts::new(engine.clone())),
        }
    }

    /// The tag of the token's entries. It is the same whatever scheme and host the token came with.
    pub(super) fn tag(token: Token) -> String {
        let bare = token.sent.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
        format!("session:{}", blake3::hash(bare))
    }

    /// The headers that say which site a request is for, if the origin is told that.
    fn site<'a>(
        &self,
        request: &'a HeaderMap,
    ) -> impl Iterator<Item = (header::HeaderName, &'a HeaderValue)> {
        let is_told = self.upstream.settings.preserve_host;
        let names = [header::HOST, X_FORWARDED_HOST, X_FORWARDED_PROTO].into_iter().filter(move |_| is_told);
        names.filter_map(|name| request.get(&name).map(|value| (name, value)))
    }

    fn key(&self, token: Token, request: &HeaderMap) -> Key {
        let mut key = self.fingerprint.start_key();
        key.push(blake3::hash(token.sent).as_bytes());
        for (name, value) in self.site(request) {
            key.push(name);
            key.push(blake3::hash(value.as_bytes()).as_bytes());
        }
        key.finish()
    }

    /// The token's identity, if this instance knows it without asking.
    pub(super) fn recognise(&self, token: Token, request: &HeaderMap, now: Moment) -> Option<Identity> {
        if !(1..=LONGEST_TOKEN).contains(&token.sent.len()) {
            return Some(Err(NotLive::TOO_LONG));
        }
        self.verdicts.get(&self.key(token, request), now)
    }

    pub(super) async fn identify(
        &self,
        token: Token<'_>,
        request: &HeaderMap,
        forward: &Forward,
    ) -> Identity {
        if let Some(identity) = self.recognise(token, request, Moment::now()) {
            return identity;
        }
        let (key, tag) = (self.key(token, request), Self::tag(token));
        let route =
            Route { tags: vec![TagTemplate::literal(&tag)], ..Route::plain(ROUTE, self.rules.clone(), [""]) };
        let (mut head, ()) = Request::new(()).into_parts();
        head.uri = self.path.clone().into();
        head.headers.extend(self.site(request).map(|(name, value)| (name, value.clone())));
        head.headers.extend([self.place.header_for(token).ok_or(NotLive::TOO_LONG)?]);
        let origin = Arc::new(Call {
            upstream: self.upstream.clone(),
            head,
            seal: Seal::of(token.sent),
            key: key.clone(),
            tag: KeyHash::tag(tag.as_bytes()),
            refresh: self.rules.refresh,
            verdicts: self.verdicts.clone(),
        });
        let lookup = Arc::new(CacheRequest {
            backend: Arc::new(Backend {
                route: Arc::new(route),
                origin,
                metrics: self.metrics.clone(),
                recorder: None,
            }),
            intent: Intent::Read,
            key: key.clone(),
            path: Box::default(),
            head: Request::new(()).into_parts().0,
            body: Bytes::new(),
            context: Context::new(),
        });
        match self.engine.resolve(&lookup).await {
            Resolution::Entry(found) => self.open(key, &found.entry, token, forward),
            Resolution::Failed(failure) if failure.reason == Reason::NoSession => Err(REJECTED),
            _ => Err(NotLive::Unknown("the lookup got no answer, or one that is neither 2xx, 401 nor 403")),
        }
    }

    /// Reads the claims in an entry, and keeps them at hand for as long as the entry is fresh.
    fn open(&self, key: Key, entry: &Entry, token: Token, forward: &Forward) -> Identity {
        let json = Seal::of(token.sent)
            .decrypt(&entry.body)
            .ok_or(NotLive::Unknown("the stored claims are damaged"))?;
        // The origin has seen the scheme and accepted it, so that need not keep entries apart.
        let claims =
            Claims { values: serde_json::from_slice(&json).unwrap_or_default(), scheme: Box::default() };
        let metadata = Arc::new(entry.metadata.clone());
        let lifetime = ClaimsLifetime::UntilPurged(metadata.clone());
        let identity = Ok(Arc::new(Session::new(claims, lifetime, forward)));
        let until = entry.fresh_until(&self.rules);
        self.verdicts.insert(key, Verdict { identity: identity.clone(), metadata, until });
        identity
    }
}
