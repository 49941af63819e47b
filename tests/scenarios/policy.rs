//! Which requests share an entry, and which never may.

mod keys;
mod outside_the_key;
mod persisted_queries;
mod posts;
mod request_headers;
mod sharing;
mod spellings;
