//! The public library: the engine, or the whole proxy, inside another program.

mod cache;
mod error;
mod layer;
mod policy;
#[cfg(feature = "proxy")]
mod proxy;
mod stats;
mod values;

pub use self::cache::{Builder, Cache};
pub use self::error::Error;
pub use self::layer::{CacheLayer, CacheService};
pub use self::policy::Policy;
#[cfg(feature = "proxy")]
pub use self::proxy::Proxy;
pub use self::stats::Stats;
pub use self::values::Cached;
