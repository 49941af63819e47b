//! A write's wait for its turn, which ends if its client leaves. A client that gives up and tries
//! again must not have both of its attempts carried out.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cache::origin::Permit;
use crate::http::body::{Body, BodyError};
use crate::http::lookahead::Lookahead;
use crate::policy::outcome::{Failure, Reason};

/// How much of a body is read while its write waits. On HTTP/1.1, a hang-up shows only behind the body.
const READ_AHEAD: usize = 128 << 10;
/// How long the end of a longer body is held back, for a hang-up behind it to be noticed.
const HANG_UP_SHOWS: Duration = Duration::from_millis(10);

/// Waits for `admission`, unless `client_gone` is cancelled first.
pub(super) async fn admit(
    admission: impl Future<Output = Result<Permit, Failure>>,
    body: &mut Body,
    client_gone: &CancellationToken,
) -> Result<Permit, Failure> {
    let mut admission = pin!(admission);
    if let Some(admitted) = admission.as_mut().now_or_never() {
        return admitted;
    }
    let mut upload = Lookahead::new(std::mem::replace(body, Body::empty()));
    let reading = async {
        upload.read_ahead(READ_AHEAD).await;
        client_gone.cancelled().await;
    };
    let permit = tokio::select! {
        biased;
        () = client_gone.cancelled() => return Err(Reason::ClientGone.into()),
        admitted = admission => admitted?,
        () = reading => return Err(Reason::ClientGone.into()),
    };
    if upload.has_more() {
        let client_gone = client_gone.clone();
        upload.before_end(async move {
            let has_gone = timeout(HANG_UP_SHOWS, client_gone.cancelled()).await.is_ok();
            if has_gone { Err(BodyError::CutOff(None)) } else { Ok(()) }
        });
    }
    *body = upload.into_body();
    Ok(permit)
}
