//! WebSocket tunnels. No other upgrade is passed on: `h2c` would carry requests past every guard.

use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode, Version, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::cache::{Answer, Backend, Context, Engine};
use crate::http::body::Body;
use crate::http::fields::lists;
use crate::policy::outcome::Reason;

pub(super) fn is_asked_for(head: &Parts) -> bool {
    // hyper adds an extension to every request with an `Upgrade` header. Most others have none, which
    // is quicker to see than that the header is missing.
    !head.extensions.is_empty()
        && head.method == Method::GET
        && head.version == Version::HTTP_11
        && lists(&head.headers, header::UPGRADE, "websocket")
}

pub(super) async fn open(engine: &Engine, backend: &Backend, mut head: Parts, context: &Context) -> Answer {
    let client = head.extensions.remove::<OnUpgrade>();
    head.headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    head.headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    let mut answer = backend.pass(Request::from_parts(head, Body::empty()), context, Reason::Upgrade).await;
    if let Some(client) = client.filter(|_| answer.response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let origin = hyper::upgrade::on(&mut answer.response);
        engine.tasks.spawn(async move {
            if let Ok((client, origin)) = tokio::try_join!(client, origin) {
                // An error here only means that one side has gone, which ends the tunnel.
                let _ =
                    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(origin)).await;
            }
        });
    }
    answer
}
