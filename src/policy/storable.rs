//! The one rule for what may be stored, and so for what a waiting request may be given.

use std::time::SystemTime;

use http::{HeaderName, header};

use super::comparison::Change;
use super::exchange::Exchange;
use super::freshness::expiry;
use super::freshness::learning::ChangeHistory;
use super::freshness::lifetimes;
use super::freshness::lifetimes::Lifetimes;
use super::key::claims::is_bound;
use super::key::reuse::{depends_on_cors_origin, is_rewritten_redirect};
use super::key::vary::Vary;
use super::outcome::Reason;
use super::record::entry::Entry;
use super::rules::{Rules, SetCookie};
use crate::clock::Moment;
use crate::http::directives::Directives;
use crate::http::fields::{is_event_stream, is_multipart};

/// How a response may be stored.
#[derive(Clone, Debug)]
pub(crate) struct Storable {
    pub(crate) lifetimes: Lifetimes,
    pub(crate) history: Option<ChangeHistory>,
    /// When the token that it is keyed on expires, which ends it whatever its lifetimes are.
    pub(crate) expires: Option<SystemTime>,
    pub(crate) vary: Vary,
    /// Headers that are not stored, and that only the request which fetched the response gets.
    pub(crate) withheld: Vec<HeaderName>,
    /// Whether the body may be served in another content coding.
    pub(crate) transformable: bool,
}

impl Storable {
    /// Judges a response by its head. `previous` is the entry that it would replace, and
    /// `known_vary` is what the key's responses were known to vary by when it was requested.
    pub(crate) fn of(
        exchange: &Exchange,
        rules: &Rules,
        previous: Option<&Entry>,
        known_vary: &Vary,
    ) -> Result<Self, Reason> {
        let Exchange { request, status, response, .. } = *exchange;
        if is_event_stream(response) || (rules.graphql.is_some() && is_multipart(response)) {
            return Err(Reason::EventStream);
        }
        if is_rewritten_redirect(status, request, rules) {
            return Err(Reason::RewrittenUrl);
        }
        let lifetimes = lifetimes(exchange, rules, previous)?;
        let jwts: Vec<_> = rules.keyed_jwts(&request.headers).collect();
        let expires = expiry::earliest(&jwts);
        if expires.is_some_and(|at| at <= exchange.arrival.wall) {
            return Err(Reason::TokenExpired);
        }
        if jwts.iter().any(is_bound) {
            return Err(Reason::BoundToken);
        }
        let mut vary = Vary::of(response, rules)?;
        // Once a key varies by `Origin` it goes on doing so. Otherwise requests with and without
        // that header would take turns at replacing each other's records.
        if known_vary.contains(&header::ORIGIN) || depends_on_cors_origin(&request.headers, response, rules) {
            vary = vary.with(header::ORIGIN);
        }
        let mut withheld =
            if rules.follows_origin() { Directives::for_shared_cache(response).withheld } else { Vec::new() };
        if response.contains_key(header::SET_COOKIE) && !withheld.contains(&header::SET_COOKIE) {
            match rules.set_cookie {
                SetCookie::Bypass => return Err(Reason::SetCookie),
                SetCookie::Strip => withheld.push(header::SET_COOKIE),
                SetCookie::Store => {}
            }
        }
        let transformable = rules.compress && !Directives::of(response).no_transform;
        Ok(Self { lifetimes, history: None, expires, vary, withheld, transformable })
    }

    /// On a route that learns its `refresh`, carries on the history of the entry that is being replaced.
    pub(crate) fn learn(&mut self, previous: &Entry, change: Change, rules: &Rules, now: Moment) {
        let Some(min) = rules.min_refresh.filter(|_| !rules.follows_origin()) else { return };
        let before = previous.history.as_deref().copied().unwrap_or_default();
        let age = now.since(previous.metadata.stored);
        let history = match change {
            Change::Unchanged => before.after_no_change(age),
            Change::Changed => before.after_change(age, previous.window(rules)),
        };
        // The lifetimes have `min` less its jitter so far. Scaling that keeps the jitter's share.
        let growth = rules.refresh_for(Some(&history)).div_duration_f64(min);
        self.lifetimes.refresh = self.lifetimes.refresh.mul_f64(growth).min(self.lifetimes.ttl);
        self.history = Some(history);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::clock::Moment;
    use crate::policy::exchange::Arrival;
    use crate::policy::rules::Freshness;
    use crate::policy::testing::headers;

    fn lifetimes(
        freshness: Freshness,
        status: u16,
        response: &[(&'static str, &str)],
    ) -> Result<Lifetimes, Reason> {
        let rules = Rules { freshness, jitter: 0.2, ..Rules::default() };
        let exchange = Exchange {
            request: &http::Request::new(()).into_parts().0,
            status: status.try_into().unwrap(),
            response: &headers(response),
            arrival: Arrival {
                now: Moment(0),
                wall: SystemTime::UNIX_EPOCH,
                delay: Duration::ZERO,
                random: 0.5,
            },
        };
        Storable::of(&exchange, &rules, None, &Vary::default()).map(|storable| storable.lifetimes)
    }

    #[test]
    fn jitter_shortens_both_times_by_one_share() {
        let lifetimes = lifetimes(Freshness::Route, 200, &[]).unwrap();
        assert_eq!((lifetimes.ttl.as_secs(), lifetimes.refresh.as_secs()), (3240, 27));
    }

    #[test]
    fn force_overrides_the_origin_but_not_a_star_or_a_cookie() {
        let private = [("cache-control", "no-cache, private")];
        assert_eq!(lifetimes(Freshness::Route, 200, &private), Err(Reason::Private));
        assert!(lifetimes(Freshness::Force, 200, &private).is_ok());
        assert_eq!(lifetimes(Freshness::Force, 200, &[("vary", "*")]), Err(Reason::VaryStar));
        assert_eq!(lifetimes(Freshness::Force, 200, &[("set-cookie", "a=b")]), Err(Reason::SetCookie));
    }

    #[test]
    fn age_spent_elsewhere_comes_off_the_lifetime_and_then_the_stale_window() {
        let aged = |age| {
            let said = [("cache-control", "max-age=60, stale-while-revalidate=30"), ("age", age)];
            let lifetimes = lifetimes(Freshness::Origin, 200, &said).unwrap();
            (lifetimes.refresh.as_secs(), lifetimes.while_refreshing.as_secs())
        };
        assert_eq!(["20", "70", "soon"].map(aged), [(40, 30), (0, 20), (60, 30)]);
    }

    #[test]
    fn a_targeted_field_replaces_cache_control() {
        let said = [("cache-control", "no-store"), ("cdn-cache-control", "max-age=9")];
        assert_eq!(lifetimes(Freshness::Origin, 200, &said).unwrap().refresh.as_secs(), 9);
        assert_eq!(lifetimes(Freshness::Route, 200, &said), Err(Reason::NoStore));
    }
}
