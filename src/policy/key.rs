//! What makes two requests the same request.

pub(crate) mod claims;
pub(crate) mod credential_names;
pub(crate) mod credentials;
pub(crate) mod harmless;
pub(crate) mod headers;
mod only_query;
mod overrides;
pub(crate) mod owner;
mod parts;
pub(crate) mod reuse;
pub(crate) mod vary;

use std::borrow::Cow;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, Method, header};
use serde_json::Value;
use smallvec::SmallVec;

use self::claims::{ClaimName, Claims};
use self::credentials::cookies;
use self::headers::KeyedHeaders;
pub(crate) use self::parts::{Key, KeyParts};
use super::rules::{ANALYTICS_COOKIES, Choice, Credentials, KeyRules, Rules};

/// What stands for the default `ignore_cookies` in a fingerprint, so that stored keys stay valid.
/// Entries are safe to share between the two lists, because the origin never saw an ignored cookie.
const DEFAULT_COOKIES_IN_VERSION_1: [&str; 5] = ["_ga*", "_gid", "_gcl_*", "_fbp", "_hj*"];

/// Stands for a route's origin and sharing settings at the start of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint([u8; 12]);

impl Fingerprint {
    /// `scope` is whatever else must keep entries apart: the origin, and the tags that purge them.
    ///
    /// This is part of the stored format. A setting added later must add nothing at its default.
    pub(crate) fn of(rules: &Rules, scope: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let mut parts = KeyParts::default();
        parts.push_list(scope);
        parts.push(rules.freshness.word());
        parts.push_list(rules.credentials.map(Choice::word));
        parts.push_list(&rules.credential_headers);
        parts.push_list(&rules.session_cookie);
        if rules.ignore_cookies.0 == ANALYTICS_COOKIES {
            parts.push_list(DEFAULT_COOKIES_IN_VERSION_1);
        } else {
            parts.push_list(&rules.ignore_cookies.0);
        }
        parts.push(rules.set_cookie.word());
        parts.push([rules.graphql.is_some(), rules.compress, rules.key.sort_query].map(u8::from));
        parts.push_list(&rules.key.ignore_query.0);
        parts.push_list(&rules.key.headers);
        parts.push_list(&rules.key.cookies);
        parts.push_list(rules.error_if.status.iter().map(http::StatusCode::as_str));
        let json = rules.error_if.json.as_ref();
        parts.push_list(json.map(|(pointer, _)| pointer));
        parts.push_list(json.and_then(|(_, value)| value.as_ref()).map(ToString::to_string));
        if !rules.key.claims.is_empty() || !rules.key.ignore_vary.is_empty() {
            parts.push_list(rules.key.claims.iter().map(ClaimName::as_str));
            parts.push_list(&rules.key.ignore_vary);
        }
        if let Some(names) = &rules.key.only_query {
            parts.push("only_query");
            parts.push_list(&names.0);
        }
        if !rules.key.ignore_headers.0.is_empty() {
            parts.push("ignore_headers");
            parts.push_list(&rules.key.ignore_headers.0);
        }

        Self(parts.digest())
    }

    pub(crate) fn start_key(self) -> KeyParts {
        KeyParts::after(&self.0)
    }
}

/// A hash of the values that a permission check gave for `authorize.key`.
pub(crate) type Permissions = [u8; 16];

/// What a key takes from a request's context, as opposed to its head and body.
#[derive(Clone, Default)]
pub(crate) struct KeyContext {
    /// The claims of the request's token, if that is live.
    pub(crate) claims: Option<Arc<Claims>>,
    /// Set if the request has passed its route's permission check.
    pub(crate) permissions: Option<Permissions>,
    /// The `forward` headers that the request's token gives no value for. That says nothing about
    /// who is asking, so it must not select a variant.
    pub(crate) unknown_headers: Vec<HeaderName>,
    pub(crate) headers: KeyedHeaders,
}

/// The key of a request, before any `Vary`. `body` is empty for a GET.
pub(crate) fn of_request(
    fingerprint: Fingerprint,
    rules: &Rules,
    request: &Parts,
    context: &KeyContext,
    body: &[u8],
) -> KeyParts {
    let headers = &request.headers;
    let mut key = fingerprint.start_key();
    let is_get = matches!(request.method, Method::GET | Method::HEAD);
    key.push(if is_get { "GET" } else { request.method.as_str() });
    key.push(request.uri.path());
    key.push_list(keyed_query(&rules.key, request.uri.query()).as_deref());
    for name in &rules.key.headers {
        key.push_field(headers, name);
    }
    for keyed in &rules.key.cookies {
        key.push_list(cookies(headers).filter(|(name, _)| *name == keyed.as_bytes()).map(|(_, value)| value));
    }
    if rules.credentials == Some(Credentials::Partition) {
        key.push_list(rules.credentials_in(headers).flat_map(<[&[u8]; 2]>::from));
        // A token that has been logged out must not find its old pages.
        key.push([u8::from(context.claims.is_some())]);
    }
    if !rules.key.claims.is_empty() {
        key.push_claims(&rules.key.claims, context.claims.as_deref());
    }
    if let Some(permissions) = &context.permissions {
        key.push(permissions);
    }
    if !is_get {
        key.push_field(headers, &header::CONTENT_TYPE);
        key.push_field(headers, &header::CONTENT_ENCODING);
        key.push(blake3::hash(body).as_bytes());
    }
    context.headers.push_overrides(&mut key);
    key
}

impl KeyParts {
    /// `claims` is `None` for a request with no token.
    fn push_claims(&mut self, names: &[ClaimName], claims: Option<&Claims>) {
        if let Some(claims) = claims {
            self.push(&*claims.scheme);
            // A token with a narrower scope is refused what its user may see, so scopes are always keyed.
            for (name, scopes) in claims.scopes() {
                self.push(name);
                self.push_value(Some(scopes));
            }
        }
        self.end_list();
        for name in names {
            self.push_value(claims.and_then(|claims| claims.get(name)));
        }
    }

    fn push_value(&mut self, value: Option<&Value>) {
        // A string is marked as one, so that `"7"` differs from `7`.
        match value {
            Some(Value::String(text)) => self.push_list(["\"", text]),
            other => self.push_list(other.map(Value::to_string)),
        }
    }
}

/// Whether `ignore_query`, `only_query` or `sort_query` changes this query on its way into the key.
pub(crate) fn is_query_rewritten(rules: &KeyRules, query: Option<&str>) -> bool {
    keyed_query(rules, query).as_deref() != query
}

/// Whether `pair`, one `name=value` of a query or just its name, goes into the key.
pub(crate) fn is_keyed(rules: &KeyRules, pair: &str) -> bool {
    match &rules.only_query {
        _ if pair.is_empty() => false,
        Some(names) => only_query::keeps(names, pair),
        None => !rules.ignore_query.matches(parameter_name(pair).as_bytes()),
    }
}

fn parameter_name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

/// The query as the key sees it. The sort is stable, since the order of a repeated name has meaning.
pub(crate) fn keyed_query<'a>(rules: &KeyRules, query: Option<&'a str>) -> Option<Cow<'a, str>> {
    let query = query?;
    if rules.ignore_query.0.is_empty() && rules.only_query.is_none() && !rules.sort_query {
        return Some(query.into());
    }
    let mut pairs: SmallVec<[&str; 8]> = query.split('&').filter(|pair| is_keyed(rules, pair)).collect();
    if rules.sort_query {
        pairs.sort_by_key(|pair| parameter_name(pair));
    }
    (!pairs.is_empty()).then(|| pairs.join("&").into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::rules::Globs;

    /// Path, query, the lines of a keyed header, the lines of a credential, and a body to POST.
    type Sketch = (String, Option<String>, Vec<String>, Vec<String>, Option<String>);

    /// Few letters and short parts, so that one part's end often looks like the next one's start.
    fn sketch() -> impl Strategy<Value = Sketch> {
        let lines = || prop::collection::vec("a?", 0..3);
        ("/a?", prop::option::of("a?"), lines(), lines(), prop::option::of("a?"))
    }

    fn key_of((path, query, keyed, secrets, body): &Sketch) -> Key {
        let mut rules = Rules { credentials: Some(Credentials::Partition), ..Rules::default() };
        rules.key.headers.push(header::ACCEPT);
        let uri = query.as_ref().map_or(path.clone(), |query| format!("{path}?{query}"));
        let mut request =
            http::Request::builder().method(if body.is_some() { "POST" } else { "GET" }).uri(uri);
        request = keyed.iter().fold(request, |request, line| request.header("accept", line));
        request = secrets.iter().fold(request, |request, line| request.header("authorization", line));
        let head = request.body(()).unwrap().into_parts().0;
        of_request(
            Fingerprint::of(&rules, ["origin"]),
            &rules,
            &head,
            &KeyContext::default(),
            body.as_deref().unwrap_or("").as_bytes(),
        )
        .finish()
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn distinct_requests_never_share_a_key(sketches in prop::collection::hash_set(sketch(), 30)) {
            let keys: std::collections::HashSet<_> = sketches.iter().map(key_of).collect();
            prop_assert_eq!(keys.len(), sketches.len());
        }

        #[test]
        fn a_part_cannot_borrow_from_its_neighbour(length in 0..400_usize, moved in 1..200_usize) {
            let split_at = |at: usize| {
                let mut key = KeyParts::default();
                key.push_list([vec![1; at], vec![1; 600 - at]]);
                key.finish()
            };
            prop_assert_ne!(split_at(length), split_at(length + moved));
        }
    }

    #[test]
    fn claims_of_another_type_scheme_or_split_give_another_key() {
        let names = ["a", "b"].map(ClaimName::new);
        let key = |claims: Option<(&str, &str)>| {
            let claims =
                claims.map(|(scheme, json)| Claims { values: json.parse().unwrap(), scheme: scheme.into() });
            let mut key = KeyParts::default();
            key.push_claims(&names, claims.as_ref());
            key.finish()
        };
        let keys = [
            None,
            Some(("", r#"{"a": 1, "b": "x"}"#)),
            Some(("Bearer ", r#"{"a": 1, "b": "x"}"#)),
            Some(("", r#"{"a": "1", "b": "x"}"#)),
            Some(("", r#"{"a": "1x", "b": ""}"#)),
            Some(("", r#"{"a": [1], "b": "x"}"#)),
            Some(("", r#"{"a": "[1]", "b": "x"}"#)),
            Some(("", r#"{"a": "x", "b": 1}"#)),
            Some(("", r#"{"a": 1, "b": "x", "scope": "read"}"#)),
            Some(("", r#"{"a": 1, "b": "x", "scp": ["read"]}"#)),
        ];
        assert_eq!(keys.map(key).iter().collect::<std::collections::HashSet<_>>().len(), keys.len());
    }

    #[test]
    fn the_query_is_filtered_and_sorted_by_name_only() {
        let rules =
            KeyRules { ignore_query: Globs(vec!["utm_*".into()]), sort_query: true, ..KeyRules::default() };
        assert_eq!(keyed_query(&rules, Some("b=2&utm_x=1&a=9&a=1")).unwrap(), "a=9&a=1&b=2");
        assert_eq!(keyed_query(&rules, Some("utm_x=1")), None);
    }

    #[test]
    fn sharing_settings_change_the_fingerprint_and_times_do_not() {
        let print = |rules| Fingerprint::of(&rules, ["origin"]);
        let usual = print(Rules::default());
        assert_eq!(usual, print(Rules { ttl: std::time::Duration::from_secs(5), ..Rules::default() }));
        assert_ne!(usual, print(Rules { credentials: Some(Credentials::Ignore), ..Rules::default() }));
    }
}
