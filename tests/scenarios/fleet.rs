//! Several instances and their Redis.

mod faults;
mod history;
mod locks;
mod roster;
mod topologies;
mod upgrade;
