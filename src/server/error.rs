//! Why an instance cannot start, or cannot take up a changed config.

use std::io;

use tokio::task::JoinError;

use crate::address::Address;
use crate::proxy::config::LoadError;
use crate::proxy::gateway::SiteError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ServerError {
    #[error(transparent)]
    Config(#[from] LoadError),
    #[error(transparent)]
    Site(#[from] SiteError),
    #[error("cannot listen on {address}: {cause}; choose another address with {setting}")]
    Listen { address: Address, cause: io::Error, setting: &'static str },
    #[error("cannot watch for signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Panic(#[from] JoinError),
}
