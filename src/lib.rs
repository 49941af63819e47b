//! herdless is an HTTP caching reverse proxy that asks a slow origin once per key for a whole fleet.
//! This library runs the same engine inside your own program.
//!
//! - [`Cache::get_or_refresh`] caches any serde value.
//! - [`Cache::named_layer`] caches the responses of an axum service.
//!
//! Either way an entry lives in memory and in Redis for a long `ttl`, and is fresh for a short
//! `refresh` window. After that, one caller in the fleet fetches while the rest get the stale copy.
//!
//! ```
//! use std::time::Duration;
//!
//! use herdless::{Cache, Policy, Ttl};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), herdless::Error> {
//! // Add `.redis("redis://127.0.0.1:6379")` to share entries and locks with other instances.
//! let cache = Cache::builder().connect().await?;
//! let policy = Policy::new(Duration::from_secs(3600)).refresh(Duration::from_secs(30));
//! let load = || async { Ok::<_, std::io::Error>(Some("Soup Kitchen".to_owned())) };
//!
//! assert_eq!(cache.get_or_refresh("shop:1", &policy, load).await?.ttl, Ttl::None);
//! assert!(matches!(cache.get_or_refresh("shop:1", &policy, load).await?.ttl, Ttl::Left(_)));
//! # Ok(())
//! # }
//! ```

#![cfg_attr(
    not(feature = "server"),
    expect(dead_code, unused_imports, reason = "parts of the engine are only for the proxy or the server")
)]

mod address;
mod cache;
mod clock;
mod embed;
mod fleet;
mod http;
mod policy;
#[cfg(feature = "proxy")]
mod proxy;
mod purge;
mod route;
#[cfg(feature = "server")]
mod server;
#[cfg(test)]
mod simulation;
mod tasks;
mod telemetry;
#[cfg(test)]
#[cfg(feature = "proxy")]
mod tests;
mod tls;

#[cfg(feature = "proxy")]
pub use crate::embed::Proxy;
pub use crate::embed::{Builder, Cache, CacheLayer, CacheService, Cached, Error, Policy, Stats};
pub use crate::fleet::Reach;
pub use crate::policy::outcome::Ttl;
pub use crate::policy::rules::{Credentials, Mode};
#[cfg(feature = "server")]
#[doc(hidden)]
pub use crate::server::cli::run_command_line;
