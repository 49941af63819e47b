//! Makes the compressed forms of entries: a few at a time, and within the budget. Compression is
//! only ever an improvement, so when there is no room for it the body goes out as it is.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::cache::budget::Budget;
use crate::http::coding::Coding;
use crate::policy::record::entry::Entry;
use crate::tasks::{cores, is_small, offload};

/// The most that an encoder's window and tables take. Brotli's are the largest.
const ENCODER_STATE: usize = 8 << 20;

pub(super) struct Compressor {
    /// For bodies that are being compressed, or are next in line for a worker.
    places: Arc<Semaphore>,
    budget: Budget,
}

impl Compressor {
    pub(super) fn new(budget: &Budget) -> Self {
        Self { places: Arc::new(Semaphore::new(2 * cores())), budget: budget.clone() }
    }

    /// Makes the entry's form in `coding`, unless it exists, is being made, or finds no room.
    /// `when_made` runs afterwards, even if the caller has been cancelled by then.
    pub(super) async fn compress(
        &self,
        entry: &Arc<Entry>,
        coding: Coding,
        when_made: impl FnOnce() + Send + 'static,
    ) {
        let length = entry.body.len();
        // A small body is compressed at once on this thread, so it needs no place in line.
        let mut room = None;
        if !is_small(length) {
            let Ok(place) = self.places.clone().try_acquire_owned() else { return };
            let Some(bytes) = self.budget.try_reserve(length + ENCODER_STATE, 0) else { return };
            room = Some((place, bytes));
        }
        let (entry, budget) = (entry.clone(), self.budget.clone());
        offload(length, move || {
            if entry.make_form(coding, |body| coding.compress(body).map(|form| budget.track(form.into()))) {
                when_made();
            }
            drop(room);
        })
        .await;
    }
}
