//! Who may use the API: whoever has the token, or with none set, programs and pages on this machine.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};

use super::instance::Instance;
use super::reply::Refusal;
use crate::http::path::hostname;

pub(super) async fn check(State(instance): State<Arc<Instance>>, request: Request, next: Next) -> Response {
    match instance.token {
        Some(token) if bearer(&request) != Some(token) => {
            let refusal =
                Refusal::new(StatusCode::UNAUTHORIZED, "send the admin token as Authorization: Bearer TOKEN");
            ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
        }
        None if !is_local(&request) => {
            let fix = "without an admin token, only localhost and its own pages may use this; set `token` in [admin]";
            Refusal::new(StatusCode::FORBIDDEN, fix).into_response()
        }
        _ => next.run(request).await,
    }
}

fn bearer(request: &Request) -> Option<blake3::Hash> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| blake3::hash(token.trim().as_bytes()))
}

/// A browser names the page that asks in `Origin`. A page that has pointed its own name at
/// 127.0.0.1 to get around that still has the name in `Host`.
fn is_local(request: &Request) -> bool {
    let text = |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
    let host = text(header::HOST)
        .or(request.uri().authority().map(http::uri::Authority::as_str))
        .unwrap_or("localhost");
    let name = hostname(host);
    let is_loopback =
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_loopback && text(header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
}
