//! What the RFCs ask of a cache.

mod compression;
mod origin_freshness;
mod streaming;
mod validators;
mod variants;
