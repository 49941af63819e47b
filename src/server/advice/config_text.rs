//! Writes the advice as `[[route]]` tables. What would widen sharing is only ever a comment.

use std::time::Duration;

use humantime::format_duration;
use toml::Value;

use super::patterns::may_overlap;
use super::report::{Advice, Point, Recommendation, RouteAdvice, SharedBy};
use super::volatile::is_bookkeeping;

const MOST_LISTED_WITHOUT_ADVICE: usize = 10;

pub(super) fn write(advice: &Advice) -> String {
    let (unjudged, judged): (Vec<_>, Vec<_>) =
        advice.routes.iter().partition(|route| route.verdict == Recommendation::TooLittle);
    let mut lines = vec![
        format!(
            "{} {} requests over {:.0} s, for at most {:.2}% wrong answers.",
            Advice::OPENING,
            advice.requests,
            advice.watched_seconds,
            advice.wrong * 100.0
        ),
        "# Turn shadow off to use it. With verify = 0.01, wrong answers are still measured.".into(),
    ];
    if !unjudged.is_empty() {
        lines.push(
            "# Too little was seen of some paths, which are left to [defaults]. The busiest are:".into(),
        );
        let names = unjudged.iter().take(MOST_LISTED_WITHOUT_ADVICE);
        lines.extend(names.map(|route| format!("#   {}", route.name().escape_debug())));
    }
    // Without a route of its own, `/users/me` would get the settings of `/users/{id}`.
    let is_covered = |route: &&&RouteAdvice| judged.iter().any(|other| may_overlap(&other.path, &route.path));
    for route in judged.iter().chain(unjudged.iter().filter(is_covered)) {
        lines.extend([String::new(), "[[route]]".into(), format!("path = {}", Value::from(&*route.path))]);
        lines.extend(route.host.as_deref().map(|host| format!("host = {}", Value::from(host))));
        if route.is_configured {
            lines.push(
                "# Your config has this route. Keep its other settings, such as tags and guards.".into(),
            );
        }
        lines.extend(settings(route));
    }
    lines.join("\n") + "\n"
}

fn refresh(seconds: f64, hit_ratio: f64, wrong: f64) -> String {
    let refresh = format_duration(Duration::from_secs_f64(seconds));
    format!(r#"refresh = "{refresh}" # {:.0}% hits, {:.2}% wrong"#, hit_ratio * 100.0, wrong * 100.0)
}

fn uncached(route: &RouteAdvice) -> Vec<String> {
    let Some(Point { refresh_seconds, hit_ratio, wrong, .. }) = route.without_timings else {
        let why = route.obstacle.as_deref().unwrap_or("hits would be too few, or too often wrong");
        return vec![format!("cache = false # {why}")];
    };
    vec![
        "cache = false # each answer prints another duration or time of day".into(),
        "# If a hit may show old times, use this instead. Leave verify off, since it counts them as wrong."
            .into(),
        format!("# {}", refresh(refresh_seconds, hit_ratio, wrong)),
    ]
}

fn settings(route: &RouteAdvice) -> Vec<String> {
    if route.verdict == Recommendation::TooLittle {
        return vec!["# Too little was seen. This keeps the routes above from applying to it.".into()];
    }
    let (Some(seconds), Some(hit_ratio), Some(wrong)) = (route.refresh_seconds, route.hit_ratio, route.wrong)
    else {
        return uncached(route);
    };
    let mut lines = vec![refresh(seconds, hit_ratio, wrong)];
    if !route.volatile.iter().all(|pointer| is_bookkeeping(pointer)) {
        lines.push(
            "# A volatile field here may be data, such as a price. If so, do not cache this route.".into(),
        );
    }
    for (key, values, remark) in [
        ("volatile", &route.volatile, " # these changed every time, so a hit has old values for them"),
        ("key.ignore_query", &route.ignore_query, " # these never changed a response"),
        ("key.ignore_headers", &route.ignore_headers, " # these never changed a response"),
        ("credential_headers", &route.credential_headers, ""),
        ("key.headers", &route.key_headers, ""),
        ("key.cookies", &route.key_cookies, ""),
    ] {
        lines
            .extend((!values.is_empty()).then(|| format!("{key} = {}{remark}", Value::from(values.clone()))));
    }
    lines.extend(route.only_query.clone().map(|names| format!("key.only_query = {}", Value::from(names))));
    lines.extend(sharing(&route.shared_by));
    lines
}

fn sharing(shared_by: &SharedBy) -> Vec<String> {
    const PARTITION: &str = r#"credentials = "partition""#;
    match shared_by {
        SharedBy::Anonymous => Vec::new(),
        SharedBy::User => vec![format!("{PARTITION} # users got different answers")],
        SharedBy::Unknown => vec![format!("{PARTITION} # whether users get the same answers is not known")],
        SharedBy::Everyone => vec![
            PARTITION.into(),
            "# All users got the same answers. If anyone may see them, logged in or not, use this instead:"
                .into(),
            r#"# credentials = "ignore""#.into(),
        ],
        SharedBy::Claims(names) => vec![
            PARTITION.into(),
            "# Users with the same values for these claims got the same answers. If they always will, and"
                .into(),
            "# [session] verifies their tokens, use this instead:".into(),
            format!("# key.claims = {}", Value::from(names.clone())),
        ],
    }
}
