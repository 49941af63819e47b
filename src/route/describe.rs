//! A route's settings in the words of a config file, for `check` and `explain`.

use std::fmt::Display;
use std::time::Duration;

use http::StatusCode;

use super::authorize::Authorize;
use super::settings::{IdSource, Invalidates, Rate, RateLimit, Route};
use crate::policy::rules::{Choice, NEGATIVE, NEVER};

fn duration(span: Duration) -> String {
    if span == NEVER { "never".into() } else { humantime::format_duration(span).to_string() }
}

fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.count, duration(self.period).trim_start_matches('1'))
    }
}

impl Display for RateLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let by = self.by.as_ref().map_or("ip", |name| name.as_str());
        write!(f, "{}, burst {}, by {by}", self.rate, self.burst)
    }
}

impl Authorize {
    fn settings(&self) -> [(&'static str, String); 5] {
        [
            ("authorize.path", self.path.to_string()),
            ("authorize.key", list(&self.key)),
            ("authorize.tags", list(&self.tags)),
            ("authorize.refresh", duration(self.refresh)),
            ("authorize.grace", duration(self.grace)),
        ]
    }
}

impl Route {
    /// One setting of each entry of `invalidates` that has it, with the methods that the entry is for.
    fn by_method(&self, value: impl Fn(&Invalidates) -> String) -> String {
        list(self.invalidates.iter().filter_map(|entry| {
            let value = Some(value(entry)).filter(|value| !value.is_empty())?;
            Some(match (&entry.methods, &entry.except_methods[..]) {
                (Some(only), _) => format!("{value} (on {})", list(only)),
                (None, []) => value,
                (None, except) => format!("{value} (except on {})", list(except)),
            })
        }))
    }

    /// Each setting that has a value.
    pub(crate) fn settings(&self) -> Vec<(&'static str, String)> {
        let rules = &self.rules;
        let flag = |on: bool| if on { "true".into() } else { String::new() };
        let json = rules.error_if.json.iter().map(|(pointer, value)| match value {
            Some(value) => format!("{pointer} = {value}"),
            None => pointer.clone(),
        });
        let bloom = self.bloom.iter().map(|bloom| {
            let source = match &bloom.source {
                IdSource::Origin(uri) => uri.path().into(),
                IdSource::File(file) => file.display().to_string(),
            };
            format!(
                "{{{}}} in {source} every {}, {} false positives",
                bloom.param,
                duration(bloom.reload),
                bloom.false_positives
            )
        });
        // `negative_ttl` stands for 410, and for 404 too unless that is listed with another value.
        let negative_ttl = rules.ttl_for(StatusCode::GONE);
        let mut status_ttl = rules.status_ttl.clone();
        status_ttl.extend(NEGATIVE.map(|status| (status, rules.ttl_for(status))));
        status_ttl.retain(|status, ttl| !NEGATIVE.contains(status) || *ttl != negative_ttl);
        let status_ttl =
            status_ttl.iter().map(|(status, ttl)| format!("{}: {}", status.as_str(), duration(*ttl)));
        let only_query = rules
            .key
            .only_query
            .iter()
            .map(|names| if names.0.is_empty() { "[]".into() } else { list(&names.0) });
        let headers = self.response_headers.iter().flat_map(|headers| &headers.all);
        let headers =
            headers.map(|(name, value)| format!("{name}: {:?}", String::from_utf8_lossy(value.as_bytes())));
        let refresh = match rules.min_refresh {
            Some(min) => format!("{} to {}", duration(min), duration(rules.refresh)),
            None => duration(rules.refresh),
        };
        let keeps_own_path = self.by_method(|entry| if entry.own_path { "" } else { "false" }.into());
        let mut settings = vec![
            ("upstream", self.upstream.clone()),
            ("cache", rules.cache.to_string()),
            ("shadow", flag(rules.shadow)),
            ("ttl", duration(rules.ttl)),
            ("refresh", refresh),
            ("mode", rules.mode.word().into()),
            ("freshness", rules.freshness.word().into()),
            ("credentials", rules.credentials.map_or("by RFC 9111", Choice::word).into()),
            ("jitter", rules.jitter.to_string()),
            ("negative_ttl", duration(negative_ttl)),
            ("status_ttl", list(status_ttl)),
            ("max_stale", duration(rules.max_stale)),
            ("settle", duration(rules.settle)),
            ("error_backoff", duration(rules.error_backoff)),
            (
                "credential_headers",
                if rules.credential_headers.is_empty() {
                    "[]".into()
                } else {
                    list(&rules.credential_headers)
                },
            ),
            ("ignore_cookies", list(&rules.ignore_cookies.0)),
            ("set_cookie", rules.set_cookie.word().into()),
            ("cache_methods", list(&rules.cache_methods)),
            ("cache_requires", list(&self.cache_requires)),
            ("graphql", flag(rules.graphql.is_some())),
            ("graphql.entities", flag(rules.tracks_entities())),
            ("graphql.apq", flag(rules.graphql.is_some_and(|graphql| graphql.apq))),
            ("compress", rules.compress.to_string()),
            ("etag", flag(rules.etag)),
            ("max_body", bytesize::ByteSize(rules.max_body as u64).to_string()),
            ("allow_methods", list(self.allow_methods.iter().flatten())),
            ("error_if", list(rules.error_if.status.iter().map(|status| status.as_str().into()).chain(json))),
            ("key.ignore_query", list(&rules.key.ignore_query.0)),
            ("key.only_query", list(only_query)),
            ("key.sort_query", flag(rules.key.sort_query)),
            ("key.headers", list(&rules.key.headers)),
            ("key.ignore_headers", list(&rules.key.ignore_headers.0)),
            ("key.cookies", list(&rules.key.cookies)),
            ("key.claims", list(&rules.key.claims)),
            ("key.ignore_vary", list(&rules.key.ignore_vary)),
            ("verify", rules.verify.to_string()),
            ("volatile", list(&rules.volatile)),
            ("tags", list(&self.tags)),
            ("invalidates.tags", self.by_method(|entry| list(&entry.tags))),
            ("invalidates.prefixes", self.by_method(|entry| list(&entry.prefixes))),
            ("invalidates.own_path", if keeps_own_path.is_empty() { "true".into() } else { keeps_own_path }),
            ("invalidates.session", self.by_method(|entry| flag(entry.session))),
            ("strip_prefix", list(self.strip_prefix.iter().map(|prefix| &prefix.path))),
            ("response_headers", list(headers)),
            ("bloom", list(bloom)),
            ("rate_limit", list(&self.rate_limit)),
            ("session", self.session.word().into()),
        ];
        settings.extend(self.authorize.iter().flat_map(|check| check.settings()));
        settings.retain(|(_, value)| !value.is_empty());
        settings
    }
}
