//! Whether a signed token is for this API, and when. There is no clock here.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::settings::JwtSettings;
use crate::policy::freshness::claims_lifetime::ClaimsLifetime;
use crate::policy::key::claims::Claims;
use crate::proxy::session::identity::NotLive;

/// A token's `nbf` and `exp`, in seconds since 1970.
#[derive(Clone, Copy)]
pub(super) struct Validity {
    from: f64,
    until: f64,
}

impl Validity {
    pub(super) fn lifetime(self) -> ClaimsLifetime {
        let end = Duration::try_from_secs_f64(self.until).ok().and_then(|span| UNIX_EPOCH.checked_add(span));
        end.map_or(ClaimsLifetime::Unknown, ClaimsLifetime::Until)
    }

    /// There is no leeway, since an entry must not be served to a token that the origin would refuse.
    pub(super) fn check(self, now: SystemTime) -> Result<(), NotLive> {
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        if now >= self.until {
            Err(NotLive::Rejected("the token has expired"))
        } else if now < self.from {
            Err(NotLive::Rejected("the token's nbf is still to come"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn validate(claims: &Claims, settings: &JwtSettings) -> Result<Validity, NotLive> {
    let require = |holds: bool, otherwise| holds.then_some(()).ok_or(NotLive::Rejected(otherwise));
    let is_listed = |list: &[String], value: &Value| list.iter().any(|listed| value == listed);
    let JwtSettings { issuers, audiences, .. } = settings;
    let values = &claims.values;
    let named_audiences =
        values["aud"].as_array().map_or(std::slice::from_ref(&values["aud"]), Vec::as_slice);
    require(issuers.is_empty() || is_listed(issuers, &values["iss"]), "the token's iss is not jwt.issuer")?;
    require(
        audiences.is_empty() || named_audiences.iter().any(|named| is_listed(audiences, named)),
        "the token's aud does not name jwt.audience",
    )?;
    require(
        settings.require.iter().all(|(name, value)| claims.get(name) == Some(value)),
        "a claim does not have the value that jwt.require gives it",
    )?;
    let from = values.get("nbf").map_or(Some(0.0), Value::as_f64);
    Ok(Validity {
        from: from.ok_or(NotLive::Rejected("the token's nbf is not a number"))?,
        until: values["exp"].as_f64().ok_or(NotLive::Rejected("the token has no exp that is a number"))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_live_from_its_nbf_and_up_to_but_not_at_its_exp() {
        let is_live = |millis| {
            Validity { from: 10.0, until: 20.0 }.check(UNIX_EPOCH + Duration::from_millis(millis)).is_ok()
        };
        assert_eq!([9_999, 10_000, 19_999, 20_000].map(is_live), [false, true, true, false]);
    }
}
