//! A fleet in one thread and in simulated time, with faults that a seed picks.
//!
//! A seed gives a [`plan`]. The [`world`] carries it out on real caches and writes a [`history`],
//! which [`promises`] holds against the manual.

mod chance;
mod faults;
mod history;
mod instance;
mod origin;
mod plan;
mod promises;
mod recorder;
mod tests;
mod world;
