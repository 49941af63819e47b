//! Recognises a failed fetch by its body, for origins that report errors with a 200.

use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::graphql;
use super::rules::Rules;
use crate::http::fields::media_type;
use crate::http::json::{Json, Kind, NotJson, pointer_steps, without_bom};

/// Whether a 200 that should be JSON is empty or cut short, as when the origin's worker has died.
pub(crate) fn is_broken_json(status: StatusCode, response: &HeaderMap, body: &[u8], error: NotJson) -> bool {
    let body = without_bom(body).trim_ascii();
    let claims_json = media_type(response).to_ascii_lowercase().ends_with(b"json");
    status == StatusCode::OK && (body.is_empty() || (claims_json && error == NotJson::CutShort))
}

impl Rules {
    /// Whether only the body can tell a good response from a failed one.
    pub(crate) fn may_fail_by_body(&self) -> bool {
        self.graphql.is_some() || self.error_if.json.is_some()
    }

    pub(crate) fn is_error_body(&self, json: Json) -> bool {
        let matches = |(pointer, wanted): &(String, Option<Value>)| {
            pointer_steps(pointer).and_then(|steps| json.pointer(&steps)).is_some_and(|found| {
                wanted.as_ref().map_or(found.kind() != Kind::Null, |value| found.equals(value))
            })
        };
        self.error_if.json.as_ref().is_some_and(matches)
            || (self.graphql.is_some() && graphql::has_errors(json))
    }
}
