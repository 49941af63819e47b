//! `herdless wrong`: the latest hits that differed from the origin's response, and the writes that may be why.

use tower::BoxError;

use super::client::Client;
use super::text::printable;
use crate::route::Route;
use crate::telemetry::evidence::{Difference, Suspect, WrongHits};

/// `GET /wrong` has more of each.
const WRITES_SHOWN: usize = 3;
const FIELDS_SHOWN: usize = 6;

pub(super) async fn wrong(client: &Client) -> Result<String, BoxError> {
    let WrongHits { differences } = client.call("/wrong", None).await?;
    if differences.is_empty() {
        return Ok("No wrong hit has been found. Hits are checked only on routes with `verify`, such as verify = 0.01.".into());
    }
    Ok(differences.iter().map(describe).collect::<Vec<_>>().join("\n\n"))
}

fn describe(difference: &Difference) -> String {
    let Difference { route, path, cached_status, origin_status, age_seconds, seconds_ago, fields, writes } =
        difference;
    let mut lines = vec![format!(
        "{}, {seconds_ago:.0} s ago, from an entry {age_seconds:.0} s old",
        on_route(path, route)
    )];
    let is_denied = matches!(origin_status, 401 | 403);
    lines.push(if cached_status != origin_status {
        let leak =
            if is_denied { ", so this may be a leak: check who shares the route's entries" } else { "" };
        format!("  differs  the cache gave {cached_status} and the origin {origin_status}{leak}")
    } else if fields.iter().all(String::is_empty) {
        "  differs  the body".into()
    } else {
        let more = if fields.len() > FIELDS_SHOWN { ", and more" } else { "" };
        format!("  differs  {}{more}", fields[..fields.len().min(FIELDS_SHOWN)].join(", "))
    });
    if writes.is_empty() && !is_denied {
        lines.push(
            "  no write has passed since the fetch; lower `refresh`, or look for what the key lacks".into(),
        );
    }
    for (index, Suspect { method, route, path }) in writes.iter().take(WRITES_SHOWN).enumerate() {
        lines.push(format!(
            "  {}  {method} {}",
            if index == 0 { "suspect" } else { "or else" },
            on_route(path, route)
        ));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn on_route(path: &str, route: &str) -> String {
    if route == path || route == Route::DEFAULT_NAME { path.into() } else { format!("{path} ({route})") }
}
