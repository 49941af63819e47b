//! Readies an origin's response for the client, and frees what the call holds when its body ends.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::Body as _;
use parking_lot::Mutex;

use super::call::ResponseHead;
use super::connector::Connection;
use super::health::HealthSignal;
use super::pool::reusable_for;
use super::replica::Replica;
use super::settings::UpstreamSettings;
use super::slow_clients::{CountedAs, SlowClients, Transfer};
use super::transfer_coding::{decode, decoders};
use crate::clock::Moment;
use crate::http::body::{Body, IdleTimeout, Observed, Peeked, Progress};
use crate::http::fields::{is_event_stream, strip_hop_by_hop};
use crate::policy::outcome::Failure;

/// A body of up to this length usually arrives with its head, and is then taken whole.
const SMALL_BODY: u64 = 16 << 10;

/// A body that is still arriving carries `transfer`, and with it the call's place in `max_concurrency`.
/// Tunnels and event streams have no end in sight, so they give their place up here.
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

    let body = match if body.is_end_stream() { Ok(Bytes::new()) } else { Peeked::whole(body, SMALL_BODY) } {
        Ok(whole) => {
            if is_reusable {
                replica.pool.put(connection, expires);
            }
            Body::Whole(whole)
        }
        Err(body) if is_event_stream(&head.headers) => Body::with_idle_timeout(body, Duration::MAX),
        Err(body) => {
            transfer.lock().download_waits = true;
            slow_clients.watch(&transfer, connection.task.clone());
            let reusable = is_reusable.then_some((connection, expires));
            let observer = follow(transfer, Arc::downgrade(&replica), reusable, head.status.into());
            Body::stream(Observed { body: IdleTimeout::new(body, settings.timeout), observer })
        }
    };
    Ok(Response::from_parts(head, decode(body, decoders)))
}

/// Keeps a call's replica and place up to date with its body, and at the end of that pools the `reusable` connection.
/// The replica is a weak reference, so that a slow download does not keep a retired replica's pool open.
fn follow(
    transfer: Arc<Mutex<Transfer>>,
    replica: Weak<Replica>,
    mut reusable: Option<(Connection, Moment)>,
    by_status: HealthSignal,
) -> impl FnMut(Progress) {
    move |progress| {
        let mut transfer = transfer.lock();
        transfer.download_waits = progress == Progress::Moved;
        // A replica that sends a good head and then stalls or hangs up has failed the call too.
        let has_moved = matches!(progress, Progress::Moved | Progress::Ended);
        transfer.judge(if has_moved { by_status } else { HealthSignal::Unanswered });
        match (progress, replica.upgrade()) {
            (Progress::Moved, Some(replica)) => replica.progress(Moment::now()),
            (Progress::Ended, replica) => {
                if let Some((replica, (connection, expires))) = replica.zip(reusable.take()) {
                    replica.pool.put(connection, expires);
                }
                (transfer.place, transfer.attempt) = (CountedAs::Released, None);
            }
            _ => {}
        }
    }
}
