//! The commands that talk to a running instance, and what they print.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use tower::BoxError;

use super::args::PurgeTargets;
use super::client::Client;
use super::text::{columns, printable};

#[derive(Deserialize)]
struct Explanation {
    route: String,
    matched: bool,
    key: Option<String>,
    advice: Option<String>,
    settings: BTreeMap<String, String>,
    entry: EntryState,
    session: Option<Session>,
    authorize: Option<Check>,
}

#[derive(Deserialize)]
struct Check {
    path: Option<String>,
    passed: bool,
    why: String,
    values: Option<serde_json::Value>,
}

impl Check {
    fn summary(&self) -> String {
        let result = if self.passed { "passed" } else { "did not pass" };
        format!("{} {result}: {}", self.path.as_deref().unwrap_or("the request"), self.why)
    }
}

#[derive(Deserialize)]
struct Session {
    live: bool,
    why: String,
    claims: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct EntryState {
    state: String,
    tier: Option<String>,
    status: Option<u16>,
    age_seconds: Option<u64>,
    refresh_seconds: Option<f64>,
    limit: Option<Limit>,
    ttl_seconds: Option<i64>,
    bytes: Option<u64>,
    vary: Vec<String>,
    keyed_headers: Vec<String>,
    tags: Vec<String>,
    backoff: Option<Backoff>,
    failed_status: Option<u16>,
}

#[derive(Deserialize)]
struct Limit {
    doubt: String,
    meaning: String,
    seconds: f64,
}

#[derive(Deserialize)]
struct Backoff {
    status: u16,
    seconds: u64,
    everyone: bool,
}

pub(super) async fn explain(client: &Client, url: &str, headers: &[String]) -> Result<String, BoxError> {
    let pairs = headers.iter().map(|line| ("header", line.as_str())).chain([("url", url)]);
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    let Explanation { route, matched, key, advice, settings, entry, session, authorize } =
        client.call(&format!("/explain?{query}"), None).await?;
    let state = [
        Some(entry.state),
        entry.tier.map(|tier| format!("in {tier}")),
        entry.status.map(|status| format!("status {status}")),
        entry.bytes.map(|bytes| bytesize::ByteSize(bytes).to_string()),
        entry.age_seconds.map(|age| format!("{age} s old")),
        entry.refresh_seconds.map(|window| format!("refreshed after {} s", (window * 1e3).round() / 1e3)),
        entry
            .ttl_seconds
            .map(|left| if left < 0 { "never expires".into() } else { format!("{left} s left") }),
    ];
    let facts = [
        ("route", Some(if matched { route } else { format!("{route}, because no route matches") })),
        ("entry", key.is_some().then(|| state.into_iter().flatten().collect::<Vec<_>>().join(", "))),
        (
            "limited trust",
            entry.limit.map(|Limit { doubt, meaning, seconds }| {
                format!("{doubt}: fresh for only {seconds:.1} s, because {meaning}")
            }),
        ),
        ("varies by", Some(entry.vary.join(", ")).filter(|names| !names.is_empty())),
        ("keyed headers", Some(entry.keyed_headers.join(", ")).filter(|names| !names.is_empty())),
        ("tags", Some(printable(&entry.tags.join(", "))).filter(|names| !names.is_empty())),
        (
            "session",
            session.as_ref().map(|Session { live, why, .. }| {
                format!("{}: {why}", if *live { "live" } else { "not live" })
            }),
        ),
        ("claims", session.and_then(|session| session.claims).map(|claims| claims.to_string())),
        ("check", authorize.as_ref().map(Check::summary)),
        ("values", authorize.and_then(|check| check.values).map(|values| values.to_string())),
        ("not cached", advice),
        ("last fetch", entry.failed_status.map(|status| format!("failed with status {status}"))),
        (
            "backoff",
            entry.backoff.map(|Backoff { status, seconds, everyone }| {
                let held = if everyone { "every request" } else { "requests like the one that failed" };
                format!("{seconds} s more after a {status}, for {held}")
            }),
        ),
        ("key", key),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some(vec![name.into(), value?]));
    let settings = settings.into_iter().map(|(name, value)| vec![name, value]);
    Ok(columns(&facts.chain([Vec::new()]).chain(settings).collect::<Vec<_>>()))
}

pub(super) async fn purge(client: &Client, targets: PurgeTargets, soft: bool) -> Result<String, BoxError> {
    #[derive(Deserialize)]
    struct Purged {
        purged: String,
    }
    let PurgeTargets { urls, prefixes, tags, all } = targets;
    let looks_like_a_pattern = |text: &String| text.ends_with('*') || text.contains('{');
    if urls.iter().chain(&prefixes).chain(&tags).any(looks_like_a_pattern) {
        eprintln!("warning: * and {{name}} match only themselves; for all below a path, use --prefix /path/");
    }
    let body = if all {
        json!({ "all": true, "soft": soft })
    } else {
        json!({ "urls": urls, "prefixes": prefixes, "tags": tags, "soft": soft })
    };
    let Purged { purged } = client.call("/purge", Some(body)).await?;
    let done = if soft { "marked stale" } else { "purged" };
    Ok(if purged == "queued" {
        format!("{done} on this instance; Redis is away, so the others will hear when it returns")
    } else {
        done.into()
    })
}

pub(super) async fn reload(client: &Client) -> Result<String, BoxError> {
    #[derive(Deserialize)]
    struct Reloaded {
        restart_needed: Vec<String>,
    }
    let Reloaded { restart_needed: kept } = client.call("/reload", Some(json!({}))).await?;
    Ok(if kept.is_empty() {
        "reloaded".into()
    } else {
        format!("reloaded; these need a restart: {}", kept.join(", "))
    })
}

pub(super) async fn refresh(
    client: &Client,
    url: &str,
    headers: &BTreeMap<String, String>,
) -> Result<String, BoxError> {
    #[derive(Deserialize)]
    struct Refreshed {
        status: u16,
    }
    let Refreshed { status } =
        client.call("/refresh", Some(json!({ "url": url, "headers": headers }))).await?;
    Ok(format!("refreshed; the origin answered {status}"))
}
