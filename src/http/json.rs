//! Reads JSON bodies, and the pointers by which settings name their fields.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// Passes over a byte-order mark, as PHP and .NET can send.
pub(crate) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

pub(crate) fn parse_json(body: &[u8]) -> Option<Value> {
    serde_json::from_slice(without_bom(body)).ok()
}

/// A body as JSON, without building its values. Their text is kept, so a long number loses no digits.
pub(crate) fn raw_json(body: &[u8]) -> Option<&RawValue> {
    serde_json::from_slice(without_bom(body)).ok()
}

/// The members of an array or an object, each with the step of a pointer that leads to it.
pub(crate) fn members(json: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    let text = json.get();
    if text.starts_with('[') {
        let members: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        Some(members.into_iter().enumerate().map(|(index, member)| (index.to_string(), member)).collect())
    } else {
        Some(serde_json::from_str::<BTreeMap<_, _>>(text).ok()?.into_iter().collect())
    }
}

/// The unescaped steps of a JSON pointer (RFC 6901). `None` if it does not start with a slash.
pub(crate) fn pointer_steps(pointer: &str) -> Option<Vec<String>> {
    let unescaped = |step: &str| step.replace("~1", "/").replace("~0", "~");
    Some(pointer.strip_prefix('/')?.split('/').map(unescaped).collect())
}

/// A JSON pointer in `volatile`, in which a step of `*` stands for every member of an array or object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldPointer {
    text: String,
    pub(crate) steps: Vec<String>,
}

impl FieldPointer {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Some(Self { steps: pointer_steps(text)?, text: text.into() })
    }
}

impl std::fmt::Display for FieldPointer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}
