//! Recognises a failed fetch by its body, for origins that report errors with a 200.

use serde_json::Value;

use super::graphql;
use super::rules::Rules;

impl Rules {
    /// Whether only the body can tell a good response from a failed one.
    pub(crate) fn inspects_body(&self) -> bool {
        self.graphql || self.error_if.json.is_some()
    }

    pub(crate) fn is_error_body(&self, body: &[u8]) -> bool {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let Ok(json) = serde_json::from_slice::<Value>(body) else { return false };
        let matches = |(pointer, wanted): &(String, Option<Value>)| {
            json.pointer(pointer)
                .is_some_and(|found| wanted.as_ref().map_or(!found.is_null(), |value| value == found))
        };
        self.error_if.json.as_ref().is_some_and(matches) || (self.graphql && graphql::has_errors(&json))
    }
}
