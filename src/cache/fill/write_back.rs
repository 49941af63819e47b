//! Writes a fill's result to Redis and to memory, and releases its lock.

use super::conclude::WriteBack;
use super::decide::{Fill, Role};
use crate::cache::engine::Engine;
use crate::cache::request::Variant;
use crate::fleet::{Lock, LockOutcome, LockRequest, Release};
use crate::policy::record::entry::Record;

pub(super) async fn write_back(engine: &Engine, fill: &Fill, what: WriteBack, lock: Option<Lock>) {
    match what {
        WriteBack::Nothing => {
            release(lock, Release::Nothing).await;
        }
        WriteBack::Backoff(backoff) => {
            engine.backoffs.insert(&fill.variant, backoff.clone());
            release(lock, Release::Backoff(&backoff)).await;
        }
        WriteBack::Records { records, must_reach_redis } => {
            let lock = if fill.role != Role::Leader && must_reach_redis {
                try_lock(engine, fill).await
            } else {
                lock
            };
            if write_to_redis(engine, fill, &records, lock).await {
                write_to_memory(engine, fill, &records);
            }
        }
    }
}

async fn release(lock: Option<Lock>, release: Release<'_>) -> bool {
    match lock {
        Some(lock) => lock.release(release).await,
        None => true,
    }
}

/// The key's lock if it is free, whatever Redis holds under the key.
async fn try_lock(engine: &Engine, fill: &Fill) -> Option<Lock> {
    let address = engine.address(&fill.request, &fill.variant);
    match engine.fleet.locks.acquire(&address, LockRequest { seen: None, despite_backoff: true }).await {
        Ok(LockOutcome::Acquired(lock)) => Some(lock),
        _ => None,
    }
}

/// Only the lock's holder writes to Redis. Returns false if the lock has passed to another fill,
/// because whatever that one fetches is newer than these records.
async fn write_to_redis(
    engine: &Engine,
    fill: &Fill,
    records: &[(Variant, Record)],
    lock: Option<Lock>,
) -> bool {
    let Some(lock) = lock else { return true };
    let addressed: Vec<_> =
        records.iter().map(|(variant, record)| (engine.address(&fill.request, variant), record)).collect();
    if let Some((address, _)) = addressed.first().filter(|_| lock.guards_new_key()) {
        let bytes = records.iter().map(|(_, record)| record.weight() as u64).sum();
        if !engine.fleet.shares.admit(fill.request.context.client, &address.name, bytes).await {
            return lock.release(Release::Nothing).await;
        }
    }
    lock.release(Release::Records(&addressed)).await
}

fn write_to_memory(engine: &Engine, fill: &Fill, records: &[(Variant, Record)]) {
    engine.backoffs.remove(&fill.variant);
    for (variant, record) in records {
        engine.memory.insert(&variant.key, record);
    }
    // If the response varies by other headers than before, the old variant's record is out of date.
    if records.iter().all(|(variant, _)| *variant != fill.variant) {
        engine.memory.remove(&fill.variant.key);
    }
}
