//! The slow work, on a connection of its own so that no write waits behind it: checking the triggers against
//! the catalog, and removing old rows from the outbox.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::error::PostgresError;
use super::outbox::{Outbox, Position, Survey};
use crate::clock::Moment;

const PERIOD: Duration = Duration::from_secs(2);
/// How long a row stays after this fleet has purged it, for other fleets to read.
const RETENTION: Duration = Duration::from_secs(10);

/// `purged` is how far this fleet has purged the outbox.
pub(super) async fn run(
    outbox: Outbox<'_>,
    surveys: mpsc::Sender<Survey>,
    purged: watch::Receiver<Option<Position>>,
) -> Result<Infallible, PostgresError> {
    let mut positions = VecDeque::new();
    loop {
        sleep(PERIOD).await;
        let _ = surveys.send(outbox.survey().await?).await;
        positions.extend(purged.borrow().clone().map(|position| (Moment::now(), position)));
        while let Some((_, position)) = positions.pop_front_if(|(at, _)| at.elapsed() >= RETENTION) {
            outbox.trim(&position).await?;
        }
    }
}
