//! The bytes of a key, put together so that no two lists of parts give the same ones.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

/// A key's parts, each after its length. The memory tier is keyed by these bytes, and Redis by their hash.
pub(crate) type Key = Arc<[u8]>;

/// Enough for a usual URL and a browser's `Accept`, so that a hit's key is allocated once.
const USUAL_LENGTH: usize = 384;

/// A key while it is put together.
#[derive(Clone, Default)]
pub(crate) struct KeyParts(Vec<u8>);

impl KeyParts {
    /// Continues from a finished key.
    #[inline]
    pub(crate) fn after(key: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(key.len() + USUAL_LENGTH);
        bytes.extend_from_slice(key);
        Self(bytes)
    }

    #[inline]
    pub(crate) fn push(&mut self, part: impl AsRef<[u8]>) {
        let part = part.as_ref();
        // The length is a varint, and is stored plus one so that a zero byte can end a list.
        let mut length = part.len() + 1;
        while length >= 0x80 {
            self.0.push(length.to_le_bytes()[0] | 0x80);
            length >>= 7;
        }
        self.0.push(length.to_le_bytes()[0]);
        self.0.extend_from_slice(part);
    }

    pub(crate) fn push_list(&mut self, parts: impl IntoIterator<Item: AsRef<[u8]>>) {
        parts.into_iter().for_each(|part| self.push(part));
        self.end_list();
    }

    pub(super) fn end_list(&mut self) {
        self.0.push(0);
    }

    pub(super) fn push_field(&mut self, headers: &HeaderMap, name: &HeaderName) {
        self.push_list(headers.get_all(name));
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Goes back to when it had this many bytes.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// The first `N` bytes of their BLAKE3 hash.
    pub(crate) fn digest<const N: usize>(&self) -> [u8; N] {
        let mut digest = [0; N];
        blake3::Hasher::new().update(self.as_bytes()).finalize_xof().fill(&mut digest);
        digest
    }

    pub(crate) fn finish(&self) -> Key {
        self.as_bytes().into()
    }
}
