//! Reads a request's claims and permissions again, before its response is stored for others who have them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;

use crate::cache::{Confirmer, Context};
use crate::policy::outcome::Reason;
use crate::policy::rules::Credentials;
use crate::proxy::session::{Asker, PermissionCheck, Sessions};
use crate::purge::mirror::Stamp;
use crate::route::{Route, SessionUse};

pub(super) struct Confirmation {
    route: Arc<Route>,
    /// Set if the route shares entries by what a token stands for.
    sessions: Option<Arc<Sessions>>,
    check: Option<Arc<PermissionCheck>>,
}

impl Confirmation {
    /// `None` for a route whose entries are for everyone, or each for one credential.
    pub(super) fn of(
        route: &Arc<Route>,
        sessions: Option<&Arc<Sessions>>,
        check: Option<&Arc<PermissionCheck>>,
    ) -> Option<Arc<dyn Confirmer>> {
        // Here the one claim is that the token is live. A permission check says more than that.
        let is_for_members = route.session == SessionUse::Required
            && route.rules.credentials == Some(Credentials::Ignore)
            && check.is_none();
        let sessions = sessions.filter(|_| is_for_members || !route.rules.key.claims.is_empty()).cloned();
        if sessions.is_none() && check.is_none() {
            return None;
        }
        Some(Arc::new(Self { route: route.clone(), sessions, check: check.cloned() }))
    }
}

impl Confirmer for Confirmation {
    fn confirm<'a>(
        &'a self,
        head: &'a Parts,
        context: &'a Context,
        since: Stamp,
    ) -> BoxFuture<'a, Result<(), Reason>> {
        let asker = Asker { head, rules: &self.route.rules, context };
        let claims = async move {
            let Some(sessions) = &self.sessions else { return Ok(()) };
            sessions.confirm(asker, &self.route.entry_claims().collect::<Vec<_>>(), since).await
        };
        let permissions = async move {
            let Some(check) = &self.check else { return Ok(()) };
            check.confirm(asker, since).await.then_some(()).ok_or(Reason::Unconfirmed)
        };
        Box::pin(async {
            let (claims, permissions) = tokio::join!(claims, permissions);
            claims.and(permissions)
        })
    }
}
