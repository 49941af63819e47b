//! A Lua script, and the digest that Redis knows it by.

use std::sync::OnceLock;

use fred::bytes_utils::Str;

pub(crate) struct Script {
    pub(super) source: &'static str,
    sha: OnceLock<Str>,
    for_batch: OnceLock<Box<Self>>,
}

impl Script {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, sha: OnceLock::new(), for_batch: OnceLock::new() }
    }

    /// The script that runs several calls of this one.
    pub(super) fn for_batch(&'static self) -> &'static Self {
        self.for_batch.get_or_init(|| {
            let source =
                ["local function call(KEYS, ARGV)\n", self.source, "end\n", include_str!("batch.lua")];
            Box::new(Self::new(source.concat().leak()))
        })
    }

    pub(super) fn sha(&self) -> Str {
        self.sha.get_or_init(|| fred::util::sha1_hash(self.source).into()).clone()
    }
}
