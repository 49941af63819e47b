//! Every caching decision, with no I/O and no clock: time is an argument.

pub(crate) mod coding;
pub(crate) mod conditional;
pub(crate) mod credentials;
pub(crate) mod directives;
pub(crate) mod entry;
pub(crate) mod fields;
pub(crate) mod format;
pub(crate) mod freshness;
pub(crate) mod graphql;
pub(crate) mod key;
pub(crate) mod marker;
pub(crate) mod mirror;
pub(crate) mod outcome;
pub(crate) mod path;
pub(crate) mod rules;
pub(crate) mod storable;
pub(crate) mod stored_headers;
pub(crate) mod vary;

/// The same few hundred cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(9111),
        failure_persistence: None,
        ..proptest::test_runner::Config::default()
    }
}

#[cfg(test)]
fn headers(lines: &[(&'static str, &str)]) -> http::HeaderMap {
    lines.iter().map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap())).collect()
}
