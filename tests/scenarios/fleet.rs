//! Several instances and their Redis.

mod batches;
mod faults;
mod history;
mod locks;
mod roster;
mod shares;
mod topologies;
mod upgrade;
