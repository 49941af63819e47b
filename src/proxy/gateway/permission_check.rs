//! What a route's `authorize` means for a request: the permissions in its key, or that it is not cached.

use http::request::Parts;

use super::session_check::Progress;
use super::site::Site;
use crate::cache::Context;
use crate::policy::key::Permissions;
use crate::policy::outcome::Reason;
use crate::proxy::session::PermissionCheck;

impl Site {
    /// The route's check, unless the request will not be cached whatever its result is.
    fn check_for(&self, head: &Parts, context: &Context) -> Option<&PermissionCheck> {
        let bound = self.bound(context);
        let may_be_cached = || {
            bound.backend.route.rules.caches(&head.method) && context.bypass.is_none() && !context.is_upgrade
        };
        bound.check.as_deref().filter(|_| may_be_cached())
    }

    /// Applies the check's result if this instance remembers it.
    pub(super) fn try_permission(&self, head: &Parts, context: &mut Context) -> Progress {
        let Some(check) = self.check_for(head, context) else { return Progress::Done };
        let Some(result) = check.recall(self.asker(head, context), context.began) else {
            return Progress::MustWait;
        };
        apply(result, context);
        Progress::Done
    }

    pub(super) async fn check_permission(&self, head: &Parts, context: &mut Context) {
        if let Some(check) = self.check_for(head, context) {
            let result = check.check(self.asker(head, context)).await;
            apply(result, context);
        }
    }
}

fn apply(result: Result<Permissions, Reason>, context: &mut Context) {
    (context.key.permissions, context.bypass) = (result.ok(), result.err());
}
