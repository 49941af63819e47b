//! The hash of a value that may name something, such as `7` or `ann`.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};

/// Numbers up to this long are often equal by chance.
const LONGEST_SERIAL: usize = 6;

/// The same on every instance, so that one's writes can be matched with another's reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Id(u32);

impl Id {
    /// `text` is the value as a tag would have it.
    pub(crate) fn of(text: &str) -> Self {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(text.as_bytes());
        let folded = u32::try_from(hasher.finish() % u64::from(u32::MAX)).unwrap_or_default();
        let is_serial = text.len() <= LONGEST_SERIAL && text.bytes().all(|byte| byte.is_ascii_digit());
        Self(folded << 1 | u32::from(is_serial))
    }

    /// Whether the value was a small number, which two unrelated things may both have.
    pub(crate) fn is_serial(self) -> bool {
        self.0 & 1 == 1
    }
}
