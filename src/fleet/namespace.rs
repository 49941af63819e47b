//! The names of a fleet's keys and channels, which keep it apart from others in the same Redis.

use std::sync::Arc;

use crate::fleet::redis::RedisSettings;

/// Where a key's record lives. A variant shares its base key's hash tag, so one script can write both.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) name: String,
    pub(crate) digest: blake3::Hash,
}

#[derive(Clone)]
pub(super) struct Namespace {
    pub(super) prefix: Arc<str>,
    database: u8,
}

impl Namespace {
    pub(super) fn new(settings: Option<&RedisSettings>) -> Self {
        Self {
            prefix: settings.map_or(RedisSettings::PREFIX, |settings| &settings.prefix).into(),
            database: settings.map_or(0, |settings| settings.url.database()),
        }
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.prefix)
    }

    /// A channel's name includes the database number, because pub/sub ignores the selected one.
    pub(super) fn channel(&self, name: &str) -> String {
        format!("{}:{}:{name}", self.prefix, self.database)
    }

    /// Where the releases of locks are announced.
    pub(super) fn events(&self) -> String {
        self.channel("events")
    }
}
