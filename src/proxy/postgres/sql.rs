//! Writes names and text from the config file into SQL, so that they stay names and text.

use std::fmt;
use std::str::FromStr;

/// PostgreSQL silently cuts a longer name short, and might then mean another table by it.
const LONGEST_NAME: usize = 63;

/// The name of a schema, table or column, in the letter case that PostgreSQL stores. It prints quoted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name(String);

impl Name {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            return Err(format!("a name in PostgreSQL has 1 to {LONGEST_NAME} bytes, on one line"));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}

/// A string constant that reads the same whatever `standard_conforming_strings` is set to.
pub(super) fn literal(text: &str) -> String {
    let escapes = if text.contains('\\') { "E" } else { "" };
    format!("{escapes}'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// The body of a function or a `DO` block, between delimiters that do not occur in it.
pub(super) fn dollar_quoted(body: &str) -> String {
    let mut delimiter = "$body$".to_owned();
    while body.contains(&delimiter) {
        delimiter.insert(1, '_');
    }
    format!("{delimiter}\n{body}\n{delimiter}")
}
