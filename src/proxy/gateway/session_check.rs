//! What a request's session means for it: a refusal, the claims in its key, or that it is not cached.

use std::sync::Arc;

use http::request::Parts;

use super::site::Site;
use super::visit::Visit;
use crate::cache::Context;
use crate::http::fields::is_preflight;
use crate::policy::key::claims::is_bound;
use crate::policy::outcome::Reason;
use crate::policy::rules::Credentials;
use crate::proxy::session::{Identity, NotLive, Sessions, Token};
use crate::route::{Route, SessionUse};

/// How far a guard got without waiting.
#[derive(PartialEq, Eq)]
pub(super) enum Progress {
    Done,
    MustWait,
}

impl Site {
    fn routes_of<'a>(&'a self, visit: &'a Visit) -> impl Iterator<Item = &'a Route> {
        visit.context.routes(&self.bound(visit).backend.route)
    }

    /// Checks the session if that takes no waiting, as for a JWT or a token that has been looked up.
    pub(super) fn try_session(&self, head: &mut Parts, visit: &mut Visit) -> Result<Progress, Reason> {
        let Some(sessions) = self.sessions.as_deref().filter(|_| !is_preflight(head)) else {
            return Ok(Progress::Done);
        };
        let token = sessions.token(&head.headers);
        if self.routes_of(visit).any(Route::may_end_session) {
            visit.context.session_tag = token.and_then(|token| sessions.tag(token));
        }
        let identity = match token {
            None => Err(NotLive::NoToken),
            Some(token) if self.routes_of(visit).any(|route| has_use_for(route, sessions)) => {
                let Some(identity) = sessions.recognise(token, self.asker(head, visit), visit.context.began)
                else {
                    return Ok(Progress::MustWait);
                };
                identity
            }
            Some(_) => {
                // With `session = "off"` nothing vouches for the token, so it must not share by claims.
                if self.bound(visit).backend.route.caches_by_claims() {
                    visit.context.bypass.get_or_insert(Reason::Credentials);
                }
                return Ok(Progress::Done);
            }
        };
        let objection = self.objection(sessions, token, &identity);
        self.apply(sessions, &identity, objection, head, visit).map(|()| Progress::Done)
    }

    /// Checks the session, and refuses the request if a route requires one that it lacks.
    pub(super) async fn check_session(&self, head: &mut Parts, visit: &mut Visit) -> Result<(), Reason> {
        let (Progress::MustWait, Some(sessions)) = (self.try_session(head, visit)?, &self.sessions) else {
            return Ok(());
        };
        let identity = self.identify(sessions, head, visit).await;
        let objection = self.objection(sessions, sessions.token(&head.headers), &identity);
        self.apply(sessions, &identity, objection, head, visit)
    }

    /// Why the origin may not take the request for what its `identity` says, if there is a reason.
    fn objection(&self, sessions: &Sessions, token: Option<Token>, identity: &Identity) -> Option<Reason> {
        match (token?, identity) {
            (token, _) if token.is_ambiguous => Some(Reason::AmbiguousToken),
            (_, Ok(session)) if is_bound(&session.claims.values) => Some(Reason::BoundToken),
            (token, Ok(session))
                if sessions.was_refused(token, session, self.engine.fleet.purges.mirror()) =>
            {
                Some(Reason::TokenNotLive)
            }
            _ => None,
        }
    }

    pub(super) async fn identify(&self, sessions: &Sessions, head: &Parts, visit: &Visit) -> Identity {
        let wanted: Vec<_> = self.routes_of(visit).flat_map(Route::claims).collect();
        sessions.identify(self.asker(head, visit), &wanted).await
    }

    /// Tells the origin and the cache whose request this is.
    fn apply(
        &self,
        sessions: &Sessions,
        identity: &Identity,
        objection: Option<Reason>,
        head: &mut Parts,
        visit: &mut Visit,
    ) -> Result<(), Reason> {
        let is_ambiguous = objection == Some(Reason::AmbiguousToken);
        if let Ok(session) = identity {
            for (name, value) in &session.forwarded {
                head.headers.insert(name, value.clone());
            }
            visit.context.key.claims = Some(session.claims.clone());
        } else if !head.method.is_safe() {
            visit.context.signed_claims = sessions.signed_claims(&head.headers).map(Arc::new);
        }
        if !matches!(identity, Err(NotLive::NoToken)) {
            let forward = sessions.settings.forward.iter().map(|(_, name)| name);
            let unknown = forward.filter(|&name| is_ambiguous || !head.headers.contains_key(name));
            visit.context.key.unknown_headers = unknown.cloned().collect();
        }
        let bypass = bypass(&self.bound(visit).backend.route, identity, objection, &visit.context);
        visit.context.bypass = visit.context.bypass.or(bypass);
        visit.context.has_ambiguous_token = is_ambiguous;
        match identity {
            Err(why) if self.routes_of(visit).any(|route| route.session == SessionUse::Required) => {
                Err(if matches!(why, NotLive::Unknown(_)) {
                    Reason::SessionUnavailable
                } else {
                    Reason::NoSession
                })
            }
            _ => Ok(()),
        }
    }
}

/// Whether a token's identity makes any difference on this route.
fn has_use_for(route: &Route, sessions: &Sessions) -> bool {
    match route.session {
        SessionUse::Required => true,
        SessionUse::Optional => {
            route.claims().next().is_some()
                || is_partitioned(route)
                || route.rules.shadow
                || sessions.has_side_effects()
        }
        SessionUse::Off => false,
    }
}

/// Why the request must not be cached, if its session is the cause. Users who all lack a value that
/// the key or a tag needs would otherwise share one entry, whatever their tenants.
fn bypass(
    route: &Route,
    identity: &Identity,
    objection: Option<Reason>,
    context: &Context,
) -> Option<Reason> {
    let key = &route.rules.key;
    let lacks_header = context.key.unknown_headers.iter().any(|name| key.headers.contains(name));
    let needs_claims = lacks_header || route.caches_by_claims();
    // A partition's key says whether its token is live, so that a logout hides the pages of before.
    let needs_verdict = needs_claims || is_partitioned(route);
    match identity {
        _ if objection == Some(Reason::AmbiguousToken) => objection.filter(|_| needs_verdict),
        _ if objection.is_some() => {
            objection.filter(|_| needs_verdict || route.session == SessionUse::Required)
        }
        Ok(session) => {
            let has_all = key.claims.iter().all(|name| session.claims.get(name).is_some())
                && route.tags.iter().all(|tag| tag.has_its_claims(Some(&session.claims)));
            (lacks_header || !has_all).then_some(Reason::MissingClaim)
        }
        Err(NotLive::NoToken) => {
            route.tags.iter().any(|tag| !tag.has_its_claims(None)).then_some(Reason::MissingClaim)
        }
        Err(NotLive::Rejected(_)) => needs_claims.then_some(Reason::TokenNotLive),
        Err(NotLive::Unknown(_)) => needs_verdict.then_some(Reason::TokenUnchecked),
    }
}

fn is_partitioned(route: &Route) -> bool {
    route.rules.cache && route.rules.credentials == Some(Credentials::Partition)
}
