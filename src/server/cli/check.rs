//! What `herdless check` prints: everything that the file was understood to say, less its secrets.

use bytesize::ByteSize;
use humantime::format_duration;

use super::text::columns;
use crate::fleet::redis::RedisSettings;
use crate::policy::rules::Rules;
use crate::proxy::config::Config;
use crate::proxy::postgres::{Name, PostgresSettings};
use crate::proxy::upstream::UpstreamSettings;
use crate::route::{Route, SessionUse};

/// The settings that every route shows. The rest are shown where they are not the default.
const COLUMNS: [&str; 7] = ["upstream", "cache", "ttl", "refresh", "mode", "freshness", "credentials"];

pub(super) fn report(config: &Config) -> String {
    let usual =
        Route { session: SessionUse::Optional, ..Route::plain("", Rules::default(), [""]) }.settings();
    let heading = ["route"].into_iter().chain(COLUMNS).chain(["other"]).map(str::to_uppercase).collect();
    let row = |route: &Route| {
        let (shown, rest): (Vec<_>, Vec<_>) =
            route.settings().into_iter().partition(|(name, _)| COLUMNS.contains(name));
        let unusual = rest
            .iter()
            .filter(|setting| !usual.contains(setting))
            .map(|(name, value)| format!("{name} = {value}"));
        let unusual = unusual.collect::<Vec<_>>().join("; ");
        [route.name.clone()]
            .into_iter()
            .chain(shown.into_iter().map(|(_, value)| value))
            .chain([unusual])
            .collect()
    };
    let routes: Vec<_> =
        [heading].into_iter().chain(config.site.routes.all().iter().map(|route| row(route))).collect();
    let overview: Vec<_> = overview(config).into_iter().map(|(name, value)| vec![name, value]).collect();
    let warnings: Vec<_> = config.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    [columns(&overview), columns(&routes), warnings.join("\n")].join("\n")
}

fn overview(
    Config { server, admin, redis, memory, site, warm, postgres, .. }: &Config,
) -> Vec<(String, String)> {
    let with = |on: bool, text: &'static str| if on { text } else { "" };
    let (tls, log) = (with(server.tls.is_some(), ", TLS"), with(site.access_log, ", access_log"));
    let (delay, timeout) = (format_duration(server.drain_delay), format_duration(server.drain_timeout));
    let idle = format_duration(server.idle_timeout);
    let (listen, most) = (&server.listen, server.max_connections);
    let redis = redis.as_ref().map_or(
        "none: memory only".into(),
        |RedisSettings { url, prefix, timeout, purge_log, purge_wait, tls }| {
            format!(
                "{url}, database {}, prefix {prefix}, timeout {}, purge_log {purge_log}, purge_wait {purge_wait}{}",
                url.database(),
                format_duration(*timeout),
                with(tls.identity.is_some(), ", a client certificate")
            )
        },
    );
    let mut lines = vec![
        (
            "proxy".into(),
            format!(
                "{listen}{tls}{log}, max_connections {most}, idle_timeout {idle}, drain_delay {delay}, drain_timeout {timeout}"
            ),
        ),
        ("admin".into(), format!("{}{}", admin.listen, with(admin.token.is_some(), ", with a token"))),
        ("memory".into(), format!("{}, record {}", ByteSize(*memory), ByteSize(site.record_size as u64))),
        ("redis".into(), redis),
    ];
    lines.extend(site.trusted_proxies.iter().map(|network| ("trusted proxy".into(), network.to_string())));
    lines.extend(site.purge_from.iter().flatten().map(|network| ("purge from".into(), network.to_string())));
    lines.extend(
        site.upstreams.iter().map(|settings| (format!("upstream {}", settings.name), upstream(settings))),
    );
    if let Some(session) = &site.session {
        lines.push(("session".into(), format!("{}, {}", session.place, session.source)));
        lines.extend(
            session.forward.iter().map(|(field, name)| ("forward".into(), format!("{field} as {name}"))),
        );
    }
    lines.extend(postgres.iter().flat_map(postgres_overview));
    if !warm.urls.is_empty() {
        lines.push((
            "warm".into(),
            format!("{} URLs{}", warm.urls.len(), with(warm.keep_fresh, ", kept fresh")),
        ));
    }
    lines
}

fn postgres_overview(PostgresSettings { url, schema, wait }: &PostgresSettings) -> Vec<(String, String)> {
    let connection = format!("{url}, schema {}, notify {}, wait {wait}", schema.name.as_str(), schema.notify);
    let tables = schema.tables.iter().map(|table| {
        let tags: Vec<_> = table.tags.iter().map(ToString::to_string).collect();
        let ignored: Vec<_> = table.ignored.iter().map(Name::as_str).collect();
        let ignoring = if ignored.is_empty() { "" } else { "; ignores " };
        (format!("table {table}"), format!("{}{ignoring}{}", tags.join(", "), ignored.join(", ")))
    });
    [("postgres".into(), connection)].into_iter().chain(tables).collect()
}

fn upstream(settings: &UpstreamSettings) -> String {
    let mut facts: Vec<_> = settings.urls.iter().map(ToString::to_string).collect();
    facts.push(format!("timeout {}", format_duration(settings.timeout)));
    facts.push(format!("max_concurrency {}, max_queue {}", settings.max_concurrency, settings.max_queue));
    facts.push(format!("queue_timeout {}", format_duration(settings.queue_timeout)));
    facts.push(format!("max_slow_clients {}", settings.max_slow_clients));
    facts.push(format!("idle_timeout {}", format_duration(settings.idle_timeout)));
    facts.extend(settings.tls.identity.as_ref().map(|_| "a client certificate".into()));
    facts.extend(settings.rate.map(|rate| format!("rate {rate}")));
    facts.extend(settings.preserve_host.then(|| "preserve_host".into()));
    facts.extend(settings.headers.iter().map(|(name, _)| format!("header {name}")));
    facts.extend(settings.query.iter().map(|(name, _)| format!("query {name}")));
    facts.join(", ")
}
