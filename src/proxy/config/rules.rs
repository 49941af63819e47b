//! The caching settings of `[defaults]` and `[[route]]`.

use std::time::Duration;

use http::{HeaderName, Method, StatusCode, header};

use super::setting::{Lifetime, Limit, Positive, Size, Word};
use super::table::{ConfigError, Item, Keys, Setting, Table};
use crate::policy::key::credential_names::suggests_credential;
use crate::policy::rules::{
    Credentials, ErrorIf, Freshness, Globs, GraphQlRules, Mode, NEGATIVE, NEVER, Rules, SetCookie,
    answers_one_request,
};

pub(super) const KEY: Keys = &[
    "ignore_query",
    "only_query",
    "sort_query",
    "headers",
    "ignore_headers",
    "cookies",
    "claims",
    "ignore_vary",
];
pub(super) const REFRESH: Keys = &["min", "max"];
pub(super) const GRAPHQL: Keys = &["entities", "apq"];
pub(super) const ERROR_IF: Keys = &["status", "json", "equals"];
/// The settings that have no effect on a route with `cache = false`.
const ONLY_FOR_CACHING: Keys = &[
    "ttl",
    "refresh",
    "mode",
    "jitter",
    "negative_ttl",
    "status_ttl",
    "max_stale",
    "settle",
    "error_backoff",
    "freshness",
    "credentials",
    "etag",
    "ignore_cookies",
    "set_cookie",
    "compress",
    "error_if",
    "key",
    "tags",
    "cache_requires",
    "verify",
];

/// Redis takes no value over 512 MiB, and an entry may be stored with its compressed forms.
const LARGEST_BODY: u64 = 256 << 20;

/// `layers` are `[defaults]` and then the route, if it is one. A key in a later layer wins.
pub(super) fn read(layers: &[&Table]) -> Result<Rules, ConfigError> {
    let mut rules = Rules { credentials: None, ..Rules::default() };
    for table in layers {
        overlay(&mut rules, table)?;
        check(&rules, table)?;
        warn(&rules, table);
    }
    if !rules.follows_origin() {
        rules.credentials.get_or_insert(Credentials::Bypass);
    }
    if rules.graphql.is_some() && !rules.cache_methods.contains(&Method::POST) {
        rules.cache_methods.push(Method::POST);
    }
    if rules.graphql.is_some() {
        // GraphQL over HTTP has no QUERY, so there is no telling how a server would read one.
        rules.cache_methods.retain(|method| method != Method::QUERY);
        if let Some(names) = &mut rules.key.only_query {
            names.0.extend(
                ["query", "operationName", "variables", "extensions", "documentId"].map(String::from),
            );
        }
    }
    rules.refresh = rules.refresh.min(rules.ttl);
    rules.min_refresh = rules.min_refresh.map(|min| min.min(rules.ttl));
    Ok(rules)
}

fn overlay(rules: &mut Rules, table: &Table) -> Result<(), ConfigError> {
    table.set("cache", &mut rules.cache)?;
    table.set("shadow", &mut rules.shadow)?;
    rules.ttl = table.get("ttl")?.map_or(rules.ttl, |Lifetime(span)| span);
    if let Some(item) = table.item("refresh") {
        (rules.min_refresh, rules.refresh) = refresh(item)?;
    }
    rules.mode = table.get("mode")?.map_or(rules.mode, |Word(mode)| mode);
    table.set("jitter", &mut rules.jitter)?;
    rules.max_stale = table.get("max_stale")?.map_or(rules.max_stale, |Limit(span)| span);
    table.set("settle", &mut rules.settle)?;
    table.set("error_backoff", &mut rules.error_backoff)?;
    rules.freshness = table.get("freshness")?.map_or(rules.freshness, |Word(freshness)| freshness);
    rules.credentials = table.get("credentials")?.map(|Word(credentials)| credentials).or(rules.credentials);
    table.set("credential_headers", &mut rules.credential_headers)?;
    table.set("ignore_cookies", &mut rules.ignore_cookies)?;
    rules.set_cookie = table.get("set_cookie")?.map_or(rules.set_cookie, |Word(set_cookie)| set_cookie);
    table.set("cache_methods", &mut rules.cache_methods)?;
    if let Some(item) = table.item("graphql") {
        rules.graphql = graphql(item)?;
        let is_possible = cfg!(feature = "graphql") || rules.graphql.is_none();
        table.check("graphql", is_possible, "this herdless was built without its `graphql` feature")?;
    }
    table.set("compress", &mut rules.compress)?;
    table.set("etag", &mut rules.etag)?;
    if let Some(Size(bytes)) = table.get("max_body")? {
        let allowed = usize::try_from(bytes).ok().filter(|_| bytes <= LARGEST_BODY);
        rules.max_body = allowed.ok_or_else(|| table.error("max_body", "the most is 256MiB"))?;
    }
    let key = table.table("key", KEY)?;
    key.check("only_query", !key.has("ignore_query"), "set either this or `ignore_query`")?;
    // Each of the two takes the place of the other, if that is inherited.
    if key.has("ignore_query") || key.has("only_query") {
        rules.key.ignore_query = key.get("ignore_query")?.unwrap_or_default();
        rules.key.only_query = key.get("only_query")?;
    }
    key.set("sort_query", &mut rules.key.sort_query)?;
    key.set("headers", &mut rules.key.headers)?;
    if let Some(Globs(names)) = key.get("ignore_headers")? {
        let names: Vec<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
        let is_name = |name: &String| name == "*" || name.parse::<HeaderName>().is_ok();
        key.check(
            "ignore_headers",
            names.iter().all(is_name),
            r#"expected names such as "x-theme" or "x-app-*""#,
        )?;
        key.warn_unless(
            "ignore_headers",
            !names.iter().any(|name| suggests_credential(name)),
            "one of these may say who is asking; without it in the key, anyone gets the responses that it gets",
        );
        rules.key.ignore_headers = Globs(names);
    }
    key.set("cookies", &mut rules.key.cookies)?;
    key.set("claims", &mut rules.key.claims)?;
    key.set("ignore_vary", &mut rules.key.ignore_vary)?;
    table.set("verify", &mut rules.verify)?;
    table.set("volatile", &mut rules.volatile)?;
    if table.has("error_if") {
        rules.error_if = error_if(&table.table("error_if", ERROR_IF)?)?;
    }
    overlay_status_ttl(rules, table)
}

/// `ttl`, `negative_ttl` and `status_ttl` each write to the one table of statuses, in that order.
fn overlay_status_ttl(rules: &mut Rules, table: &Table) -> Result<(), ConfigError> {
    if table.has("ttl") {
        rules.status_ttl.values_mut().for_each(|inherited| *inherited = rules.ttl.min(*inherited));
    }
    if let Some(ttl) = table.get("negative_ttl")? {
        rules.set_negative_ttl(ttl);
    }
    if let Some(item) = table.item("status_ttl") {
        rules.status_ttl.retain(|status, _| NEGATIVE.contains(status));
        for row in item.entries()? {
            let (status, ttl) = status_ttl(row)?;
            table.check(
                "status_ttl",
                ttl.is_zero() || !rules.error_if.status.contains(&status),
                "a status in error_if.status is a failed fetch, and is never stored",
            )?;
            rules.status_ttl.insert(status, ttl);
        }
    }
    Ok(())
}

/// A duration, or a table of the bounds within which each entry learns its own.
fn refresh(item: Item) -> Result<(Option<Duration>, Duration), ConfigError> {
    if !item.value.is_table() {
        let is_never = String::read(item)?.eq_ignore_ascii_case("never");
        return Ok((None, if is_never { NEVER } else { Duration::read(item)? }));
    }
    let bounds = item.table(REFRESH)?;
    let (Positive(min), Lifetime(max)) = (bounds.require("min")?, bounds.require("max")?);
    bounds.check("min", min <= max, "this is longer than `max`")?;
    Ok((Some(min), max))
}

/// `true`, `false`, or a table of what is wanted besides the caching of queries.
fn graphql(item: Item) -> Result<Option<GraphQlRules>, ConfigError> {
    if !item.value.is_table() {
        return Ok(bool::read(item)?.then(GraphQlRules::default));
    }
    let table = item.table(GRAPHQL)?;
    Ok(Some(GraphQlRules {
        entities: table.get("entities")?.unwrap_or(false),
        apq: table.get("apq")?.unwrap_or(false),
    }))
}

fn status_ttl(item: Item) -> Result<(StatusCode, Duration), ConfigError> {
    let status = item.key.trim().parse().ok().filter(|status: &StatusCode| status.as_u16() < 600);
    let status = status.ok_or_else(|| item.error("expected one status, such as 302"))?;
    if answers_one_request(status) || status == StatusCode::REQUEST_TIMEOUT {
        return Err(item.error("this status answers one client's own request, so it cannot be stored"));
    }
    Ok((status, Limit::read(item)?.0))
}

fn error_if(table: &Table) -> Result<ErrorIf, ConfigError> {
    let pointer: Option<String> = table.get("json")?;
    let is_pointer = pointer.as_ref().is_some_and(|pointer| pointer.starts_with('/'));
    table.check("json", is_pointer, r#"expected a JSON pointer such as "/success""#)?;
    table.check("equals", is_pointer, "this needs `json`")?;
    let equals = table.get("equals")?;
    Ok(ErrorIf {
        status: table.get("status")?.unwrap_or_default(),
        json: pointer.map(|pointer| (pointer, equals)),
    })
}

/// Refuses what `table` itself sets that cannot work.
fn check(rules: &Rules, table: &Table) -> Result<(), ConfigError> {
    let by_origin = rules.freshness == Freshness::Origin;
    let longest = if rules.min_refresh.is_some() { "its `max`" } else { "this" };
    table.check(
        "refresh",
        rules.refresh <= rules.ttl,
        &format!("{longest} is longer than `ttl`; shorten it, or raise `ttl`"),
    )?;
    table.check(
        "jitter",
        (0.0..1.0).contains(&rules.jitter),
        "expected a share from 0 to below 1, such as 0.1",
    )?;
    table.check(
        "verify",
        (0.0..=1.0).contains(&rules.verify),
        "expected a share from 0 to 1, such as 0.01",
    )?;
    let cacheable = |method: &Method| matches!(method.as_str(), "GET" | "HEAD" | "POST" | "QUERY");
    table.check(
        "cache_methods",
        rules.cache_methods.iter().all(cacheable),
        "only GET, POST and QUERY can be cached",
    )?;
    table.check(
        "cache_methods",
        rules.graphql.is_none() || !rules.caches(&Method::QUERY),
        "a GraphQL route takes only GET and POST",
    )?;
    let is_stored = |status| !rules.ttl_for(status).is_zero();
    if rules.credentials == Some(Credentials::Ignore)
        && (is_stored(StatusCode::UNAUTHORIZED) || is_stored(StatusCode::FORBIDDEN))
    {
        return Err(table.route_error(
            r#"with credentials = "ignore", status_ttl would give one user's 401 or 403 to everyone"#,
        ));
    }
    table.check("cache_methods", !rules.cache_methods.is_empty(), "to cache nothing, set cache = false")?;
    let (get, head) =
        (rules.cache_methods.contains(&Method::GET), rules.cache_methods.contains(&Method::HEAD));
    table.check("cache_methods", get || !head, "HEAD is answered from the entry of GET, so list that")?;
    if rules.set_cookie == SetCookie::Store && !by_origin {
        return Err(table.error(
            "set_cookie",
            r#""store" replays cookies to everyone, so it needs freshness = "origin""#,
        ));
    }
    Ok(())
}

fn warn(rules: &Rules, table: &Table) {
    // What `[defaults]` sets may be for the routes that inherit it.
    let is_route = table.has("path");
    for key in ["refresh", "jitter", "negative_ttl", "status_ttl"] {
        table.warn_unless(
            key,
            !(is_route && rules.follows_origin()),
            r#"this does nothing with freshness = "origin""#,
        );
    }
    table.warn_unless(
        "max_stale",
        !is_route || rules.mode != Mode::Wait,
        r#"this does nothing with mode = "wait", which serves nothing stale"#,
    );
    for key in ONLY_FOR_CACHING {
        table.warn_unless(
            key,
            !is_route || rules.cache,
            "this does nothing, since the route has cache = false",
        );
    }
    table.warn_unless(
        "invalidates",
        rules.cache || rules.graphql.is_some() || rules.writes(&Method::POST),
        r#"a POST does not fire this, since `cache_methods` lists it as a read; set cache_methods = ["GET"] here"#,
    );
    table.warn_unless(
        "credential_headers",
        rules.credential_headers.contains(&header::COOKIE) || rules.credentials == Some(Credentials::Ignore),
        r#"this replaces the default list, so requests with different cookies now share entries; list "cookie" too"#,
    );
}
