//! `top` and `tail`: the commands that read a running instance's traffic recording.

use std::io::Write;
use std::time::Duration;

use clap::Args as Flags;
use http_body_util::BodyExt;
use serde::Deserialize;
use tower::BoxError;

use super::client::Client;
use super::text::{columns, printable, row};
use crate::telemetry::evidence::{TailLine, Top};

#[derive(Flags)]
pub(super) struct TailFlags {
    /// Only this route, such as /shop/{id}
    #[arg(long)]
    route: Option<String>,
    /// Only paths that start with this
    #[arg(long)]
    prefix: Option<String>,
    /// Only this outcome, such as miss or pass, or this reason, such as no-store
    #[arg(long)]
    outcome: Option<String>,
    /// Only this status, such as 404 or 5xx
    #[arg(long, value_parser = status_start)]
    status: Option<String>,
    /// Only requests that took this long, such as 200ms
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    slower: Option<Duration>,
}

fn status_start(text: &str) -> Result<String, &'static str> {
    let digits = text.trim().trim_end_matches(['x', 'X']);
    let is_status = digits.parse::<u16>().is_ok() && text.trim().len() == 3;
    is_status.then(|| digits.into()).ok_or("expected a status such as 404 or 5xx")
}

pub(super) async fn top(client: &Client, limit: usize) -> Result<String, BoxError> {
    let Top { seconds, sampled, urls, parameters, headers } =
        client.call(&format!("/top?limit={limit}"), None).await?;
    let mut rows = vec![row(["path", "requests", "origin calls", "origin time"])];
    rows.extend(urls.iter().map(|url| {
        let time = format!("{:.2} s", url.origin_seconds);
        row([&url.path, &url.requests.to_string(), &url.origin_calls.to_string(), &time])
    }));
    let basis = if sampled { ", estimated from a sample" } else { "" };
    let mut sections = vec![format!("the last {seconds:.0} s{basis}\n"), columns(&rows)];
    for (kind, spreads) in [("parameter", parameters), ("header", headers)] {
        let mut rows = vec![row(["route", kind, "distinct values"])];
        rows.extend(
            spreads.iter().map(|spread| row([&spread.route, &spread.name, &spread.distinct.to_string()])),
        );
        sections.extend((!spreads.is_empty()).then(|| columns(&rows)));
    }
    Ok(sections.join("\n"))
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TailEvent {
    Request(TailLine),
    Gap { skipped: u64 },
}

/// Prints requests until the instance stops, or nobody reads them any more.
pub(super) async fn tail(client: &Client, flags: TailFlags) -> Result<(), BoxError> {
    let TailFlags { route, prefix, outcome, status, slower } = flags;
    let slower_ms = slower.map(|least| (least.as_secs_f64() * 1e3).to_string());
    let outcome = outcome.map(|word| word.trim().to_lowercase());
    let filters = [
        ("route", route),
        ("prefix", prefix),
        ("outcome", outcome),
        ("status", status),
        ("slower_ms", slower_ms),
    ];
    let given = filters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    let (mut body, mut unread) = (client.open(&format!("/tail?{query}"), None).await?, Vec::new());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| format!("the instance has gone: {error}"))?;
        unread.extend(frame.into_data().unwrap_or_default());
        let whole_lines = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<_> = unread.drain(..whole_lines).collect();
        for event in serde_json::Deserializer::from_slice(&lines).into_iter() {
            let event = event.map_err(|error| format!("the instance sent something unknown: {error}"))?;
            if writeln!(std::io::stdout(), "{}", describe(event)).is_err() {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn describe(event: TailEvent) -> String {
    match event {
        TailEvent::Gap { skipped } => format!("({skipped} requests came too fast to be looked at)"),
        TailEvent::Request(TailLine { method, path, status, outcome, reason, ms, .. }) => {
            printable(&format!("{status} {ms:9.2} ms  {:<16} {method} {path}", reason.unwrap_or(outcome)))
        }
    }
}
