//! Asks Redis for a key's lock, until the fill has it or no longer needs it.

use bytes::Bytes;

use super::audience::Audience;
use super::decide::Fill;
use crate::cache::engine::Engine;
use crate::cache::event::{FlightEvent, Report};
use crate::cache::origin::Permit;
use crate::clock::Moment;
use crate::fleet::{LEASE, Lock, LockOutcome, LockRequest};
use crate::policy::backoff::Scope;
use crate::policy::outcome::Reason;

pub(super) enum Acquired {
    Lock(Lock),
    /// The flight ends with this event, and no fetch: another instance has filled the key, or it is backing off.
    NoFetch(FlightEvent),
    RedisAway,
}

/// `id_in_redis` is kept up to date with the copies that turn out to be of no use. `permit` is given
/// back if the fill has to wait, since other calls could be using its place at the origin.
pub(super) async fn acquire(
    engine: &Engine,
    fill: &mut Fill,
    audience: &mut Audience,
    id_in_redis: &mut Bytes,
    permit: &mut Option<Permit>,
) -> Acquired {
    let (address, purges) = (engine.address(&fill.request, &fill.variant), engine.purges());
    // Listening starts before the first attempt, so that a release just after it is not missed.
    let released = engine.fleet.locks.listen(&address);
    // The longest that another instance's fill can take: its rate limit, the head, the body, and a lapsing lease.
    let origin = &fill.request.backend.origin;
    let deadline = Moment::now() + origin.queue_timeout() + origin.timeout() + origin.timeout() + LEASE;
    let (mut despite_backoff, mut counted_as_waiter) = (false, None);
    loop {
        let seen = (!fill.request.intent.is_forced()).then(|| id_in_redis.clone());
        let request = LockRequest { seen, despite_backoff: std::mem::take(&mut despite_backoff) };
        let Ok(outcome) = engine.fleet.locks.acquire(&address, request).await else {
            return Acquired::RedisAway;
        };
        let now = Moment::now();
        let event = match outcome {
            LockOutcome::Acquired(lock) => return Acquired::Lock(lock),
            LockOutcome::Changed(stored) => {
                *id_in_redis = stored.id;
                stored.record.map(|record| engine.track(record)).and_then(|record| {
                    let is_usable = record.is_usable(fill.request.rules(), purges, now);
                    if is_usable {
                        engine.memory.insert(&fill.variant.key, &record);
                    }
                    fill.on_filled_elsewhere(record, is_usable)
                })
            }
            LockOutcome::Backoff(backoff) => {
                despite_backoff = true;
                backoff.filter(|backoff| backoff.holds(&fill.request.note_keys(), purges, now)).and_then(
                    |backoff| {
                        engine.backoffs.insert(&fill.variant, backoff.clone());
                        fill.on_backoff(&backoff, purges, now)
                    },
                )
            }
            LockOutcome::Busy if now > deadline => Some(fill.failed(Reason::Timeout.into(), Scope::Everyone)),
            LockOutcome::Busy => {
                *permit = None;
                if let Some(stale) = fill.stale_fallback(None, purges, now) {
                    audience.tell_initiator(Report::Event(FlightEvent::Refreshing(stale.clone())));
                } else if audience.initiator_is_waiting() {
                    counted_as_waiter.get_or_insert_with(|| engine.metrics.waiters.enter());
                }
                released.wait().await;
                None
            }
        };
        if let Some(event) = event {
            return Acquired::NoFetch(event);
        }
    }
}
