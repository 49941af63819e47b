//! How long a token goes on standing for the claims that it had when its request arrived.
//!
//! The origin reads the token later than the proxy does. If the token has ended by then, the origin
//! may answer as it would a stranger, and that answer must not become the entry of the token's tenant.

use std::sync::Arc;
use std::time::SystemTime;

use crate::policy::record::entry::Metadata;
use crate::purge::mirror::{Mirror, PurgeStatus};

#[derive(Clone, Default)]
pub(crate) enum ClaimsLifetime {
    /// There is no token, or its source gives no notice of its end.
    #[default]
    Unknown,
    /// A JWT's `exp`.
    Until(SystemTime),
    /// Until `invalidates.session` purges the token's lookup, which has this metadata.
    UntilPurged(Arc<Metadata>),
}

impl ClaimsLifetime {
    pub(crate) fn has_ended(&self, now: SystemTime, purges: &Mirror) -> bool {
        match self {
            Self::Unknown => false,
            Self::Until(end) => now >= *end,
            Self::UntilPurged(lookup) => lookup.purge_status(purges) == PurgeStatus::Purged,
        }
    }
}
