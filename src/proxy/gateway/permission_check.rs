//! What a route's `authorize` means for a request: the permissions in its key, or that it is not cached.

use http::request::Parts;

use super::session_check::Progress;
use super::site::Site;
use super::visit::Visit;
use crate::cache::Context;
use crate::policy::key::Permissions;
use crate::policy::outcome::Reason;
use crate::proxy::session::PermissionCheck;

impl Site {
    /// The route's check, unless the request will not be cached whatever its result is.
    fn check_for(&self, head: &Parts, visit: &Visit) -> Option<&PermissionCheck> {
        let bound = self.bound(visit);
        let may_be_cached = || {
            bound.backend.route.rules.caches(&head.method)
                && visit.context.bypass.is_none()
                && !visit.is_upgrade
        };
        bound.check.as_deref().filter(|_| may_be_cached())
    }

    /// Applies the check's result if this instance remembers it.
    pub(super) fn try_permission(&self, head: &Parts, visit: &mut Visit) -> Progress {
        let Some(check) = self.check_for(head, visit) else { return Progress::Done };
        let Some(result) = check.recall(self.asker(head, visit), visit.context.began) else {
            return Progress::MustWait;
        };
        apply(result, &mut visit.context);
        Progress::Done
    }

    pub(super) async fn check_permission(&self, head: &Parts, visit: &mut Visit) {
        if let Some(check) = self.check_for(head, visit) {
            let result = check.check(self.asker(head, visit)).await;
            apply(result, &mut visit.context);
        }
    }
}

fn apply(result: Result<Permissions, Reason>, context: &mut Context) {
    (context.key.permissions, context.bypass) = (result.ok(), result.err());
}
