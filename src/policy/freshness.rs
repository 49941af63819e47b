//! How long an answer lives: by the route's times, or by RFC 9111 §4.2.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};

use super::directives::Directives;
use super::fields::{date, delta_seconds, list};
use super::rules::{NEVER, Rules};

/// The longest lifetime guessed from `Last-Modified`.
const LONGEST_GUESS: Duration = Duration::from_hours(24);

/// An entry's times. `ttl` and `refresh` count from when it was stored, the windows from `refresh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lifetimes {
    pub(crate) ttl: Duration,
    pub(crate) refresh: Duration,
    /// How old the answer already was.
    pub(crate) initial_age: Duration,
    pub(crate) while_refreshing: Duration,
    pub(crate) if_error: Duration,
    pub(crate) if_unreachable: Duration,
}

/// What the clocks and the dice said when an answer arrived.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) wall: SystemTime,
    /// From sending the request to the answer's head.
    pub(crate) delay: Duration,
    /// Between 0 and 1.
    pub(crate) random: f64,
}

pub(crate) fn is_negative(status: StatusCode) -> bool {
    matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}

impl Rules {
    pub(crate) fn ttl_for(&self, status: StatusCode) -> Duration {
        if is_negative(status) { self.negative_ttl } else { self.ttl }
    }
}

impl Lifetimes {
    pub(crate) fn by_route(
        rules: &Rules,
        status: StatusCode,
        response: &HeaderMap,
        arrival: Arrival,
    ) -> Self {
        let share = 1.0 - rules.jitter * arrival.random;
        let shortened = |span: Duration| if span == NEVER { span } else { span.mul_f64(share) };
        let ttl = rules.ttl_for(status);
        Self {
            ttl: shortened(ttl),
            refresh: shortened(rules.refresh.min(ttl)),
            initial_age: age(response),
            while_refreshing: NEVER,
            if_error: NEVER,
            if_unreachable: NEVER,
        }
    }

    /// `lifetime` is the answer's freshness lifetime. The route's `ttl` is how long it is kept after that.
    pub(crate) fn by_origin(
        rules: &Rules,
        lifetime: Duration,
        directives: &Directives,
        response: &HeaderMap,
        arrival: Arrival,
    ) -> Self {
        // §4.2.3. `Date` has whole seconds, so a fraction of apparent age is only rounding.
        let apparent = arrival.wall.duration_since(sent_at(response, arrival)).unwrap_or_default();
        let initial_age = Duration::from_secs(apparent.as_secs()).max(age(response) + arrival.delay);
        let refresh = lifetime.saturating_sub(initial_age);
        let already_stale = initial_age.saturating_sub(lifetime);
        let window = |allowed: Option<Duration>| match allowed {
            Some(span) if !directives.forbid_stale() => span.saturating_sub(already_stale),
            _ => Duration::ZERO,
        };
        Self {
            ttl: refresh.saturating_add(rules.ttl),
            refresh,
            initial_age,
            while_refreshing: window(directives.stale_while_revalidate),
            if_error: window(directives.stale_if_error),
            // §4.2.4: a disconnected cache may serve stale, unless the origin has said how far.
            // An answer that was never fresh may be one user's own.
            if_unreachable: window(directives.stale_if_error.or((!lifetime.is_zero()).then_some(NEVER))),
        }
    }
}

/// §4.2.1. `Expires` is not consulted when the directives came from `CDN-Cache-Control`.
pub(crate) fn stated_lifetime(
    directives: &Directives,
    targeted: bool,
    response: &HeaderMap,
    arrival: Arrival,
) -> Option<Duration> {
    directives.s_maxage.or(directives.max_age).or_else(|| {
        let expires = date(response.get(header::EXPIRES).filter(|_| !targeted)?);
        // §5.3: a date that cannot be read is in the past.
        Some(expires.and_then(|at| at.duration_since(sent_at(response, arrival)).ok()).unwrap_or_default())
    })
}

/// §4.2.2: a tenth of the time since the last change.
pub(crate) fn guessed_lifetime(response: &HeaderMap, arrival: Arrival) -> Duration {
    let modified = response.get(header::LAST_MODIFIED).and_then(date);
    let unchanged = modified.and_then(|at| sent_at(response, arrival).duration_since(at).ok());
    (unchanged.unwrap_or_default() / 10).min(LONGEST_GUESS)
}

fn sent_at(response: &HeaderMap, arrival: Arrival) -> SystemTime {
    response.get(header::DATE).and_then(date).unwrap_or(arrival.wall)
}

/// §5.1: the first member counts, and an invalid one is ignored.
fn age(response: &HeaderMap) -> Duration {
    list(response, header::AGE).next().and_then(delta_seconds).unwrap_or_default()
}
