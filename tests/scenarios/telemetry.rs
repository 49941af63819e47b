//! What an instance tells about its traffic.

mod learned_purges;
mod shadow;
mod traces;
