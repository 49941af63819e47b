//! The route settings that change a request or its response on the way: `strip_prefix` and `response_headers`.

use http::{HeaderName, HeaderValue, header};

use super::table::{ConfigError, Table};
use super::upstream;
use crate::http::path::canonical;
use crate::policy::key::credential_names::suggests_credential;
use crate::policy::rules::Credentials;
use crate::proxy::session::SessionSettings;
use crate::proxy::upstream::UpstreamSettings;
use crate::route::{Pattern, ResponseHeaders, Route, SessionUse, StripPrefix, steers_caches};

/// The headers by which frameworks learn the path that they are mounted at.
const PREFIX_HEADERS: [&str; 4] = ["x-forwarded-prefix", "x-script-name", "script-name", "script_name"];

/// `table` is the one that has the setting: the route's own, or `[defaults]`.
pub(super) fn strip_prefix(
    table: &Table,
    pattern: Option<&Pattern>,
    upstream: &UpstreamSettings,
) -> Result<Option<StripPrefix>, ConfigError> {
    let Some(text) = table.get::<String>("strip_prefix")?.filter(|text| !matches!(&**text, "" | "/")) else {
        return Ok(None);
    };
    let path = canonical(&text).filter(|path| !path.contains(['{', '}', '*', '?', '#', '\\']));
    let path =
        path.ok_or_else(|| table.error("strip_prefix", r#"expected a plain path such as "/users""#))?;
    let path = path.trim_end_matches('/').to_owned();
    if pattern.is_some_and(|pattern| !pattern.may_start_with(&path)) {
        // What `[defaults]` sets is for the routes that have the prefix.
        let is_inherited = !table.has("path");
        return table
            .check("strip_prefix", is_inherited, "the route's path does not start with this")
            .map(|()| None);
    }
    let is_known_to_origin = upstream.headers.iter().any(|(name, value)| {
        let told = value.to_str().ok().and_then(canonical);
        PREFIX_HEADERS.contains(&name.as_str()) && told.is_some_and(|told| told.trim_end_matches('/') == path)
    });
    Ok(Some(StripPrefix { path, is_known_to_origin }))
}

pub(super) fn response_headers(table: &Table) -> Result<Option<ResponseHeaders>, ConfigError> {
    let mut all: Vec<(HeaderName, HeaderValue)> = Vec::new();
    for item in table.entries("response_headers")? {
        let (name, value) = upstream::header(item)?;
        if matches!(name, header::CONTENT_ENCODING | header::CONTENT_RANGE | header::DATE) {
            return Err(item.error("the proxy needs this header as it is"));
        } else if name == header::ETAG && !value.is_empty() {
            return Err(
                item.error("one tag for every response would hide their changes; set etag = true instead")
            );
        } else if name == header::VARY && value.is_empty() {
            return Err(item.error("without it, the next cache could show one user's response to another"));
        } else if all.iter().any(|(earlier, _)| *earlier == name) {
            return Err(item.error("this header is set twice; join its values with a comma"));
        }
        all.push((name, value));
    }
    Ok((!all.is_empty()).then(|| ResponseHeaders::new(all)))
}

/// Refuses `response_headers` that would have the next cache show one user's response to another.
/// `own` is the route's table.
pub(super) fn check(
    route: &Route,
    own: &Table,
    session: Option<&SessionSettings>,
) -> Result<(), ConfigError> {
    let (Some(headers), rules) = (&route.response_headers, &route.rules) else { return Ok(()) };
    let has_passes = rules.shadow
        || !rules.cache
        || (rules.credentials == Some(Credentials::Bypass) && rules.key.claims.is_empty());
    if headers.is_private && has_passes {
        own.route_warning(
            "cache-control is set only on stored responses, so requests that go to the origin uncached, such as logged-in ones, keep the origin's",
        );
    } else if !rules.cache {
        own.warn_unless(
            "response_headers",
            !own.has("path") || !headers.all.iter().any(|(name, _)| steers_caches(name)),
            "cache-control and expires are set only on stored responses, and the route has cache = false",
        );
    }
    let Some(name) = headers.shared_by.as_ref().filter(|_| rules.cache) else { return Ok(()) };
    let danger = format!("`{name}` in response_headers lets the next cache share these responses");
    let fix = r#"give the route a value such as cache-control = "private, max-age=60""#;
    let names_user = |name: &HeaderName| {
        matches!(*name, header::AUTHORIZATION | header::COOKIE)
            || rules.credential_headers.contains(name)
            || (suggests_credential(name.as_str()) && !headers.varies_by(name))
            || session.is_some_and(|session| session.forward.iter().any(|(_, forwarded)| forwarded == name))
    };
    if rules.credentials == Some(Credentials::Partition)
        || !rules.key.claims.is_empty()
        || route.authorize.is_some()
        || rules.key.headers.iter().any(names_user)
        || rules.session_cookie.as_ref().is_some_and(|name| rules.key.cookies.contains(name))
    {
        return Err(own.route_error(format!("{danger}, which are keyed on users or claims; {fix}")));
    } else if route.session == SessionUse::Required {
        own.route_warning(&format!("{danger} with clients that have no session; {fix}"));
    } else if !rules.key.cookies.is_empty() && !headers.varies_by(&header::COOKIE) {
        own.route_warning(&format!(
            r#"{danger} whatever their key.cookies; set vary = "Cookie" too, or {fix}"#
        ));
    } else if let Some(keyed) = rules.key.headers.iter().find(|keyed| !headers.varies_by(keyed)) {
        own.route_warning(&format!(
            r#"{danger} whatever their key.headers; set vary = "{keyed}" too, or {fix}"#
        ));
    }
    Ok(())
}
