//! What unit tests of decisions share.

use http::{HeaderMap, HeaderName};
use proptest::test_runner::{Config, RngSeed};

/// The same few hundred cases on every run.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Config::default() }
}

pub(crate) fn headers(lines: &[(&'static str, &str)]) -> HeaderMap {
    lines.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
}
