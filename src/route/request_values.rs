//! What the `{request.$…}` placeholders of a request's routes select in its body.

use std::sync::Arc;

use crate::http::json::{Json, JsonPath, Selection};
use crate::purge::tags::MOST_TAGS;

/// Each JSONPath as it was written, with its values. This travels in the request's extensions.
#[derive(Clone)]
pub(crate) struct RequestValues(Arc<[(String, Vec<String>)]>);

impl RequestValues {
    /// `None` if the body cannot be read as JSON.
    pub(crate) fn select(
        paths: &[(String, JsonPath)],
        body: &[u8],
        charge: &mut dyn FnMut(usize) -> bool,
    ) -> Option<Self> {
        let (json, wanted) = (Json::parse(body).ok()?, paths.iter().map(|(_, path)| path));
        let selection = Selection::new(json, wanted, MOST_TAGS, charge).ok()?;
        let values = |(text, path): &(String, JsonPath)| {
            (text.clone(), selection.ids(path).map(String::from).collect())
        };
        Some(Self(paths.iter().map(values).collect()))
    }

    pub(super) fn of(&self, path: &str) -> impl Iterator<Item = &str> {
        let found = self.0.iter().find(|(text, _)| text == path);
        found.into_iter().flat_map(|(_, values)| values).map(String::as_str)
    }
}
