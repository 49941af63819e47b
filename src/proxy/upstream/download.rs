//! Readies an origin's response for the client, and frees what the call holds when its body ends.

use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use http_body::Body as _;
use parking_lot::Mutex;

use super::call::ResponseHead;
use super::health::HealthSignal;
use super::pool::reusable_for;
use super::settings::UpstreamSettings;
use super::slow_clients::{Limit, SlowClients, Transfer};
use super::transfer_coding::{decode, decoders};
use crate::clock::Moment;
use crate::http::body::{Body, IdleTimeout, Observed, Progress};
use crate::http::fields::{is_event_stream, strip_hop_by_hop};
use crate::policy::outcome::Failure;

/// The body carries `transfer`, and with it the call's place in `max_concurrency`. Tunnels and
/// event streams have no end in sight, so they give their place up here.
pub(super) fn relay(
    ResponseHead { response, replica, connection, is_reusable, was_told_https, .. }: ResponseHead,
    transfer: Arc<Mutex<Transfer>>,
    settings: &UpstreamSettings,
    slow_clients: &SlowClients,
    now: Moment,
) -> Result<Response<Body>, Failure> {
    let (mut head, body) = response.into_parts();
    head.version = http::Version::HTTP_11;
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(Response::from_parts(head, Body::empty()));
    }
    let expires = now + reusable_for(&head.headers, settings.idle_timeout);
    let decoders = if body.is_end_stream() { Vec::new() } else { decoders(&head.headers)? };
    strip_hop_by_hop(&mut head.headers, |_| false);
    settings.rewrite_locations(&mut head.headers, &replica.connector.url, was_told_https);

    let body = if body.is_end_stream() {
        if is_reusable {
            replica.pool.put(connection, expires);
        }
        Body::empty()
    } else if is_event_stream(&head.headers) {
        Body::with_idle_timeout(body, Duration::MAX)
    } else {
        transfer.lock().download_waits = true;
        slow_clients.watch(&transfer, connection.task.clone());
        // A weak reference, so that a slow download does not keep a retired replica's pool open.
        let (replica, mut connection) = (Arc::downgrade(&replica), is_reusable.then_some(connection));
        let by_status = HealthSignal::from(head.status);
        let observer = move |progress| {
            let mut transfer = transfer.lock();
            transfer.download_waits = progress == Progress::Moved;
            // A replica that sends a good head and then stalls or hangs up has failed the call too.
            let has_moved = matches!(progress, Progress::Moved | Progress::Ended);
            transfer.judge(if has_moved { by_status } else { HealthSignal::Unanswered });
            match (progress, replica.upgrade()) {
                (Progress::Moved, Some(replica)) => replica.progress(Moment::now()),
                (Progress::Ended, replica) => {
                    if let Some((replica, connection)) = replica.zip(connection.take()) {
                        replica.pool.put(connection, expires);
                    }
                    (transfer.place, transfer.attempt) = (Limit::Released, None);
                }
                _ => {}
            }
        };
        Body::stream(Observed { body: IdleTimeout::new(body, settings.timeout), observer })
    };
    Ok(Response::from_parts(head, decode(body, decoders)))
}
