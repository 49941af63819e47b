//! What an instance tells about its traffic: metrics, the access log, spans and the evidence for advice.

pub(crate) mod access_log;
pub(crate) mod evidence;
pub(crate) mod metrics;
pub(crate) mod trace;
