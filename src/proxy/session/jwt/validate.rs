//! Whether a signed token is for this API, and when. There is no clock here.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::settings::JwtSettings;
use crate::policy::key::claims::{ClaimName, Claims};
use crate::proxy::session::identity::NotLive;

/// How many seconds the issuer's clock may be ahead, so that a new token works at once.
const NBF_LEEWAY: f64 = 60.0;
/// What marks the token that a provider sends to an application to announce a logout (OIDC Back-Channel Logout).
const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";

/// A token's `nbf` and `exp`, in seconds since 1970.
#[derive(Clone, Copy)]
pub(super) struct Validity {
    from: f64,
    until: f64,
}

impl Validity {
    /// `exp` has no leeway, since an entry must not be served to a token that the origin would refuse.
    pub(super) fn check(self, now: SystemTime) -> Result<(), NotLive> {
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        if now >= self.until {
            Err(NotLive::Rejected("the token has expired"))
        } else if now < self.from - NBF_LEEWAY {
            Err(NotLive::Rejected("the token's nbf is still to come"))
        } else {
            Ok(())
        }
    }
}

/// Whether a header's `typ` names this media type (RFC 7515 §4.1.9).
fn is_kind(kind: Option<&str>, wanted: &str) -> bool {
    let short = |name: &str| name.to_ascii_lowercase().trim_start_matches("application/").to_owned();
    kind.is_some_and(|kind| short(kind) == short(wanted))
}

/// `kind` is the `typ` in the token's header.
pub(super) fn validate(
    kind: Option<&str>,
    claims: &Claims,
    settings: &JwtSettings,
) -> Result<Validity, NotLive> {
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
        !is_kind(kind, "logout+jwt") && values["events"].get(LOGOUT_EVENT).is_none(),
        "the token announces a logout",
    )?;
    let has = |(name, value): &(ClaimName, Value)| {
        claims.get(name) == Some(value)
            || (name.as_str() == "typ" && value.as_str().is_some_and(|wanted| is_kind(kind, wanted)))
    };
    require(settings.require.iter().all(has), "a claim does not have the value that jwt.require gives it")?;
    let from = values.get("nbf").map_or(Some(0.0), Value::as_f64);
    let never = (settings.allow_no_exp && values["exp"].is_null()).then_some(f64::INFINITY);
    Ok(Validity {
        from: from.ok_or(NotLive::Rejected("the token's nbf is not a number"))?,
        until: values["exp"]
            .as_f64()
            .or(never)
            .ok_or(NotLive::Rejected("the token has no exp that is a number"))?,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_token_is_live_from_a_minute_before_its_nbf_and_up_to_but_not_at_its_exp() {
        let is_live = |millis| {
            Validity { from: 70.0, until: 80.0 }.check(UNIX_EPOCH + Duration::from_millis(millis)).is_ok()
        };
        assert_eq!([9_999, 10_000, 79_999, 80_000].map(is_live), [false, true, true, false]);
    }
}
