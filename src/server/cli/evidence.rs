//! `advise`, `top` and `tail`: the commands that read a running instance's traffic recording.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args as Flags;
use http_body_util::BodyExt;
use serde::Deserialize;

use super::client::Client;
use super::text::{columns, printable};
use crate::server::advice::{Advice, Point, Recommendation, RouteAdvice, SharedBy};
use crate::telemetry::evidence::{TailLine, Top};

#[derive(Flags)]
pub(super) struct AdviseFlags {
    /// The share of a route's answers that may be out of date, as 0.01 or 1%
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = share)]
    wrong: f64,
    /// Write the advised routes to this file, which must not exist unless an earlier advice is in it
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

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

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse().ok().map(|number: f64| number / whole);
    share.filter(|share| (0.0..1.0).contains(share)).ok_or("expected a share below 1, such as 0.01 or 1%")
}

fn status_start(text: &str) -> Result<String, &'static str> {
    let digits = text.trim().trim_end_matches(['x', 'X']);
    let is_status = digits.parse::<u16>().is_ok() && text.trim().len() == 3;
    is_status.then(|| digits.into()).ok_or("expected a status such as 404 or 5xx")
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(printable).into()
}

pub(super) async fn advise(
    client: &Client,
    AdviseFlags { wrong, output }: AdviseFlags,
) -> Result<String, String> {
    let advice: Advice = client.call(&format!("/advice?wrong={wrong}"), None).await?;
    if advice.routes.is_empty() {
        return Err(
            "no shadowed GET has been seen yet; run `herdless serve --shadow`, or set shadow = true on a \
                    route, and send it traffic"
                .into(),
        );
    }
    let heading = row(["route", "requests", "refresh", "hits", "wrong", "saves", "shared by", ""]);
    let table =
        columns(&[heading].into_iter().chain(advice.routes.iter().map(advice_row)).collect::<Vec<_>>());
    let next = match output {
        Some(file) => {
            // The file may be the config itself, named in the hope that the advice is added to it.
            let is_replaceable = |old: Vec<u8>| old.is_empty() || Advice::is_config_text(&old);
            if file.is_file() && !std::fs::read(&file).is_ok_and(is_replaceable) {
                return Err(format!("{} holds something other than advice; name a new file", file.display()));
            }
            std::fs::write(&file, &advice.toml)
                .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
            format!("The routes are in {}. Read its comments, and add it to your config.", file.display())
        }
        None => "--output FILE writes these as routes for a config.".into(),
    };
    let Advice { requests, watched_seconds, .. } = advice;
    let limit = wrong * 100.0;
    Ok(format!(
        "{requests} requests over {watched_seconds:.0} s, for at most {limit:.2}% wrong answers\n\n{table}\n{next}"
    ))
}

fn advice_row(route: &RouteAdvice) -> Vec<String> {
    let figure = |value: Option<f64>, text: fn(f64) -> String| value.map_or("-".into(), text);
    let list =
        |label: &str, names: &[String]| (!names.is_empty()).then(|| format!("{label} {}", names.join(", ")));
    let remarks = match route.verdict {
        Recommendation::Cache => vec![
            list("ignore_query", &route.ignore_query),
            list("ignore_headers", &route.ignore_headers),
            list("volatile", &route.volatile),
        ],
        Recommendation::TooLittle => vec![Some("too little seen, or too few repeated URLs".into())],
        Recommendation::NoGain => vec![Some(no_gain(route.without_timings))],
        Recommendation::Unstorable => vec![route.obstacle.clone()],
    };
    let shared_by = match &route.shared_by {
        SharedBy::Anonymous => "anonymous".into(),
        SharedBy::Everyone => "everyone".into(),
        SharedBy::User => "user".into(),
        SharedBy::Unknown => "unknown".into(),
        SharedBy::Claims(names) => names.join(", "),
    };
    row([
        &route.name(),
        &route.requests.to_string(),
        &figure(route.refresh_seconds, |seconds| format!("{seconds} s")),
        &figure(route.hit_ratio, |share| format!("{:.0}%", share * 100.0)),
        &figure(route.wrong, |share| format!("{:.2}%", share * 100.0)),
        &figure(route.saved_seconds, |seconds| format!("{seconds:.1} s")),
        &shared_by,
        &remarks.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ])
}

fn no_gain(without_timings: Option<Point>) -> String {
    match without_timings {
        Some(Point { refresh_seconds, hit_ratio, .. }) => format!(
            "prints new times in each answer; if those may be old, {refresh_seconds} s gets {:.0}% hits",
            hit_ratio * 100.0
        ),
        None => "do not cache: hits would be too few, or too often wrong".into(),
    }
}

pub(super) async fn top(client: &Client, limit: usize) -> Result<String, String> {
    let Top { seconds, urls, parameters, headers } =
        client.call(&format!("/top?limit={limit}"), None).await?;
    let mut rows = vec![row(["path", "requests", "origin calls", "origin time"])];
    rows.extend(urls.iter().map(|url| {
        let time = format!("{:.2} s", url.origin_seconds);
        row([&url.path, &url.requests.to_string(), &url.origin_calls.to_string(), &time])
    }));
    let mut sections = vec![format!("the last {seconds:.0} s\n"), columns(&rows)];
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
pub(super) async fn tail(client: &Client, flags: TailFlags) -> Result<(), String> {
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
