//! Recognises a failed fetch by its body, for origins that report errors with a 200.

use serde_json::Value;

use super::graphql;
use super::rules::Rules;

/// A byte-order mark before the JSON, as PHP and .NET can send, is passed over.
pub(crate) fn parse_json(body: &[u8]) -> Option<Value> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).ok()
}

impl Rules {
    /// Whether only the body can tell a good response from a failed one.
    pub(crate) fn may_fail_by_body(&self) -> bool {
        self.graphql.is_some() || self.error_if.json.is_some()
    }

    pub(crate) fn is_error_body(&self, json: &Value) -> bool {
        let matches = |(pointer, wanted): &(String, Option<Value>)| {
            json.pointer(pointer)
                .is_some_and(|found| wanted.as_ref().map_or(!found.is_null(), |value| value == found))
        };
        self.error_if.json.as_ref().is_some_and(matches)
            || (self.graphql.is_some() && graphql::has_errors(json))
    }
}
