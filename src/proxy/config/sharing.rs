//! What `[session]` changes in a route's rules, and the ways of combining the two that are probably mistakes.

use super::table::{ConfigError, Table};
use crate::policy::rules::{Credentials, Rules};
use crate::proxy::session::{SessionSettings, SourceSettings, TokenPlace};
use crate::route::{Route, SessionUse, TagTemplate};

/// Makes the token and the `forward` headers credentials, unless the route is keyed on claims. There
/// the claims stand for them, and a token without those is turned away from the cache before it has a key.
pub(super) fn set_credentials(rules: &mut Rules, session: &SessionSettings) {
    let mut headers: Vec<_> = session.forward.iter().map(|(_, name)| name.clone()).collect();
    match &session.place {
        TokenPlace::Header(name) => headers.push(rules.session_header.insert(name.clone()).clone()),
        TokenPlace::Cookie(name) => rules.session_cookie = Some(name.clone()),
    }
    if rules.key.claims.is_empty() {
        headers.retain(|name| !rules.credential_headers.contains(name));
        rules.credential_headers.extend(headers);
    } else {
        rules.credential_headers.retain(|name| !headers.contains(name));
    }
}

/// Refuses what cannot work, and warns of what would share too much or purge too little.
/// `own` is the route's table.
pub(super) fn check(
    route: &Route,
    own: &Table,
    session: Option<&SessionSettings>,
) -> Result<(), ConfigError> {
    let Some(session) = session else {
        if let Some(claim) = route.claims().next() {
            return Err(own.route_error(format!("the claim `{claim}` needs a [session] table")));
        } else if route.may_end_session() {
            return Err(own.route_error("invalidates.session needs a [session] table"));
        }
        return Ok(());
    };
    if let Some(claim) = route.claims().find(|claim| claim.is_nested())
        && matches!(session.source, SourceSettings::Logins(_))
    {
        return Err(own.route_error(format!(
            "`{claim}` points into a field, and those of a Redis hash are plain text"
        )));
    }
    for warning in warnings(route, session) {
        own.route_warning(&warning);
    }
    Ok(())
}

fn warnings(route: &Route, session: &SessionSettings) -> Vec<String> {
    let (rules, mut warnings) = (&route.rules, Vec::new());
    if route.may_end_session() && !matches!(session.source, SourceSettings::Lookup(_)) {
        warnings.push("invalidates.session does nothing, since only session.lookup remembers tokens".into());
    }
    if route.session == SessionUse::Off {
        if route.caches_by_claims() {
            warnings.push(
                r#"with session = "off" there are no claims, so no request with a token is cached"#.into(),
            );
        }
        return warnings;
    }
    let keyed = &rules.key.claims;
    if !rules.cache
        || route.authorize.is_some()
        || (keyed.is_empty() && rules.credentials != Some(Credentials::Ignore))
    {
        return warnings;
    }
    if !keyed.is_empty() && rules.credentials == Some(Credentials::Ignore) {
        warnings.push(format!(
            "with credentials = \"ignore\", whoever logs in by anything but the {} shares the entries of anonymous \
             clients; key.claims needs no `credentials`, and ignore_cookies names cookies that do not matter",
            session.place
        ));
    }
    let is_keyed = |claim| {
        keyed.iter().any(|keyed| keyed.covers(claim))
            || session
                .forward
                .iter()
                .any(|(forwarded, name)| forwarded.covers(claim) && rules.key.headers.contains(name))
    };
    if !session.forward.is_empty() && !session.forward.iter().any(|(claim, _)| is_keyed(claim)) {
        warnings.push(
            "users share these entries, but the key has none of the claims that session.forward gives the origin; \
             if answers depend on one, list it in key.claims"
                .into(),
        );
    }
    for claim in route.tags.iter().flat_map(TagTemplate::claims).filter(|&claim| !is_keyed(claim)) {
        warnings.push(format!(
            "a tag has the claim `{claim}` and the key does not, so a shared entry is tagged only for the user who fetched it"
        ));
    }
    warnings
}
