//! Where a config comes from.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::address::Address;
use crate::fleet::redis::RedisUrl;
use crate::proxy::upstream::OriginUrl;

/// A file, and flags that overrule it.
#[derive(Clone, Default)]
pub(crate) struct Inputs {
    pub(crate) file: Option<PathBuf>,
    /// The TOML to read when there is no file.
    pub(crate) text: String,
    pub(crate) upstream: Option<OriginUrl>,
    pub(crate) redis: Option<RedisUrl>,
    pub(crate) listen: Option<Address>,
    /// Where to listen if neither `listen` nor the file says.
    pub(crate) default_listen: Option<Address>,
    pub(crate) admin_listen: Option<SocketAddr>,
    pub(crate) token: Option<String>,
    /// Every route is in shadow mode.
    pub(crate) shadow: bool,
    /// The proxy is a service inside another program, which has listeners of its own.
    pub(crate) is_mounted: bool,
}
