//! What an instance tells about its traffic.

mod shadow;
mod traces;
