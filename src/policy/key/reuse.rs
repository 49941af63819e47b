//! Two ways in which a response can be wrong for a request that has the same key and variant.
//!
//! Origins often echo `Origin` in their CORS headers without listing it in `Vary`. And where the key
//! drops or sorts query parameters, an origin may redirect one spelling of the key to another.

use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::is_query_rewritten;
use super::vary::Vary;
use crate::http::fields::cors_origin;
use crate::policy::record::entry::Entry;
use crate::policy::rules::Rules;

/// Why an entry cannot answer a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Mismatch {
    /// The entry's CORS headers do not allow the request's `Origin`, and were not made for it.
    CorsOrigin,
    /// The entry is a redirect, which may point at the very URL that was requested.
    RewrittenUrl,
}

/// `selected_by` is the `Vary` under which the entry was found, if it is a variant.
pub(crate) fn mismatch(
    entry: &Entry,
    selected_by: Option<&Vary>,
    request: &Parts,
    rules: &Rules,
) -> Option<Mismatch> {
    if is_rewritten_redirect(entry.status, request, rules) {
        return Some(Mismatch::RewrittenUrl);
    }
    let site = cors_origin(&request.headers)?;
    let was_fetched_for_it = selected_by.is_some_and(|vary| vary.contains(&header::ORIGIN))
        || rules.key.headers.contains(&header::ORIGIN);
    let allowed = entry.headers.get(&header::ACCESS_CONTROL_ALLOW_ORIGIN);
    let allows_it = allowed.is_some_and(|allowed| allowed == "*" || allowed == site);
    (!was_fetched_for_it && !allows_it).then_some(Mismatch::CorsOrigin)
}

/// Whether a response may have been shaped by an `Origin` header that is not in the key.
pub(crate) fn depends_on_cors_origin(request: &HeaderMap, response: &HeaderMap, rules: &Rules) -> bool {
    request.contains_key(header::ORIGIN)
        && !rules.key.headers.contains(&header::ORIGIN)
        && response.get(header::ACCESS_CONTROL_ALLOW_ORIGIN).is_none_or(|allowed| allowed != "*")
}

/// Whether this is a redirect, for a request whose query the key does not hold as it was sent.
pub(crate) fn is_rewritten_redirect(status: StatusCode, request: &Parts, rules: &Rules) -> bool {
    status.is_redirection() && is_query_rewritten(&rules.key, request.uri.query())
}
