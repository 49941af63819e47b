//! Decides a response's lifetimes: from the route's settings, or from its headers by RFC 9111.

pub(crate) mod doubt;
pub(crate) mod expiry;
pub(crate) mod learning;
pub(crate) mod lifetimes;

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderName, header};

use self::lifetimes::Lifetimes;
use super::exchange::Exchange;
use super::outcome::Reason;
use super::record::entry::Entry;
use super::rules::{Freshness, LONGEST, NEVER, Rules, answers_one_request};
use crate::http::directives::Directives;
use crate::http::fields::{date, lists};

const X_ACCEL_EXPIRES: HeaderName = HeaderName::from_static("x-accel-expires");
/// The longest heuristic lifetime, however old `Last-Modified` is.
const LONGEST_HEURISTIC: Duration = Duration::from_hours(24);

/// The lifetimes of the entry that a response would become, or why it may have none.
/// `previous` is the entry that it would replace.
pub(crate) fn lifetimes(
    exchange: &Exchange,
    rules: &Rules,
    previous: Option<&Entry>,
) -> Result<Lifetimes, Reason> {
    // An origin may give an error a lifetime, but clients are better off with the previous entry.
    if let (Some(failure), Some(previous)) = (exchange.failure(rules), previous)
        && previous.may_serve_stale(rules, Some(failure.reason), exchange.arrival.now)
    {
        return Err(failure.reason);
    }
    if rules.follows_origin() { by_origin(exchange, rules) } else { by_route(exchange, rules) }
}

fn by_route(exchange: &Exchange, rules: &Rules) -> Result<Lifetimes, Reason> {
    let Exchange { status, response, arrival, .. } = *exchange;
    let ttl = rules.ttl_for(status);
    if ttl.is_zero() {
        return Err(Reason::Status);
    }
    if rules.freshness != Freshness::Force {
        if accel_lifetime(exchange) == Some(Duration::ZERO) {
            return Err(Reason::NoStore);
        }
        for directives in
            [Some(Directives::of(response)), Directives::targeted(response)].into_iter().flatten()
        {
            if directives.no_store {
                return Err(Reason::NoStore);
            } else if directives.private || !directives.withheld.is_empty() {
                return Err(Reason::Private);
            } else if directives.no_cache {
                return Err(Reason::NoCache);
            }
        }
    }
    let share = 1.0 - rules.jitter * arrival.random;
    let jittered = |span: Duration| if span == NEVER { span } else { span.mul_f64(share) };
    Ok(Lifetimes {
        ttl: jittered(ttl),
        refresh: jittered(rules.shortest_refresh().min(ttl)),
        initial_age: exchange.age(),
        while_refreshing: NEVER,
        if_error: NEVER,
        if_unreachable: NEVER,
    })
}

/// RFC 9111 §3 and §4.2, for a shared cache.
fn by_origin(exchange: &Exchange, rules: &Rules) -> Result<Lifetimes, Reason> {
    let directives = Directives::for_shared_cache(exchange.response);
    check_shareable(exchange, rules, &directives)?;
    let is_personal = may_be_personal(exchange, rules, &directives);
    // RFC 9110 §15.1
    let allows_heuristic = directives.public
        || matches!(
            exchange.status.as_u16(),
            200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501
        );
    let for_proxies = accel_lifetime(exchange).filter(|lifetime| lifetime.is_zero() || !is_personal);
    let lifetime = match for_proxies.or_else(|| stated_lifetime(exchange, &directives)) {
        Some(Duration::ZERO) if for_proxies.is_some() => return Err(Reason::NoStore),
        None if !allows_heuristic => return Err(Reason::NoLifetime),
        _ if directives.no_cache && for_proxies.is_none() => Duration::ZERO,
        Some(stated) => stated,
        None if is_personal || has_pragma_no_cache(exchange, &directives) => Duration::ZERO,
        None => heuristic_lifetime(exchange),
    };
    let lifetimes = less_age(lifetime, exchange, rules, &directives);
    let Lifetimes { refresh, while_refreshing, if_error, .. } = lifetimes;
    let has_validator =
        [header::ETAG, header::LAST_MODIFIED].iter().any(|name| exchange.response.contains_key(name));
    if !has_validator && [refresh, while_refreshing, if_error].iter().all(Duration::is_zero) {
        Err(if directives.no_cache { Reason::NoCache } else { Reason::NoLifetime })
    } else if is_personal && lifetime.is_zero() {
        // The next user's request would revalidate it, and a date or a version number can match for anyone.
        Err(Reason::Authorization)
    } else {
        Ok(lifetimes)
    }
}

/// A page made for a cookie or a token may be that user's own, unless it is public or varies by them.
/// It is shared only for a lifetime that the origin states.
fn may_be_personal(exchange: &Exchange, rules: &Rules, directives: &Directives) -> bool {
    let is_unkeyed = |name: &HeaderName| {
        exchange.request.headers.contains_key(name) && !lists(exchange.response, header::VARY, name.as_str())
    };
    rules.credentials.is_none()
        && !directives.public
        && (is_unkeyed(&header::COOKIE) || rules.credential_headers.iter().any(is_unkeyed))
}

fn check_shareable(exchange: &Exchange, rules: &Rules, directives: &Directives) -> Result<(), Reason> {
    let allows_credentials = directives.public || directives.must_revalidate || directives.s_maxage.is_some();
    if answers_one_request(exchange.status)
        || (directives.must_understand && exchange.status.canonical_reason().is_none())
    {
        Err(Reason::Status)
    } else if directives.no_store && !directives.must_understand {
        Err(Reason::NoStore) // §5.2.2.3
    } else if directives.private {
        Err(Reason::Private) // §5.2.2.7
    } else if rules.credentials.is_none()
        && !allows_credentials
        && rules.has_credentials(&exchange.request.headers)
    {
        Err(Reason::Authorization) // §3.5
    } else {
        Ok(())
    }
}

/// The lifetime in nginx's `X-Accel-Expires`: a number of seconds, or `@` and a Unix time.
fn accel_lifetime(exchange: &Exchange) -> Option<Duration> {
    let text = exchange.response.get(X_ACCEL_EXPIRES)?.to_str().ok()?.trim();
    let seconds = |digits: &str| digits.parse().ok().map(Duration::from_secs);
    let lifetime = match text.strip_prefix('@') {
        Some(end) => seconds(end)?.saturating_sub(exchange.arrival.wall.duration_since(UNIX_EPOCH).ok()?),
        None => seconds(text)?,
    };
    Some(lifetime.min(LONGEST))
}

/// §4.2.1. `CDN-Cache-Control` overrides `Expires` as well as `Cache-Control` (RFC 9213 §2.2).
fn stated_lifetime(exchange: &Exchange, directives: &Directives) -> Option<Duration> {
    directives.s_maxage.or(directives.max_age).or_else(|| {
        let expires = date(exchange.response.get(header::EXPIRES).filter(|_| !directives.is_targeted)?);
        // §5.3: a date that cannot be read is in the past.
        Some(expires.and_then(|at| at.duration_since(exchange.date()).ok()).unwrap_or_default())
    })
}

/// §5.4: `Pragma` predates `Cache-Control`, and a server that sends only it still means it.
fn has_pragma_no_cache(exchange: &Exchange, directives: &Directives) -> bool {
    !directives.is_targeted
        && !exchange.response.contains_key(header::CACHE_CONTROL)
        && lists(exchange.response, header::PRAGMA, "no-cache")
}

/// §4.2.2: a tenth of the time since the last change.
fn heuristic_lifetime(exchange: &Exchange) -> Duration {
    let modified = exchange.response.get(header::LAST_MODIFIED).and_then(date);
    let unchanged = modified.and_then(|at| exchange.date().duration_since(at).ok());
    (unchanged.unwrap_or_default() / 10).min(LONGEST_HEURISTIC)
}

/// Takes the age that a response arrived with off its freshness `lifetime`, and then off its stale
/// windows. The route's `ttl` is how long the entry is kept once it is stale.
fn less_age(lifetime: Duration, exchange: &Exchange, rules: &Rules, directives: &Directives) -> Lifetimes {
    // §4.2.3. `Date` has whole seconds, so a fraction of apparent age is only rounding.
    let apparent = exchange.arrival.wall.duration_since(exchange.date()).unwrap_or_default();
    let initial_age = Duration::from_secs(apparent.as_secs()).max(exchange.age() + exchange.arrival.delay);
    // An origin may take longer to answer than its own lifetime. That response is fresh for an instant,
    // so that the requests which waited for it share it, and do not each fetch another as old.
    let was_fresh_when_sent =
        lifetime > exchange.age() && initial_age == exchange.age() + exchange.arrival.delay;
    let refresh = lifetime.saturating_sub(initial_age).max(Duration::from_micros(was_fresh_when_sent.into()));
    let already_stale = initial_age.saturating_sub(lifetime);
    let window = |allowed: Option<Duration>| match allowed {
        Some(span) if !directives.forbid_stale() => span.saturating_sub(already_stale),
        _ => Duration::ZERO,
    };
    // §4.2.4 lets a cache that cannot reach the origin serve stale without limit. That is not done
    // for a response that was never fresh, since it may be one user's own.
    let if_disconnected = (!lifetime.is_zero()).then_some(NEVER);
    Lifetimes {
        ttl: refresh.saturating_add(rules.ttl),
        refresh,
        initial_age,
        while_refreshing: window(directives.stale_while_revalidate),
        if_error: window(directives.stale_if_error),
        if_unreachable: window(directives.stale_if_error.or(if_disconnected)),
    }
}
