//! A Lua script, and the digest that Redis knows it by.

use std::sync::OnceLock;

use fred::bytes_utils::Str;

pub(crate) struct Script {
    pub(super) source: &'static str,
    sha: OnceLock<Str>,
}

impl Script {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, sha: OnceLock::new() }
    }

    pub(super) fn sha(&self) -> Str {
        self.sha.get_or_init(|| fred::util::sha1_hash(self.source).into()).clone()
    }
}
