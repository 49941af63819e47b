//! The dashboard's files, embedded in the binary.

use axum::Router;
use axum::routing::get;
use http::header;

const CONTENT_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'";

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("dashboard/index.html")),
    ("/dashboard.css", CSS, include_str!("dashboard/dashboard.css")),
    ("/advice.js", SCRIPT, include_str!("dashboard/advice.js")),
    ("/costs.js", SCRIPT, include_str!("dashboard/costs.js")),
    ("/curve.js", SCRIPT, include_str!("dashboard/curve.js")),
    ("/dashboard.js", SCRIPT, include_str!("dashboard/dashboard.js")),
    ("/dom.js", SCRIPT, include_str!("dashboard/dom.js")),
    ("/effects.js", SCRIPT, include_str!("dashboard/effects.js")),
    ("/explain.js", SCRIPT, include_str!("dashboard/explain.js")),
    ("/fleet.js", SCRIPT, include_str!("dashboard/fleet.js")),
    ("/format.js", SCRIPT, include_str!("dashboard/format.js")),
    ("/forms.js", SCRIPT, include_str!("dashboard/forms.js")),
    ("/link.js", SCRIPT, include_str!("dashboard/link.js")),
    ("/pacer.js", SCRIPT, include_str!("dashboard/pacer.js")),
    ("/panels.js", SCRIPT, include_str!("dashboard/panels.js")),
    ("/plots.js", SCRIPT, include_str!("dashboard/plots.js")),
    ("/purge.js", SCRIPT, include_str!("dashboard/purge.js")),
    ("/totals.js", SCRIPT, include_str!("dashboard/totals.js")),
    ("/wrong.js", SCRIPT, include_str!("dashboard/wrong.js")),
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
