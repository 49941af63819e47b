//! `[defaults]` and `[[route]]`, as a table of routes.

use std::time::Duration;

use http::header;

use super::purging::{cache_requires, check_param, invalidates, tag_templates, warn_of_unknown_tags};
use super::setting::Word;
use super::table::{ConfigError, Keys, Table, suggestion};
use super::{authorize, rewriting, rules, sharing};
use crate::http::fields::{X_FORWARDED_HOST, X_FORWARDED_PROTO};
use crate::http::path::hostname;
use crate::policy::key::Fingerprint;
use crate::policy::rules::Choice;
use crate::proxy::session::SessionSettings;
use crate::proxy::upstream::UpstreamSettings;
use crate::route::{
    BloomSettings, IdSource, Pattern, Rate, RateLimit, Route, Routes, SessionUse, TagTemplate,
};

pub(super) const DEFAULTS: Keys = &[
    "cache",
    "shadow",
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
    "credential_headers",
    "ignore_cookies",
    "set_cookie",
    "cache_methods",
    "cache_requires",
    "graphql",
    "compress",
    "etag",
    "max_body",
    "allow_methods",
    "error_if",
    "key",
    "verify",
    "volatile",
    "tags",
    "invalidates",
    "rate_limit",
    "session",
    "authorize",
    "upstream",
    "strip_prefix",
    "response_headers",
];
pub(super) const ROUTE_ONLY: Keys = &["path", "host", "bloom"];
pub(super) const BLOOM: Keys = &["param", "source", "file", "reload", "false_positives"];
pub(super) const RATE_LIMIT: Keys = &["rate", "burst", "by"];

struct RouteReader<'a> {
    defaults: Table<'a>,
    upstreams: &'a [UpstreamSettings],
    session: Option<&'a SessionSettings>,
    shadows_all: bool,
}

pub(super) fn read<'a>(
    top: &Table<'a>,
    upstreams: &'a [UpstreamSettings],
    session: Option<&'a SessionSettings>,
    shadows_all: bool,
) -> Result<Routes, ConfigError> {
    let reader = RouteReader { defaults: top.table("defaults", DEFAULTS)?, upstreams, session, shadows_all };
    let mut routes = Routes::new(reader.route(&reader.defaults, Route::DEFAULT_NAME.into(), None, None)?);
    let mut tables = Vec::new();
    for item in top.members("route") {
        let table = item.table(&[DEFAULTS, ROUTE_ONLY].concat())?;
        let path: String = table.require("path")?;
        let pattern = Pattern::parse(&path).map_err(|error| table.error("path", error))?;
        let exact = "this matches that one path only; for all below it too, end it with {*rest}";
        table.warn_unless("path", path == "/" || !path.ends_with('/') || path.contains('{'), exact);
        let host = table.get::<String>("host")?;
        let is_name = |host: &String| {
            host.parse::<http::uri::Authority>().is_ok_and(|parsed| parsed.host() == host)
                && !host.contains('*')
        };
        table.check(
            "host",
            host.as_ref().is_some_and(is_name),
            r#"expected one name such as "api.example.com", with no scheme or port"#,
        )?;
        let host = host.as_deref().map(hostname);
        let name = format!("{}{path}", host.as_deref().unwrap_or(""));
        let route = reader.route(&table, name, host, Some(pattern))?;
        routes.insert(route).map_err(|taken| {
            table.error("path", format!("the route {} matches the same paths", taken.name))
        })?;
        tables.push(table);
    }
    let setters = tables.iter().map(|own| if own.has("invalidates") { own } else { &reader.defaults });
    warn_of_unknown_tags(&routes, &[&reader.defaults].into_iter().chain(setters).collect::<Vec<_>>())?;
    Ok(routes)
}

impl<'a> RouteReader<'a> {
    /// `own` is the route's table, or `[defaults]` for the route of unmatched paths.
    fn route(
        &self,
        own: &Table<'a>,
        name: String,
        host: Option<String>,
        pattern: Option<Pattern>,
    ) -> Result<Route, ConfigError> {
        let setter = |key| if own.has(key) { own } else { &self.defaults };
        let upstream = self.upstream(setter("upstream"))?;
        let tags = tag_templates(setter("tags"), pattern.as_ref())?;
        let cache_requires = cache_requires(setter("cache_requires"))?;
        let session = setter("session").get("session")?.map_or(SessionUse::Optional, |Word(session)| session);
        let has_sessions = self.session.is_some();
        setter("session").check(
            "session",
            has_sessions || session != SessionUse::Required,
            "this needs a [session] table",
        )?;
        let allow_methods: Option<Vec<_>> = setter("allow_methods").get("allow_methods")?;

        setter("allow_methods").check(
            "allow_methods",
            allow_methods != Some(Vec::new()),
            "this would refuse every request",
        )?;

        let mut rules = rules::read(&[&self.defaults, own])?;
        rules.shadow |= self.shadows_all;
        if upstream.preserve_host {
            rules.key.headers.extend([header::HOST, X_FORWARDED_HOST, X_FORWARDED_PROTO]);
        }
        if let Some(settings) = self.session {
            sharing::set_credentials(&mut rules, settings);
        }
        let authorize = authorize::apply(&self.defaults, own, pattern.as_ref(), upstream, &mut rules)?;
        let check = authorize.as_ref().map(|check| check.scope());
        let session_use = if has_sessions { session.word() } else { "" };
        // A tag's parameters take their values from the pattern, so that is part of what an entry answers to.
        let mut scope =
            vec![upstream.urls[0].to_string(), upstream.name.clone(), host.clone().unwrap_or_default()];
        scope.push(session_use.into());
        scope.extend(tags.iter().map(TagTemplate::to_string));
        scope.extend(tags.iter().any(TagTemplate::reads_path).then(|| name.clone()));
        scope.extend(cache_requires.iter().map(|placeholder| format!("requires {placeholder}")));
        // An entry that was stored without its entities' tags would outlive their mutations.
        scope.extend(rules.tracks_entities().then(|| format!("entities of {name}")));
        if !rules.key.claims.is_empty() {
            scope.extend(self.session.iter().flat_map(|session| session.scope()));
        }
        let strip_prefix = rewriting::strip_prefix(setter("strip_prefix"), pattern.as_ref(), upstream)?;
        scope.extend(strip_prefix.iter().map(|prefix| format!("without {}", prefix.path)));
        scope.extend(check.clone());
        let route = Route {
            upstream: upstream.name.clone(),
            fingerprint: Fingerprint::of(&rules, scope),
            sharing: Fingerprint::of(&rules, [session_use.to_owned()].into_iter().chain(check)),
            invalidates: invalidates(setter("invalidates"), pattern.as_ref())?,
            bloom: bloom(&own.table("bloom", BLOOM)?, pattern.as_ref())?,
            rate_limit: rate_limit(&setter("rate_limit").table("rate_limit", RATE_LIMIT)?)?,
            response_headers: rewriting::response_headers(setter("response_headers"))?,
            strip_prefix,
            name,
            host,
            pattern,
            rules,
            tags,
            cache_requires,
            allow_methods,
            session,
            authorize,
        };
        sharing::check(&route, own, self.session)?;
        rewriting::check(&route, own, self.session)?;
        Ok(route)
    }

    fn upstream(&self, table: &Table<'a>) -> Result<&'a UpstreamSettings, ConfigError> {
        let named: Option<String> = table.get("upstream")?;
        let name = named.as_deref().unwrap_or(UpstreamSettings::DEFAULT_NAME);
        table.check(
            "upstream",
            !name.contains("://"),
            "this takes the name of an [upstreams.NAME] table, and the URL goes there",
        )?;
        let names: Vec<_> = self.upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
        self.upstreams.iter().find(|upstream| upstream.name == name).ok_or_else(|| {
            if named.is_some() && !names.is_empty() {
                return table.error(
                    "upstream",
                    format!("there is no [upstreams.{name}]; {}", suggestion(name, &names)),
                );
            }
            let fix = if names.is_empty() {
                "pass --upstream URL, or set `url` in [upstream]"
            } else {
                "add [upstream], or set `upstream` in [defaults]"
            };
            ConfigError { at: None, message: format!("there is no upstream for unmatched paths; {fix}") }
        })
    }
}

fn bloom(table: &Table, pattern: Option<&Pattern>) -> Result<Option<BloomSettings>, ConfigError> {
    if !table.is_present() {
        return Ok(None);
    }
    let param: String = table.require("param")?;
    table.item("param").map(|item| check_param(item, &param, pattern)).transpose()?;
    let source = match (table.get::<String>("source")?, table.get::<std::path::PathBuf>("file")?) {
        (Some(path), None) => {
            let uri = path.parse().ok().filter(|_| path.starts_with('/'));
            IdSource::Origin(uri.ok_or_else(|| {
                table.error("source", r#"expected a path at the origin, such as "/shop-ids""#)
            })?)
        }
        (None, Some(file)) => {
            table.warn_unless(
                "file",
                file.is_file(),
                "there is no such file, so every id gets through until there is",
            );
            IdSource::File(file)
        }
        _ => return Err(table.error("source", "set either this or `file`")),
    };
    let false_positives = table.get("false_positives")?.unwrap_or(0.01);
    table.check(
        "false_positives",
        (1e-9..=0.5).contains(&false_positives),
        "expected a share above 0 and up to 0.5, such as 0.01",
    )?;
    let reload = table.duration_or("reload", Duration::from_mins(10))?;
    Ok(Some(BloomSettings { param, source, reload, false_positives }))
}

fn rate_limit(table: &Table) -> Result<Option<RateLimit>, ConfigError> {
    if !table.is_present() {
        return Ok(None);
    }
    let rate: Rate = table.require("rate")?;
    let by = table.get::<String>("by")?.map(|by| by.to_ascii_lowercase()).filter(|by| by != "ip").map(|by| {
        let name = by
            .split_once(':')
            .filter(|(kind, _)| kind.trim() == "header")
            .and_then(|(_, name)| name.trim().parse().ok());
        name.ok_or_else(|| table.error("by", r#"expected "ip", or a header as in "header:x-api-key""#))
    });
    Ok(Some(RateLimit {
        rate,
        burst: table.count("burst", 1..=1_000_000_000)?.unwrap_or(rate.count),
        by: by.transpose()?,
    }))
}
