//! A small shop API that caches its own reads with the library, and runs behind the proxy too.
//!
//! ```sh
//! redis-server &
//! cargo run --example shop &
//! cargo run -- serve --config config/shop.toml &
//!
//! curl localhost:8080/login/code --json '{"phone": "5550100"}'    # the code is in the shop's log
//! curl localhost:8080/login --json '{"phone": "5550100", "code": "CODE"}'
//! curl -i localhost:8080/shop/1
//! curl -X PUT localhost:8080/shop/1 -H 'Authorization: Bearer TOKEN' --json '{"name": "Noodle Bar"}'
//! ```

mod login;
mod shops;

use axum::response::{IntoResponse, Response};
use clap::Parser;
use fred::prelude::*;
use herdless::Cache;
use http::StatusCode;
use tower::BoxError;

#[derive(Parser)]
struct Args {
    /// Only the proxy should be able to reach this: the shop believes its `x-user-id`.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: String,
    #[arg(long, default_value = "redis://127.0.0.1:6379")]
    redis: String,
}

/// A status and a line of text for the client.
struct Problem(StatusCode, &'static str);

impl<E: std::error::Error> From<E> for Problem {
    fn from(error: E) -> Self {
        tracing::error!(%error, "a request failed");
        Self(StatusCode::SERVICE_UNAVAILABLE, "try again later")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_ansi(false).init();

    let cache = Cache::builder().redis(&args.redis).prefix("shop").connect().await?;
    let logins = Builder::from_config(Config::from_url(&args.redis)?)
        .with_performance_config(|tuning| tuning.default_command_timeout = std::time::Duration::from_secs(1))
        .set_policy(ReconnectPolicy::default())
        .build()?;
    logins.init().await?;

    let app = shops::router(cache).await?.merge(login::router(logins));
    let listener = tokio::net::TcpListener::bind(&args.listen).await?;
    tracing::info!(address = %listener.local_addr()?, "the shop is open");
    Ok(axum::serve(listener, app).await?)
}
