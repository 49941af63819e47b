//! What travels between a simulated client and its server.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use fred::bytes_utils::Str;

#[derive(Clone)]
pub(super) enum Command {
    Plain(Vec<Bytes>),
    Eval {
        source: &'static str,
        digest: Str,
        /// Sent as `EVALSHA`, which fails unless the server has seen the script.
        is_by_digest: bool,
        keys: Vec<Bytes>,
        args: Vec<Bytes>,
    },
}

impl Command {
    pub(super) fn of(words: &[&str]) -> Self {
        Self::Plain(words.iter().map(|word| Bytes::copy_from_slice(word.as_bytes())).collect())
    }
}

/// A script goes by the start of its first comment.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(words) => write!(f, "{words:?}"),
            Self::Eval { source, keys, args, .. } => {
                let comment = source.lines().find_map(|line| line.strip_prefix("-- "));
                write!(f, "<{:.24}> {keys:?} {args:?}", comment.unwrap_or_default())
            }
        }
    }
}

/// A reply in version 2 of Redis's protocol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resp {
    Nil,
    Integer(i64),
    Bulk(Bytes),
    Status(String),
    Error(String),
    Array(Vec<Self>),
}

impl Resp {
    pub(super) fn ok() -> Self {
        Self::Status("OK".into())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Integer(count.try_into().unwrap())
    }

    /// A number that Redis sends as text.
    pub(super) fn digits(number: i64) -> Self {
        Self::Bulk(number.to_string().into())
    }
}

/// A command that the server has run, and what its clock read.
#[derive(Clone)]
pub(crate) struct Executed {
    pub(crate) at: Duration,
    pub(super) command: Command,
}

pub(super) fn integer(word: &[u8]) -> i64 {
    let number = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    number.unwrap_or_else(|| panic!("the simulated Redis needs an integer, not {}", word.escape_ascii()))
}
