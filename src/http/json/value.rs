//! A JSON value as a slice of the body that it is in.

use std::borrow::Cow;
use std::fmt;

use super::syntax::{self, NotJson, end_of_value, next_token};
use super::text::Text;

/// Passes over a byte-order mark, as PHP and .NET can send.
pub(crate) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// One value, known to be well formed, with no white space around it.
///
/// Finding a member scans the value's text. So to visit all of a document, use [`Self::walk`], which
/// scans it once, and not a recursion over [`Self::members`], which scans it once for each level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Json<'a>(pub(super) &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// What leads from an object or an array to one of its members.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step<'a> {
    Name(Text<'a>),
    Index(usize),
}

impl<'a> Json<'a> {
    pub(crate) fn parse(body: &'a [u8]) -> Result<Self, NotJson> {
        let text = without_bom(body);
        syntax::check(text).map(|()| Self(text.trim_ascii()))
    }

    /// The value as it was written.
    pub(crate) fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn kind(self) -> Kind {
        match self.0[0] {
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Bool,
            b'"' => Kind::String,
            b'[' => Kind::Array,
            b'{' => Kind::Object,
            _ => Kind::Number,
        }
    }

    pub(crate) fn is_container(self) -> bool {
        matches!(self.kind(), Kind::Array | Kind::Object)
    }

    pub(crate) fn as_str(self) -> Option<Cow<'a, str>> {
        (self.kind() == Kind::String).then(|| Text::inside(self.0).decode())
    }

    /// A string or a number as an id, such as part of a tag. `7` and `"7"` are the same, as a path cannot
    /// tell them apart. An integer keeps all its digits, and `1.50` is the same as `1.5`.
    pub(crate) fn as_id(self) -> Option<Cow<'a, str>> {
        if self.kind() != Kind::Number {
            return self.as_str();
        }
        let written = String::from_utf8_lossy(self.0);
        let fraction = written.contains(['.', 'e', 'E']).then(|| written.parse::<serde_json::Number>().ok());
        Some(fraction.flatten().map_or(written, |number| number.to_string().into()))
    }

    /// The members of an array or an object, in the order of the text. A scalar has none.
    pub(crate) fn members(self) -> impl Iterator<Item = (Step<'a>, Self)> {
        let (is_object, text) = (self.kind() == Kind::Object, self.0);
        let mut at = if self.is_container() { 1 } else { text.len() };
        let mut take = move || {
            let start = next_token(text, at);
            (start + 1 < text.len()).then(|| {
                at = end_of_value(text, start);
                &text[start..at]
            })
        };
        (0..=usize::MAX).map_while(move |index| {
            let step = if is_object { Step::Name(Text::inside(take()?)) } else { Step::Index(index) };
            Some((step, Self(take()?)))
        })
    }

    /// The field of an object. Of two with one name the last counts, as in JavaScript.
    pub(crate) fn get(self, name: &str) -> Option<Self> {
        if self.kind() != Kind::Object {
            return None;
        }
        self.members().filter(|(step, _)| step.is(name)).last().map(|(_, value)| value)
    }

    /// The value that the steps of a JSON pointer lead to.
    pub(crate) fn pointer(self, steps: &[String]) -> Option<Self> {
        steps.iter().try_fold(self, |json, wanted| match json.kind() {
            Kind::Array => json.members().nth(index(wanted)?).map(|(_, value)| value),
            _ => json.get(wanted),
        })
    }
}

impl Step<'_> {
    /// Whether a JSON pointer would give this step as `wanted`, once unescaped.
    pub(crate) fn is(self, wanted: &str) -> bool {
        match self {
            Self::Name(name) => name.is(wanted),
            Self::Index(ours) => index(wanted) == Some(ours),
        }
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(&name.decode()),
            Self::Index(index) => index.fmt(f),
        }
    }
}

/// RFC 6901 allows no sign and no leading zero.
fn index(step: &str) -> Option<usize> {
    step.parse().ok().filter(|_| step == "0" || !step.starts_with(['0', '+']))
}
