//! What a live token says about its user, and the names that settings pick it out by.

use std::fmt;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

use crate::http::json::{Json, pointer_steps};

/// From here up, neighbouring integers are one and the same `f64`.
const FIRST_INEXACT: f64 = 9_007_199_254_740_992.0;

/// The claims that say what a token may do, in RFC 9068's spelling and in that of Entra and Okta.
const SCOPES: [&str; 2] = ["scope", "scp"];
/// The claim that binds a token to a key or a certificate (RFC 9449, RFC 8705).
const CONFIRMATION: &str = "cnf";

/// Whether a token with these claims is good only with a proof, which only the origin can check.
pub(crate) fn is_bound(claims: &Value) -> bool {
    !claims[CONFIRMATION].is_null()
}

/// A claim's whole name, such as `https://example.com/org`, or a JSON pointer, such as `/org/id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClaimName {
    text: String,
    /// The steps from the top of the claims down to the value. There is at least one.
    steps: Vec<String>,
}

impl ClaimName {
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.into(), steps: pointer_steps(text).unwrap_or_else(|| vec![text.into()]) }
    }

    /// The claims that matter whether or not a setting names them.
    pub(crate) fn always_read<'a>() -> &'a [Self] {
        static NAMES: LazyLock<[ClaimName; 3]> =
            LazyLock::new(|| [SCOPES[0], SCOPES[1], CONFIRMATION].map(ClaimName::new));
        &*NAMES
    }

    pub(crate) fn steps(&self) -> &[String] {
        &self.steps
    }

    /// The name as it was written.
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// The top-level claim that holds the value.
    pub(crate) fn field(&self) -> &str {
        &self.steps[0]
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.steps.len() > 1
    }

    /// Whether the two name one value, or this names a value that has the other inside it.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.steps.starts_with(&self.steps)
    }
}

impl fmt::Display for ClaimName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Debug)]
pub(crate) struct Claims {
    pub(crate) values: Value,
    /// What stood before the token in its header, such as `Bearer `. An origin may take a token in
    /// another scheme for no token at all, and its answer must not become that of the token's tenant.
    pub(crate) scheme: Box<str>,
}

impl Claims {
    /// The claim's value, unless it could be that of users who have nothing in common: null, or a
    /// number so large that parsing it has lost digits.
    pub(crate) fn get(&self, name: &ClaimName) -> Option<&Value> {
        self.find(name).filter(|value| !value.is_null())
    }

    /// Whether the claim is there, if only as null.
    pub(crate) fn has(&self, name: &ClaimName) -> bool {
        self.find(name).is_some()
    }

    pub(super) fn scopes(&self) -> impl Iterator<Item = (&str, &Value)> {
        SCOPES.into_iter().filter_map(|name| Some((name, self.values.get(name)?)))
    }

    fn find(&self, name: &ClaimName) -> Option<&Value> {
        let value = name.steps.iter().try_fold(&self.values, |value, step| match value {
            Value::Array(members) => members.get(step.parse::<usize>().ok()?),
            _ => value.get(step),
        })?;
        is_exact(value).then_some(value)
    }
}

/// The header and the payload of a JWT. Its signature is not checked.
pub(crate) fn jwt_parts(token: &[u8]) -> Option<(Value, Value)> {
    let [header, payload, _signature] = token.splitn(4, |&byte| byte == b'.').collect::<Vec<_>>()[..] else {
        return None;
    };
    let decode = |part| Json::parse(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()?.to_tree();
    Some((decode(header)?, decode(payload)?))
}

fn is_exact(value: &Value) -> bool {
    match value {
        Value::Number(number) => !number.is_f64() || number.as_f64().is_some_and(|n| n.abs() < FIRST_INEXACT),
        Value::Array(members) => members.iter().all(is_exact),
        Value::Object(fields) => fields.values().all(is_exact),
        Value::Null | Value::Bool(_) | Value::String(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(json: &str, name: &str) -> Option<String> {
        let claims = Claims { values: serde_json::from_str(json).unwrap(), scheme: "".into() };
        claims.get(&ClaimName::new(name)).map(Value::to_string)
    }

    #[test]
    fn a_claim_is_named_whole_or_by_a_pointer() {
        let json = r#"{"https://a.test/org": 1, "org.id": 2, "org": {"id": 3, "a/b": [4]}}"#;
        let found = ["https://a.test/org", "org.id", "/org/id", "/org/a~1b/0"].map(|name| get(json, name));
        assert_eq!(found.map(Option::unwrap), ["1", "2", "3", "4"]);
    }

    #[test]
    fn null_and_numbers_that_have_lost_digits_count_as_missing() {
        let json = r#"{"none": null, "huge": [100000000000000000001], "large": 18446744073709551615}"#;
        assert_eq!([get(json, "none"), get(json, "huge"), get(json, "/none/deeper")], [None, None, None]);
        assert_eq!(get(json, "large").unwrap(), "18446744073709551615");
    }
}
