//! The proxy's side of a request: its forwarding headers, its route, and the route's guards.

mod admission;
mod body_copy;
mod confirmation;
mod forwarding;
mod permission_check;
mod purging;
mod session_check;
mod shadow;
mod site;
mod steps;
mod target;
mod tunnel;
mod visit;
mod watch;

pub(crate) use self::forwarding::Peer;
pub(crate) use self::site::{Site, SiteError, SiteSettings};
pub(crate) use self::target::Target;
