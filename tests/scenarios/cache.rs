//! The engine: an entry's life, and the requests that wait for it.

mod blame;
mod bounds;
mod failed_fetches;
mod lifecycle;
mod reading_along;
mod verifying;
