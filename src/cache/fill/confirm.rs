//! Keeps a response from being stored for a group that its requester has left.
//!
//! A request's claims and permissions are remembered from before its fetch, and the origin goes by
//! what holds when it is asked. So they are read again once the response is complete. A reading that
//! began any earlier could miss a promotion or a logout that the response has seen.

use std::time::Duration;

use http::Response;
use tokio::time::timeout;

use super::audience::Audience;
use super::decide::{Fill, Verdict};
use crate::cache::event::{Report, Resolution};
use crate::http::body::Body;
use crate::policy::outcome::Outcome;
use crate::policy::record::draft::Draft;
use crate::purge::mirror::Stamp;

/// The response is right for the client that fetched it in any case. That client waits this long at
/// most, so that it can be served from the entry, compressed.
const CLIENT_WAITS: Duration = Duration::from_millis(100);

/// Leaves a storable verdict as it is only if the request's group is confirmed. `stamp` is the fetch's.
pub(super) async fn confirm(fill: &Fill, audience: &mut Audience, verdict: Verdict, stamp: Stamp) -> Verdict {
    let request = &fill.request;
    let (Some(confirmer), Verdict::Storable { draft, .. }) = (request.confirmer(), &verdict) else {
        return verdict;
    };
    let mut confirming = confirmer.confirm(&request.head, &request.context, stamp);
    let confirmed = if let Ok(confirmed) = timeout(CLIENT_WAITS, &mut confirming).await {
        confirmed
    } else {
        if request.can_stream() {
            audience.tell_initiator(Report::Fetched(Resolution::Relay(response(draft), Outcome::Streamed)));
        }
        confirming.await
    };
    match confirmed {
        Ok(()) => verdict,
        Err(reason) => Verdict::OneOff(reason, Some(response(draft))),
    }
}

fn response(draft: &Draft) -> Response<Body> {
    let mut response = Response::new(Body::Whole(draft.body.clone()));
    (*response.status_mut(), *response.headers_mut()) = (draft.status, draft.headers.clone());
    response
}
