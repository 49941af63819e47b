//! The one rule for what may be stored, and so for what a waiter may be handed.

use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode, header};

use super::directives::Directives;
use super::fields::{is_event_stream, lists, retry_after};
use super::freshness::{Arrival, Lifetimes, guessed_lifetime, is_negative, stated_lifetime};
use super::graphql;
use super::outcome::{Failure, Reason};
use super::rules::{Freshness, Rules, SetCookie};
use super::vary::Vary;

/// The terms on which an answer may be shared.
#[derive(Debug)]
pub(crate) struct Terms {
    pub(crate) lifetimes: Lifetimes,
    pub(crate) vary: Vary,
    /// Fields that only the request which fetched the answer may see.
    pub(crate) withheld: Vec<HeaderName>,
    /// Whether the body may be served in another content coding.
    pub(crate) transformable: bool,
}

/// The head of an answer, with the request that drew it.
pub(crate) struct Exchange<'a> {
    pub(crate) request: &'a HeaderMap,
    pub(crate) status: StatusCode,
    pub(crate) response: &'a HeaderMap,
    pub(crate) arrival: Arrival,
}

impl Exchange<'_> {
    /// Whether the status alone makes this a failed fetch.
    pub(crate) fn failure(&self, rules: &Rules) -> Option<Failure> {
        let reason = match self.status.as_u16() {
            _ if rules.error_if.status.contains(&self.status) => Reason::ErrorIf,
            408 | 429 | 500.. => Reason::OriginError,
            _ => return None,
        };
        Some(Failure::answered(reason, self.status, retry_after(self.response, self.arrival.wall)))
    }

    pub(crate) fn terms(&self, rules: &Rules) -> Result<Terms, Reason> {
        if is_event_stream(self.response) {
            return Err(Reason::EventStream);
        }
        let directives = Directives::of(self.response);
        let transformable = rules.compress && !directives.no_transform;
        let targeted = Directives::targeted(self.response);
        let (lifetimes, mut withheld) = if rules.follows_origin() {
            let is_targeted = targeted.is_some();
            let directives = targeted.unwrap_or(directives);
            (self.lifetimes_by_origin(rules, &directives, is_targeted)?, directives.withheld)
        } else {
            (self.lifetimes_by_route(rules, &[Some(directives), targeted])?, Vec::new())
        };
        let vary = Vary::of(self.response, rules.compress)?;
        if self.response.contains_key(header::SET_COOKIE) && !withheld.contains(&header::SET_COOKIE) {
            match rules.set_cookie {
                SetCookie::Bypass => return Err(Reason::SetCookie),
                SetCookie::Strip => withheld.push(header::SET_COOKIE),
                SetCookie::Store => {}
            }
        }
        Ok(Terms { lifetimes, vary, withheld, transformable })
    }

    fn lifetimes_by_route(&self, rules: &Rules, said: &[Option<Directives>; 2]) -> Result<Lifetimes, Reason> {
        let listed =
            matches!(self.status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308) || is_negative(self.status);
        if !listed || rules.ttl_for(self.status).is_zero() {
            return Err(Reason::Status);
        }
        for directives in said.iter().flatten().filter(|_| rules.freshness != Freshness::Force) {
            if directives.no_store {
                return Err(Reason::NoStore);
            } else if directives.private || !directives.withheld.is_empty() {
                return Err(Reason::Private);
            } else if directives.no_cache {
                return Err(Reason::NoCache);
            }
        }
        Ok(Lifetimes::by_route(rules, self.status, self.response, self.arrival))
    }

    /// RFC 9111 §3, for a shared cache.
    fn lifetimes_by_origin(
        &self,
        rules: &Rules,
        directives: &Directives,
        targeted: bool,
    ) -> Result<Lifetimes, Reason> {
        let status = self.status.as_u16();
        // These answer one request's range or condition; RFC 6585 rules out the last four.
        let partial = matches!(status, 100..200 | 206 | 304 | 412 | 416 | 428 | 429 | 431 | 511);
        if partial || (directives.must_understand && self.status.canonical_reason().is_none()) {
            return Err(Reason::Status);
        }
        // §5.2.2.3
        if directives.no_store && !directives.must_understand {
            return Err(Reason::NoStore);
        }
        // §5.2.2.7
        if directives.private {
            return Err(Reason::Private);
        }
        // §3.5
        let shared = directives.public || directives.must_revalidate || directives.s_maxage.is_some();
        if rules.credentials.is_none() && !shared && rules.has_credentials(self.request) {
            return Err(Reason::Authorization);
        }
        // RFC 9110 §15.1
        let guessable = matches!(status, 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501);
        // §5.4: from before `Cache-Control`, and still sent by servers that mean it.
        let pragma = !targeted
            && !self.response.contains_key(header::CACHE_CONTROL)
            && lists(self.response, header::PRAGMA, "no-cache");
        // A page made for a cookie may be that user's own, so it is shared only on the origin's word.
        let is_personal = rules.credentials.is_none()
            && self.request.contains_key(header::COOKIE)
            && !directives.public
            && !lists(self.response, header::VARY, "cookie");
        let lifetime = match stated_lifetime(directives, targeted, self.response, self.arrival) {
            None if !guessable && !directives.public => return Err(Reason::NoLifetime),
            _ if directives.no_cache => Duration::ZERO,
            Some(stated) => stated,
            None if pragma || is_personal => Duration::ZERO,
            None => guessed_lifetime(self.response, self.arrival),
        };
        let lifetimes = Lifetimes::by_origin(rules, lifetime, directives, self.response, self.arrival);
        let has_validator =
            [header::ETAG, header::LAST_MODIFIED].iter().any(|name| self.response.contains_key(name));
        if is_personal && has_validator && lifetime.is_zero() && lifetimes.while_refreshing.is_zero() {
            // The next user's request would revalidate it, and a date or a version number can match for anyone.
            Err(Reason::Authorization)
        } else if has_validator
            || [lifetimes.refresh, lifetimes.while_refreshing, lifetimes.if_error]
                .iter()
                .any(|span| !span.is_zero())
        {
            Ok(lifetimes)
        } else {
            Err(if directives.no_cache { Reason::NoCache } else { Reason::NoLifetime })
        }
    }
}

impl Rules {
    /// Whether only the body can tell a good answer from a failed one.
    pub(crate) fn inspects_body(&self) -> bool {
        self.graphql || self.error_if.json.is_some()
    }

    pub(crate) fn is_error_body(&self, body: &[u8]) -> bool {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let Ok(json) = serde_json::from_slice::<serde_json::Value>(body) else { return false };
        let matches = |(pointer, wanted): &(String, Option<serde_json::Value>)| {
            json.pointer(pointer)
                .is_some_and(|found| wanted.as_ref().map_or(!found.is_null(), |value| value == found))
        };
        self.error_if.json.as_ref().is_some_and(matches) || (self.graphql && graphql::has_errors(&json))
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::policy::headers;

    fn lifetimes(
        freshness: Freshness,
        status: u16,
        response: &[(&'static str, &str)],
    ) -> Result<Lifetimes, Reason> {
        let rules = Rules { freshness, jitter: 0.2, ..Rules::default() };
        let arrival = Arrival { wall: SystemTime::UNIX_EPOCH, delay: Duration::ZERO, random: 0.5 };
        let status = StatusCode::from_u16(status).unwrap();
        let exchange = Exchange { request: &HeaderMap::new(), status, response: &headers(response), arrival };
        exchange.terms(&rules).map(|terms| terms.lifetimes)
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
