//! `herdless advise`: asks a running instance for advice, and prints it as tables.

use std::path::{Path, PathBuf};

use clap::Args as Flags;
use tower::BoxError;

use super::client::Client;
use super::text::{columns, row};
use crate::server::advice::{
    Advice, ENOUGH_WRITES, Point, Prediction, Recommendation, RouteAdvice, SharedBy, WriteAdvice,
};

/// A smaller margin of the predicted hits is not mentioned.
const NOTABLE_MARGIN: f64 = 0.02;

#[derive(Flags)]
pub(super) struct AdviseFlags {
    /// The share of a route's responses that may be out of date, as 0.01 or 1%
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = share)]
    wrong: f64,
    /// Write the advised defaults and routes to this file, which must not exist unless earlier advice is in it
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse().ok().map(|number: f64| number / whole);
    share.filter(|share| (0.0..1.0).contains(share)).ok_or("expected a share below 1, such as 0.01 or 1%")
}

pub(super) async fn advise(
    client: &Client,
    AdviseFlags { wrong, output }: AdviseFlags,
) -> Result<String, BoxError> {
    let advice: Advice = client.call(&format!("/advice?wrong={wrong}"), None).await?;
    if advice.routes.is_empty() {
        return Err(
            "no shadowed GET has been seen yet; run `herdless serve --shadow`, or set shadow = true on a \
                    route, and send it traffic"
                .into(),
        );
    }
    let heading = row(["route", "requests", "refresh", "hits", "wrong", "saves", "shared by", ""]);
    let with_force = advice.with_force.map(|Prediction { hit_ratio, wrong }| {
        format!(
            "With freshness = \"force\" wherever it is offered, {:.0}% would be hits and {:.2}% wrong.\n",
            hit_ratio * 100.0,
            wrong * 100.0
        )
    });
    let mut sections = vec![
        format!(
            "{} reads over {:.0} s. With this advice, {:.0}% would be hits and {:.2}% wrong.\n{}",
            advice.requests,
            advice.watched_seconds,
            advice.predicted_hit_ratio * 100.0,
            advice.predicted_wrong * 100.0,
            with_force.unwrap_or_default()
        ),
        columns(&[heading].into_iter().chain(advice.routes.iter().map(read_row)).collect::<Vec<_>>()),
    ];
    if !advice.writes.is_empty() {
        let heading = row(["write", "requests", "purges seen", "in doubt", ""]);
        sections.push(columns(
            &[heading].into_iter().chain(advice.writes.iter().map(write_row)).collect::<Vec<_>>(),
        ));
    }
    if !advice.has_every_write {
        sections.push(format!("{}\n", Advice::MISSING_WRITES));
    } else if advice.writes.iter().any(|write| write.doubts() > 0) {
        sections.push(format!(
            "A purge in doubt is dropped once {ENOUGH_WRITES} writes have shown it to be needless."
        ));
    }
    if advice.margin() >= NOTABLE_MARGIN {
        sections.push(format!(
            "The predicted hits may be off by {:.0} points, since they depend on writes that were seldom seen.",
            advice.margin() * 100.0
        ));
    }
    sections.push(match output {
        Some(file) => save(&advice, &file)?,
        None => "--output FILE writes this as the defaults and routes of a config.".into(),
    });
    Ok(sections.join("\n"))
}

fn save(advice: &Advice, file: &Path) -> Result<String, BoxError> {
    // The file may be the config itself, named in the hope that the advice is added to it.
    let is_replaceable = |old: Vec<u8>| old.is_empty() || Advice::is_config_text(&old);
    if file.is_file() && !std::fs::read(file).is_ok_and(is_replaceable) {
        return Err(format!("{} holds something other than advice; name a new file", file.display()).into());
    }
    std::fs::write(file, &advice.toml)
        .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    Ok(format!(
        "It is in {}. Read that, and use it in place of your config's defaults and routes.",
        file.display()
    ))
}

fn read_row(route: &RouteAdvice) -> Vec<String> {
    let figure = |value: Option<f64>, text: fn(f64) -> String| value.map_or("-".into(), text);
    let list =
        |label: &str, names: &[String]| (!names.is_empty()).then(|| format!("{label} {}", names.join(", ")));
    let offer = |Point { refresh_seconds, hit_ratio, .. }| {
        format!("{refresh_seconds} s gets {:.0}% hits", hit_ratio * 100.0)
    };
    let remarks = match (route.verdict, route.with_force, route.without_timings) {
        (Recommendation::Cache, ..) => {
            let lists = [
                list("ignore_query", &route.ignore_query),
                list("ignore_headers", &route.ignore_headers),
                list("volatile", &route.volatile),
            ];
            lists.into_iter().flatten().collect::<Vec<_>>().join("; ")
        }
        (_, Some(point), _) => {
            format!(r#"the origin forbids storing it; with freshness = "force", {}"#, offer(point))
        }
        (_, _, Some(point)) => {
            format!("prints new times in each response; if those may be old, {}", offer(point))
        }
        (Recommendation::TooLittle, ..) => "too little seen, or too few repeated URLs".into(),
        (Recommendation::NoGain, ..) => "do not cache: hits would be too few, or too often wrong".into(),
        (Recommendation::Unstorable, ..) => route.obstacle.clone().unwrap_or_default(),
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
        &remarks,
    ])
}

fn write_row(write: &WriteAdvice) -> Vec<String> {
    let points = write.gain * 100.0;
    let remark = match write.doubts() {
        0 => String::new(),
        _ if points < 0.05 => "more traffic would gain little".into(),
        _ => format!("needs more traffic, which could gain {points:.1} points of hits"),
    };
    row([
        &format!("{} {}", write.method, write.route()),
        &write.requests.to_string(),
        &(write.purges.len() - write.doubts()).to_string(),
        &if write.purges_everything { "everything".into() } else { write.doubts().to_string() },
        &remark,
    ])
}
