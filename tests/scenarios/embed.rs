//! The Rust library.

mod library;
mod mounted;
mod trust;
