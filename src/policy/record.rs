//! What the tiers hold under a key, how it is made from a response, and its stored format.

pub(crate) mod draft;
pub(crate) mod entry;
pub(crate) mod format;
pub(crate) mod stored_headers;
