//! What became of a request. One value feeds the headers, the metrics and the log.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode};

use super::rules::NEVER;
use crate::clock::seconds_rounded_up;
use crate::http::number::header_value;
use crate::purge::tags::TooManyTags;

macro_rules! status {
    ($($text:literal),*) => {
        const { HeaderValue::from_static(concat!("herdless; ", $($text),*)) }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    Memory,
    Redis,
}

impl Tier {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Redis => "redis",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Hit(Tier),
    Stale(Tier),
    /// Served by another request's fill.
    Waited(Tier),
    /// Fetched where there was no entry.
    Miss,
    /// Fetched where there was no entry, and passed on before it was whole.
    Streamed,
    /// Fetched to replace a stale entry.
    Refreshed,
    /// The origin said that the stale entry is still good.
    Revalidated,
    Uncached(Reason),
}

impl Outcome {
    /// The values of the `outcome` label.
    pub(crate) const NAMES: [&str; 10] =
        ["memory", "redis", "stale", "waited", "miss", "refresh", "pass", "failed", "refused", "purge"];

    /// The names of the outcomes that spared the origin. They come first in [`Self::NAMES`].
    pub(crate) const HITS: &[&str] = Self::NAMES.split_at(Self::Miss.index()).0;

    /// Its name, and the name of the reason if it was not cached, as logs and traces have them.
    pub(crate) fn labels(self) -> (&'static str, Option<&'static str>) {
        let reason = if let Self::Uncached(reason) = self { Some(reason.name()) } else { None };
        (Self::NAMES[self.index()], reason)
    }

    /// Its place in [`Self::NAMES`].
    pub(crate) const fn index(self) -> usize {
        match self {
            Self::Hit(Tier::Memory) => 0,
            Self::Hit(Tier::Redis) => 1,
            Self::Stale(_) => 2,
            Self::Waited(_) => 3,
            Self::Miss | Self::Streamed => 4,
            Self::Refreshed | Self::Revalidated => 5,
            Self::Uncached(reason) => match reason.class() {
                Class::Bypass | Class::Unstorable => 6,
                Class::Failed => 7,
                Class::Refused => 8,
                Class::Purge => 9,
            },
        }
    }

    pub(crate) fn spared_the_origin(self) -> bool {
        matches!(self, Self::Hit(_) | Self::Stale(_) | Self::Waited(_))
    }

    /// The `Cache-Status` header (RFC 9211). For a stale hit, the caller adds the `ttl` parameter.
    pub(crate) fn cache_status(self) -> HeaderValue {
        match self {
            Self::Hit(Tier::Memory) | Self::Stale(Tier::Memory) => status!("hit; detail=memory"),
            Self::Hit(Tier::Redis) | Self::Stale(Tier::Redis) => status!("hit; detail=redis"),
            Self::Waited(Tier::Memory) => status!("fwd=uri-miss; collapsed; detail=memory"),
            Self::Waited(Tier::Redis) => status!("fwd=uri-miss; collapsed; detail=redis"),
            Self::Miss => status!("fwd=uri-miss; stored; detail=origin"),
            Self::Streamed => status!("fwd=uri-miss; detail=origin"),
            Self::Refreshed => status!("fwd=stale; stored; detail=origin"),
            Self::Revalidated => status!("fwd=stale; fwd-status=304; stored; detail=origin"),
            Self::Uncached(reason) => reason.cache_status(),
        }
    }

    /// `left` is the time that the entry has left.
    pub(crate) fn ttl(self, left: Duration) -> Ttl {
        match self {
            Self::Miss | Self::Streamed | Self::Uncached(_) => Ttl::None,
            Self::Refreshed | Self::Revalidated => Ttl::Void,
            _ if left == NEVER => Ttl::Never,
            _ => Ttl::Left(left),
        }
    }
}

/// Where a response came from, as the `X-Cache-Ttl` header tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// Nothing was cached, so this call fetched it.
    None,
    /// The cached copy was stale, and this call fetched the new one.
    Void,
    /// It came from the cache, where it has this long left.
    Left(Duration),
    /// It came from the cache, where it does not expire.
    Never,
}

/// As in the header: `None`, `Void`, the seconds left, or `-1`.
impl std::fmt::Display for Ttl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.header().to_str().unwrap_or_default())
    }
}

impl Ttl {
    pub(crate) fn header(self) -> HeaderValue {
        match self {
            Self::None => const { HeaderValue::from_static("None") },
            Self::Void => const { HeaderValue::from_static("Void") },
            Self::Never => const { HeaderValue::from_static("-1") },
            Self::Left(left) => header_value(seconds_rounded_up(left).max(1)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Something about the request ruled the cache out.
    Bypass,
    /// Something about the origin's response ruled storing out.
    Unstorable,
    /// There was no good response.
    Failed,
    /// The proxy turned the request away.
    Refused,
    /// The request was a purge, which the proxy carried out.
    Purge,
}

macro_rules! reasons {
    ($($class:ident $forward:literal { $($reason:ident $name:literal $advice:literal)* })*) => {
        /// Why a response did not come from the cache or go into it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Reason { $($($reason,)*)* }

        impl Reason {
            pub(crate) const ALL: &[Self] = &[$($(Self::$reason,)*)*];

            pub(crate) fn name(self) -> &'static str {
                match self { $($(Self::$reason => $name,)*)* }
            }

            /// For the operator: what happened, and the setting that changes it.
            pub(crate) fn advice(self) -> &'static str {
                match self { $($(Self::$reason => $advice,)*)* }
            }

            pub(crate) const fn class(self) -> Class {
                match self { $($(Self::$reason => Class::$class,)*)* }
            }

            fn cache_status(self) -> HeaderValue {
                match self { $($(Self::$reason => status!($forward, "detail=", $name),)*)* }
            }
        }
    };
}

reasons! {
    Bypass "fwd=bypass; " {
        CacheOff "cache-off" "the route has cache = false"
        Shadow "shadow" "the route is in shadow mode; `herdless advise` says what caching it would do"
        Method "method" "the method is not in cache_methods, or a GET came with a body"
        Credentials "credentials" "the request has one of credential_headers; set credentials = \"partition\" to cache per user, or \"ignore\" to share"
        AmbiguousPath "ambiguous-path" "origins differ over %2F, ;, \\ and a leading //, and this path has another route if read their way; cover both with one {*rest} route"
        MissingClaim "missing-claim" "the request lacks a claim that key.claims or a tag needs, or one for a forward header that is keyed or in the origin's Vary"
        TokenNotLive "token-not-live" "the route caches by claims, and the token is expired, forged, logged out or was refused by the origin; explain with the request's header says which"
        TokenUnchecked "token-unchecked" "the source in [session] cannot say whether the token is live: Redis is away, the lookup failed or the JWKS has not been read"
        BoundToken "bound-token" "the token has a cnf claim, and only the origin can check the proof that goes with it"
        NotAuthorized "not-authorized" "the route's authorize.path gave the request no 2xx, or not every value in authorize.key; explain with the request's headers says which"
        AmbiguousToken "ambiguous-token" "the request has two different tokens, and the origin may go by either"
        Upgrade "upgrade" "a WebSocket is tunnelled, never cached"
        NotAQuery "not-a-query" "with graphql = true only operations that parse as a query are cached"
        RequestTooLarge "request-too-large" "the request's body is over max_body"
    }
    Unstorable "fwd=miss; " {
        Status "status" "this status is not stored; 404 and 410 need negative_ttl above 0, and others need status_ttl or freshness = \"origin\""
        NoStore "no-store" "the origin said Cache-Control: no-store or X-Accel-Expires: 0; if the response is the same for everyone, freshness = \"force\" overrides it"
        Private "private" "the origin said Cache-Control: private; if the response is the same for everyone, freshness = \"force\" overrides it"
        NoCache "no-cache" "the origin said Cache-Control: no-cache; if the response is the same for everyone, freshness = \"force\" overrides it"
        VaryStar "vary-star" "the origin said Vary: *, which no setting overrides"
        SetCookie "set-cookie" "the response sets a cookie; set_cookie = \"strip\" stores it without"
        Authorization "authorization" "the response to a request with credentials is not marked public; set credentials = \"partition\" to cache per user"
        TokenExpired "token-expired" "the request's JWT had expired by the end of the fetch"
        Unconfirmed "unconfirmed" "the request's claims or permissions changed, or could not be read again, by the end of the fetch"
        RewrittenUrl "rewritten-url" "a redirect is not cached for a URL that key.ignore_query, key.only_query or key.sort_query changes, since it may point at the same key"
        NoLifetime "no-lifetime" "the origin gave no lifetime and no validator; freshness = \"route\" uses the route's own"
        TooLarge "too-large" "the body is over max_body"
        NotJson "not-json" "the route is for GraphQL or takes tags from the JSON of the request or the response, and that is not JSON"
        MissingValue "missing-value" "the request has no value for one of the route's cache_requires"
        TooManyTags "too-many-tags" "the response has over 10,000 tags, or over 1 MiB of them; tag a long list as a whole"
        EventStream "event-stream" "an event stream, a multipart GraphQL response, or a response with X-Accel-Buffering: no, is relayed, never cached"
        BuffersFull "buffers-full" "too many bodies were being buffered at once; lower max_body or max_concurrency"
    }
    Failed "fwd=miss; " {
        OriginError "origin-error" "the origin answered 408, 429 or 5xx"
        ErrorIf "error-if" "the response matched error_if, or was a GraphQL response with errors"
        Unreachable "unreachable" "no connection to the origin could be made; check the upstream's url and ca"
        Timeout "timeout" "the origin took longer than the upstream's timeout"
        CutOff "cut-off" "the origin's response broke off, was not HTTP, or had over 1000 headers"
        Backoff "backoff" "a fetch of this key has just failed, so it is left alone for error_backoff"
        Overloaded "overloaded" "the upstream's max_concurrency or rate was reached, and so was max_queue or queue_timeout; or a slow upload was over max_slow_clients"
        BreakerOpen "breaker-open" "the origin is failing, so calls are held back until a probe succeeds"
    }
    Refused "" {
        BadRequest "bad-request" "the request was malformed, had a dot segment or too many interpretations in its path, or did not name one Host"
        UriTooLong "uri-too-long" "the URL is over 16 KiB"
        SlowRequest "slow-request" "the client stopped sending its body"
        ClientGone "client-gone" "the client hung up before the response began"
        MethodNotAllowed "method-not-allowed" "the method is not in allow_methods"
        RateLimited "rate-limited" "the client is over the route's rate_limit"
        NoSession "no-session" "the route has session = \"required\" and the request has no live token"
        SessionUnavailable "session-unavailable" "the route has session = \"required\", and Redis is away, the lookup failed or the JWKS has not been read"
        UnknownId "unknown-id" "the id is not in the route's bloom list"
        UnknownQuery "unknown-query" "the hash of a persisted query is not known yet, so its client is asked for the text"
        PurgeForbidden "purge-forbidden" "the client is not in server.purge_from, or came through a proxy that is not in server.trusted_proxies"
        BadPurge "bad-purge" "the purge names nothing or too much, or has a pattern that is not literal alternatives or a prefix"
    }
    Purge "" {
        Purge "purge" "the request was a purge from a client in server.purge_from"
    }
}

impl Reason {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.name() == name)
    }

    /// The status of the response that the proxy makes for it.
    fn status(self) -> StatusCode {
        match self {
            Self::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Self::Overloaded | Self::BreakerOpen | Self::SessionUnavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::BadRequest | Self::BadPurge => StatusCode::BAD_REQUEST,
            Self::UriTooLong => StatusCode::URI_TOO_LONG,
            Self::SlowRequest => StatusCode::REQUEST_TIMEOUT,
            // Nobody receives this. It is the status that nginx has made usual in logs.
            Self::ClientGone => StatusCode::from_u16(499).unwrap_or(StatusCode::BAD_REQUEST),
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::NoSession => StatusCode::UNAUTHORIZED,
            Self::PurgeForbidden => StatusCode::FORBIDDEN,
            Self::UnknownId => StatusCode::NOT_FOUND,
            _ => StatusCode::BAD_GATEWAY,
        }
    }

    /// Whether this instance held the call back itself, in which case the origin never saw it.
    pub(crate) fn is_local(self) -> bool {
        matches!(self, Self::Overloaded | Self::BreakerOpen | Self::ClientGone)
    }
}

/// A request that the proxy has to answer with an error of its own.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) reason: Reason,
    pub(crate) status: StatusCode,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Failure {
    /// For a response from the origin that counts as a failed fetch. A status below 400 becomes 502.
    pub(crate) fn answered(reason: Reason, status: StatusCode, retry_after: Option<Duration>) -> Self {
        let status = if status.as_u16() < 400 { StatusCode::BAD_GATEWAY } else { status };
        Self { reason, status, retry_after, cause: None }
    }

    pub(crate) fn caused(reason: Reason, cause: impl Into<tower::BoxError>) -> Self {
        Self { cause: Some(cause.into().into()), ..reason.into() }
    }

    pub(crate) fn retry_after(reason: Reason, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..reason.into() }
    }
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self::answered(reason, reason.status(), None)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}: {}", self.status.as_u16(), self.reason.name(), self.reason.advice())?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, " ({cause})"))
    }
}

impl From<TooManyTags> for Reason {
    fn from(_: TooManyTags) -> Self {
        Self::TooManyTags
    }
}
