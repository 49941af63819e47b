//! What the proxy knows about a request, beyond the context that the engine reads.

use std::borrow::Borrow;

use crate::cache::Context;
use crate::telemetry::access_log::LogLine;

#[derive(Clone)]
pub(crate) struct Visit {
    pub(super) context: Context,
    /// The index of the request's route in the table of routes.
    pub(super) route: usize,
    /// A guard has to wait for something, so the guards run when the request is forwarded.
    pub(super) has_pending_guards: bool,
    /// The client asks to switch protocols, as for a WebSocket.
    pub(super) is_upgrade: bool,
    /// The start of the request's line in the access log, if that is on.
    pub(super) log_line: Option<Box<LogLine>>,
}

impl From<Context> for Visit {
    fn from(context: Context) -> Self {
        Self { context, route: 0, has_pending_guards: false, is_upgrade: false, log_line: None }
    }
}

impl Borrow<Context> for Visit {
    fn borrow(&self) -> &Context {
        &self.context
    }
}
