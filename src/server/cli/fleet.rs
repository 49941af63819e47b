//! What `herdless fleet` prints.

use std::time::Duration;

use tower::BoxError;

use super::client::Client;
use super::text::{columns, printable};
use crate::server::admin::{FleetReport, InstanceReport, Totals};

const HEADING: [&str; 8] =
    ["NAME", "VERSION", "CONFIG", "UP", "REQUESTS", "HIT RATIO", "ORIGIN CALLS", "PURGES"];

pub(super) async fn report(client: &Client) -> Result<String, BoxError> {
    let FleetReport { redis, configs_differ, totals, instances } = client.call("/fleet", None).await?;
    let mut rows = vec![HEADING.map(String::from).to_vec()];
    for InstanceReport { name, version, config, config_differs, uptime_seconds, totals } in &instances {
        let config = &if *config_differs { format!("{config} (differs)") } else { config.clone() };
        let uptime = Duration::try_from_secs_f64(uptime_seconds.floor()).unwrap_or_default();
        rows.push(row([name, version, config, &humantime::format_duration(uptime).to_string()], totals));
    }
    if instances.len() > 1 {
        rows.push(row(["all", "", "", ""], &totals));
    }
    let note = match redis.as_str() {
        "off" => "There is no Redis, so this instance is the whole fleet.",
        "away" => "warning: Redis is away, so other instances are not listed",
        _ if configs_differ => "warning: configs differ; compare what `herdless check` prints for each",
        _ => "",
    };
    Ok([&columns(&rows), note].join("\n"))
}

#[expect(clippy::cast_precision_loss, reason = "the ratio is shown with one decimal")]
fn row(labels: [&str; 4], totals: &Totals) -> Vec<String> {
    let Totals { requests, hits, origin_calls, purges, .. } = *totals;
    let ratio =
        if requests == 0 { "-".into() } else { format!("{:.1}%", 100.0 * hits as f64 / requests as f64) };
    [labels.map(printable), [requests.to_string(), ratio, origin_calls.to_string(), purges.to_string()]]
        .concat()
}
