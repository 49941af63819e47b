//! The traffic recording: a bounded sample of recent requests, which `top`, `tail` and `advise` read.
//!
//! It has two parts. `visits` samples all requests and origin calls one by one, for what each URL
//! costs. `timelines` keeps every shadowed read of a sample of paths, so that a cache can be replayed over
//! them. Both hold paths and names. Of bodies, headers and query values they hold only hashes.

mod field;
mod observation;
mod recorder;
mod splits;
mod tail;
mod timelines;
mod timings;
mod visits;

pub(crate) use self::field::{Field, hash};
pub(crate) use self::observation::{Observation, ObservedResponse, Requester};
pub(crate) use self::recorder::{Answered, Recorder};
pub(crate) use self::splits::header_fields;
pub(crate) use self::tail::{TailFilter, TailLine};
pub(crate) use self::timelines::Timeline;
#[cfg(test)]
pub(crate) use self::timelines::Timelines;
pub(crate) use self::visits::Top;
