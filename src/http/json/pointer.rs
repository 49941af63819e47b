//! JSON pointers (RFC 6901), by which settings name fields.

use std::fmt;

/// The unescaped steps of a JSON pointer. `None` if it does not start with a slash.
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

impl fmt::Display for FieldPointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
