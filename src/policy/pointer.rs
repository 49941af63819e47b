//! The names that `volatile` gives to the fields of a JSON body.

/// A JSON pointer (RFC 6901) in which a step of `*` stands for every member of an array or object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldPointer {
    text: String,
    pub(super) steps: Vec<String>,
}

impl FieldPointer {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let unescaped = |step: &str| step.replace("~1", "/").replace("~0", "~");
        Some(Self { steps: text.strip_prefix('/')?.split('/').map(unescaped).collect(), text: text.into() })
    }
}

impl std::fmt::Display for FieldPointer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}
