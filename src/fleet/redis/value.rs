//! An argument to a script, or a reply from Redis.

use bytes::Bytes;
use fred::types::Value as Raw;

/// A reply of an unexpected shape reads as zero or as empty, so junk in Redis cannot cause a panic.
#[derive(Clone)]
pub(crate) struct Value(pub(super) Raw);

/// A script's arguments, from any mix of text, bytes and numbers.
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::fleet::redis::Value::from($arg)),*] };
}
pub(crate) use args;

impl Value {
    pub(crate) fn is_nil(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn number(&self) -> u64 {
        self.0.as_u64().unwrap_or(0)
    }

    /// These bytes pin the connection's whole read buffer, so copy whatever is to be kept.
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_bytes().unwrap_or_default()
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(self.bytes()).unwrap_or_default()
    }

    pub(crate) fn into_list(self) -> Vec<Self> {
        match self.0 {
            Raw::Array(items) => items.into_iter().map(Self).collect(),
            _ => Vec::new(),
        }
    }

    /// The first `N` items of a list, with nil for any that are missing.
    pub(crate) fn into_tuple<const N: usize>(self) -> [Self; N] {
        let mut items = self.into_list().into_iter();
        std::array::from_fn(|_| items.next().unwrap_or(Self(Raw::Null)))
    }
}

macro_rules! from_strings {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Value {
            fn from(string: $kind) -> Self {
                Self(string.into())
            }
        }
    )*};
}
from_strings!(&str, &String, String, Bytes);

macro_rules! from_numbers {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Value {
            fn from(number: $kind) -> Self {
                Self(Raw::Integer(TryInto::try_into(number).unwrap_or(i64::MAX)))
            }
        }
    )*};
}
from_numbers!(bool, u16, u32, u64, u128, usize);
