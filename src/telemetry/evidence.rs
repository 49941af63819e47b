//! The traffic recording: a bounded sample of recent requests, which `top`, `tail`, `advise` and `wrong` read.
//!
//! | part | keeps | for |
//! |---|---|---|
//! | `visits` | a sample of all requests and origin calls | what each URL costs |
//! | `timelines` | every shadowed read of a sample of paths | replaying a cache over them |
//! | `writes` | every recent write in the fleet | learning what each changes |
//! | `differences` | the latest hits that `verify` found wrong | explaining them |
//!
//! They hold paths and names. Of bodies, headers and query values they hold only hashes.

mod changed_fields;
mod differences;
mod field;
mod id;
mod ids;
mod observation;
mod recorder;
mod splits;
mod tail;
mod timelines;
mod timings;
mod visits;
mod words;
mod writes;

pub(crate) use self::differences::{Difference, Suspect, WrongHit, WrongHits};
pub(crate) use self::field::{Field, hash};
pub(crate) use self::id::Id;
pub(crate) use self::ids::{Document, Ids, IdsBuilder};
pub(crate) use self::observation::{Observation, ObservedResponse, Requester};
pub(crate) use self::recorder::{Answered, Recorder, Recording};
pub(crate) use self::splits::header_fields;
pub(crate) use self::tail::{TailFilter, TailLine};
#[cfg(test)]
pub(crate) use self::timelines::Timelines;
pub(crate) use self::visits::Top;
pub(crate) use self::words::{is_id_word, words};
pub(crate) use self::writes::{ALL_TIME, ObservedWrite, Unsent, WriteHistory, WriteLog};
