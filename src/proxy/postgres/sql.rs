//! Writes names and text from the config file into SQL, so that they stay names and text.
//!
//! Both end up inside dollar quotes and in the first argument of `format`. So `$` and `%` are written as escapes.

use std::fmt;
use std::str::FromStr;

/// PostgreSQL silently cuts a longer name short, and might then mean another table by it.
const LONGEST_NAME: usize = 63;
const ESCAPED: [char; 3] = ['\\', '$', '%'];

/// The name of a schema, table or column, in the letter case that PostgreSQL stores. It prints as SQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name(String);

#[derive(Debug, thiserror::Error)]
pub(crate) enum NameError {
    #[error("a name in PostgreSQL has 1 to {LONGEST_NAME} bytes, on one line")]
    Invalid,
    #[error(
        r#"a tag can follow one foreign key, as in {{post_id.slug}}; write a column with a dot as {{"a.b"}}"#
    )]
    TooManyDots,
}

impl Name {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// As `regclass` reads it. This is not SQL until it has been through [`literal`].
    pub(super) fn quoted(&self) -> String {
        format!("\"{}\"", self.0.replace('"', "\"\""))
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let name = name.trim();
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            return Err(NameError::Invalid);
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.0.contains(ESCAPED) { "U&" } else { "" };
        write!(f, "{prefix}{}", escape(&self.quoted(), r"\00"))
    }
}

/// A string constant that reads the same whatever `standard_conforming_strings` is set to.
pub(super) fn literal(text: &str) -> String {
    let prefix = if text.contains(ESCAPED) { "E" } else { "" };
    format!("{prefix}'{}'", escape(&text.replace('\'', "''"), r"\x"))
}

pub(super) fn text_array(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let literals: Vec<_> = texts.into_iter().map(|text| literal(text.as_ref())).collect();
    format!("ARRAY[{}]::text[]", literals.join(", "))
}

/// Replaces each `@name@` in one of the files in `script/`. The values are not searched for further names.
pub(super) fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut filled = String::new();
    for (index, part) in template.split('@').enumerate() {
        let value = values.iter().find(|(name, _)| index % 2 == 1 && *name == part);
        filled.push_str(value.map_or(part, |(_, value)| value));
    }
    filled
}

fn escape(text: &str, lead: &str) -> String {
    let escaped = |text: String, special| text.replace(special, &format!("{lead}{:02x}", u32::from(special)));
    ESCAPED.into_iter().fold(text.into(), escaped)
}
