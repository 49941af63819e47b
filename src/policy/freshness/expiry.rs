//! When the credentials that an entry is keyed on stop being valid.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

/// The earliest `exp` among the payloads of the JWTs in a request's key.
///
/// Signatures are not checked. The token is part of the key, so a false `exp` can only shorten the
/// life of its sender's own entries.
pub(crate) fn earliest(jwts: &[Value]) -> Option<SystemTime> {
    jwts.iter().filter_map(expiry).min()
}

fn expiry(claims: &Value) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims["exp"].as_f64()?.max(0.0)).ok()?)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_URL_SAFE_NO_PAD;

    use super::*;
    use crate::policy::headers;
    use crate::policy::rules::{Credentials, Rules};

    fn of_credentials(rules: &Rules, request: &http::HeaderMap) -> Option<SystemTime> {
        earliest(&rules.keyed_jwts(request).collect::<Vec<_>>())
    }

    fn token(claims: &str) -> String {
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims))
    }

    fn seconds(request: &[(&'static str, &str)]) -> Option<u64> {
        let rules = Rules { credentials: Some(Credentials::Partition), ..Rules::default() };
        of_credentials(&rules, &headers(request)).map(|at| at.duration_since(UNIX_EPOCH).unwrap().as_secs())
    }

    #[test]
    fn the_earliest_exp_among_headers_and_cookies_counts() {
        let bearer = format!("Bearer {}", token(r#"{"exp":20}"#));
        let cookie = format!("a=1; jwt=\"{}\"", token(r#"{"exp":10}"#));
        assert_eq!(seconds(&[("authorization", &bearer)]), Some(20));
        assert_eq!(seconds(&[("authorization", &bearer), ("cookie", &cookie)]), Some(10));
    }

    #[test]
    fn a_jwt_in_a_keyed_cookie_or_header_counts_too() {
        let mut rules = Rules::default();
        rules.key.cookies.push("jwt".into());
        rules.key.headers.push("x-jwt".parse().unwrap());
        let jwt = token(r#"{"exp":10}"#);
        for line in [("cookie", &*format!("jwt={jwt}")), ("x-jwt", &jwt), ("x-auth-token", &jwt)] {
            assert_eq!(of_credentials(&rules, &headers(&[line])), Some(UNIX_EPOCH + Duration::from_secs(10)));
        }
    }

    #[test]
    fn other_credentials_do_not_expire() {
        for other in ["opaque".into(), "a.b.c".into(), token("{}"), token("7"), token(r#"{"exp":1e300}"#)] {
            assert_eq!(seconds(&[("authorization", &other)]), None, "{other}");
        }
    }
}
