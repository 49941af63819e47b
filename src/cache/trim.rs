//! Trims this instance's copy of the purge log, once every record in memory has been checked against it.
//!
//! A record remembers the result of its last check, so it no longer needs the markers from before that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::cache::memory::Memory;
use crate::clock::Moment;
use crate::fleet::Log;
use crate::purge::mirror::Mirror;
use crate::tasks::offload;

/// How often the count of records that trimming has cost is looked at, and the least time between warnings.
const WATCH: Duration = Duration::from_secs(1);
const BETWEEN_WARNINGS: Duration = Duration::from_mins(1);

pub(super) async fn run(log: Arc<Log>, memory: Arc<Memory>) {
    tokio::join!(keep_trimmed(&log, &memory), warn_of_losses(log.mirror()));
}

async fn keep_trimmed(log: &Arc<Log>, memory: &Arc<Memory>) {
    loop {
        log.until_trimming_is_due().await;
        let (began, log, memory) = (Moment::now(), log.clone(), memory.clone());
        offload(usize::MAX, move || {
            let (purges, checked) = (log.mirror(), log.mirror().stamp().position);
            for record in memory.records() {
                record.metadata().purge_status(purges);
            }
            purges.trim(checked);
        })
        .await;
        // With a small log and a large memory tier, checking would otherwise never stop.
        sleep(began.elapsed()).await;
    }
}

async fn warn_of_losses(purges: &Mirror) {
    let mut reported = 0;
    loop {
        sleep(WATCH).await;
        let cut_short = purges.counts().cut_short;
        if cut_short > reported {
            tracing::warn!(
                entries = cut_short - reported,
                "the purge log was trimmed before some entries had been checked against it, so they are fetched again; raise redis.purge_log"
            );
            reported = cut_short;
            sleep(BETWEEN_WARNINGS).await;
        }
    }
}
