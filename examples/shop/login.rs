//! Login by a one-time code. It ends in the hash that the proxy's `[session]` reads.

use axum::extract::{FromRequestParts, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use fred::prelude::*;
use http::StatusCode;
use http::request::Parts;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Problem;

const CODE_SECONDS: u32 = 300;
const ATTEMPTS: u32 = 5;
/// Only until the first request: from then on the proxy slides it.
const SESSION_SECONDS: u32 = 1800;

/// A code stays until it expires, even with its attempts spent, so asking again wins no more guesses.
const ISSUE: &str = "
    if redis.call('HSETNX', KEYS[1], 'code', ARGV[1]) == 0 then return 0 end
    return redis.call('EXPIRE', KEYS[1], ARGV[2])";

/// One script, so that guesses sent together are all counted and a code works once.
const REDEEM: &str = "
    local code = redis.call('HGET', KEYS[1], 'code')
    if not code or redis.call('HINCRBY', KEYS[1], 'attempts', 1) > tonumber(ARGV[2]) or code ~= ARGV[1] then
      return 0
    end
    redis.call('DEL', KEYS[1])
    redis.call('HSET', KEYS[2], 'id', ARGV[3])
    return redis.call('EXPIRE', KEYS[2], ARGV[4])";

/// Whoever the proxy found a live session for.
pub(crate) struct User(pub(crate) String);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let id = request.headers.get("x-user-id").and_then(|id| id.to_str().ok());
        id.map(|id| Self(id.into())).ok_or(Problem(StatusCode::UNAUTHORIZED, "log in first"))
    }
}

#[derive(Deserialize)]
struct Login {
    phone: String,
    #[serde(default)]
    code: String,
}

impl Login {
    fn key(&self) -> Result<String, Problem> {
        if !(5..=15).contains(&self.phone.len()) || !self.phone.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Problem(StatusCode::BAD_REQUEST, "a phone number is 5 to 15 digits"));
        }
        Ok(format!("login:code:{}", self.phone))
    }
}

pub(crate) fn router(redis: Client) -> Router {
    Router::new()
        .route("/login/code", post(send_code))
        .route("/login", post(log_in))
        .route("/me", get(async |User(id)| Json(json!({ "id": id }))))
        .with_state(redis)
}

async fn send_code(State(redis): State<Client>, Json(login): Json<Login>) -> Result<StatusCode, Problem> {
    let code = format!("{:06}", rand::random_range(0..1_000_000));
    if !redis.eval(ISSUE, login.key()?, vec![code.clone(), CODE_SECONDS.to_string()]).await? {
        return Err(Problem(StatusCode::TOO_MANY_REQUESTS, "a code has been sent already"));
    }
    // A real shop would send a text message.
    tracing::info!(phone = login.phone, %code, "login code");
    Ok(StatusCode::ACCEPTED)
}

async fn log_in(State(redis): State<Client>, Json(login): Json<Login>) -> Result<Json<Value>, Problem> {
    let token = format!("{:032x}", rand::random::<u128>());
    let keys = vec![login.key()?, format!("login:token:{token}")];
    let args = vec![login.code, ATTEMPTS.to_string(), login.phone, SESSION_SECONDS.to_string()];
    if !redis.eval(REDEEM, keys, args).await? {
        return Err(Problem(StatusCode::UNAUTHORIZED, "the code is wrong, used up or too old"));
    }
    Ok(Json(json!({ "token": token })))
}
