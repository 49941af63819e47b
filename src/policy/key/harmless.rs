//! The request headers that are left out of every key. The manual has the same list.

use http::{HeaderName, header};

use super::credential_names::suggests_credential;
use crate::http::fields::is_request_id;

/// Whether a request header says nothing about the resource or the user, or is one that the cache
/// deals with by other means. The origin's `Vary` and `key.headers` can still key it.
#[inline]
pub(super) fn is_harmless(name: &HeaderName) -> bool {
    // Every hit asks this of each header, so what a browser sends is decided before the list is read.
    match *name {
        header::HOST | header::USER_AGENT | header::ACCEPT_ENCODING => true,
        header::ACCEPT | header::ACCEPT_LANGUAGE => false,
        _ => {
            let name = name.as_str();
            name.starts_with("sec-fetch-") || name.starts_with("sec-ch-") || is_listed(name)
        }
    }
}

fn is_listed(name: &str) -> bool {
    match name {
        // The cache handles these itself.
        "cookie" | "origin" | "cache-control" | "pragma" | "content-length"
        | "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since" | "if-range"
        // These belong to one connection.
        | "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "expect"
        // Browsers add these.
        | "referer" | "dnt" | "priority" | "purpose" | "upgrade-insecure-requests"
        // Load balancers and CDNs add these.
        | "via" | "cdn-loop" | "cf-ray" | "x-amz-cf-id" | "x-azure-ref" | "x-arr-log-id" | "fly-request-id"
        | "x-vercel-id" | "x-varnish" | "x-timer" | "x-unique-id" | "x-request-start" | "x-queue-start"
        | "connect-time" | "total-route-time" | "x-envoy-attempt-count" | "x-envoy-expected-rq-timeout-ms"
        // Tracers add these.
        | "baggage" | "uber-trace-id" | "elastic-apm-traceparent" | "grpc-trace-bin" | "newrelic" | "sw8"
        | "request-context" | "x-dynatrace" => true,
        _ => {
            PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || has_client_address(name)
                || is_request_id(name)
                // Browsers keep this prefix for themselves, but some gateways use it to name the user.
                || (name.starts_with("sec-") && !suggests_credential(name))
        }
    }
}

/// Whether a balancer or a CDN gives its client's address in this header.
pub(crate) fn has_client_address(name: &str) -> bool {
    matches!(
        name,
        "x-forwarded-for"
            | "x-forwarded-by"
            | "x-original-forwarded-for"
            | "x-real-ip"
            | "x-client-ip"
            | "x-cluster-client-ip"
            | "true-client-ip"
            | "cf-connecting-ip"
            | "cf-connecting-ipv6"
            | "fastly-client-ip"
            | "fly-client-ip"
            | "do-connecting-ip"
            | "cloudfront-viewer-address"
            | "x-azure-clientip"
            | "x-azure-socketip"
            | "x-envoy-external-address"
    )
}

/// Those of tracers.
const PREFIXES: [&str; 5] = ["x-b3-", "x-datadog-", "x-instana-", "x-newrelic-", "ot-tracer-"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_the_manuals_table_is_harmless() {
        let manual = include_str!("../../../docs/caching.md");
        let table = manual.split("| harmless headers |").nth(1).unwrap().split("\n\n").next().unwrap();
        let names: Vec<_> = table.split('`').skip(1).step_by(2).map(str::to_lowercase).collect();
        assert!(names.len() > 70);
        for name in names {
            assert!(is_harmless(&name.parse().unwrap()), "{name}");
        }
    }
}
