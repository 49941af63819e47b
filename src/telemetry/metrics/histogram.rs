//! Counts of durations, in buckets narrow enough to give any quantile within 15%.

use std::time::Duration;

/// The upper bounds in microseconds, ten to a decade, from 10 µs to nearly three hours.
const BOUNDS: [u64; 91] = {
    const STEPS: [u64; 10] = [100, 125, 160, 200, 250, 315, 400, 500, 630, 800];
    let (mut bounds, mut decade, mut i) = ([0; 91], 1, 0);
    while i < bounds.len() {
        bounds[i] = STEPS[i % 10] * decade / 10;
        i += 1;
        if i % 10 == 0 {
            decade *= 10;
        }
    }
    bounds
};

/// The bounds that `/metrics` and `/stats` list. They are fewer, because each is a series for every
/// route: round numbers for fast responses, and every bound over the range of an origin's timeouts.
pub(crate) const LATENCY_BUCKETS: [u32; 30] = [
    10, 25, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 3_150_000, 4_000_000, 5_000_000, 6_300_000, 8_000_000, 10_000_000, 12_500_000, 16_000_000,
    20_000_000, 25_000_000, 31_500_000, 40_000_000, 50_000_000, 63_000_000,
];

/// One for each bound, and one for all that is slower.
pub(super) const BUCKETS: usize = BOUNDS.len() + 1;
/// How many buckets there are up to a millisecond.
pub(super) const FAST_BUCKETS: usize = 21;

pub(super) fn bucket_of(micros: u64) -> usize {
    // Nearly every request is a hit and stops at the first bounds, so this beats a binary search.
    BOUNDS.iter().take_while(|&&bound| micros > bound).count()
}

#[derive(Clone)]
pub(crate) struct Histogram(pub(super) [u64; BUCKETS]);

impl Default for Histogram {
    fn default() -> Self {
        Self([0; BUCKETS])
    }
}

impl Histogram {
    /// What has been counted since `earlier`.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].saturating_sub(earlier.0[i])))
    }

    /// In seconds: the middle of the bucket that the percentile falls in. `None` if nothing was counted.
    pub(crate) fn percentile(&self, percent: u64) -> Option<f64> {
        let rank = (self.0.iter().sum::<u64>() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        let bucket = self.0.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        let low = bucket.checked_sub(1).map_or(0, |below| BOUNDS[below]);
        let high = BOUNDS.get(bucket).copied().unwrap_or(low);
        Some(Duration::from_micros(low.midpoint(high)).as_secs_f64())
    }

    /// A count for each of [`LATENCY_BUCKETS`], and one for all that is slower.
    pub(super) fn listed_counts(&self) -> Vec<u64> {
        let ends = LATENCY_BUCKETS.iter().map(|&bound| bucket_of(bound.into()) + 1).chain([BUCKETS]);
        ends.scan(0, |start, end| Some(self.0[std::mem::replace(start, end)..end].iter().sum())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(durations: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        for &micros in durations {
            histogram.0[bucket_of(micros)] += 1;
        }
        histogram
    }

    #[test]
    fn a_percentile_is_within_15_percent_from_microseconds_to_hours() {
        for micros in BOUNDS.windows(2).flat_map(|pair| [pair[0] + 1, pair[1]]) {
            let exact = Duration::from_micros(micros).as_secs_f64();
            let estimate = of(&[micros]).percentile(99).unwrap();
            assert!((estimate / exact - 1.0).abs() < 0.15, "{estimate} s for {exact} s");
        }
    }

    #[test]
    fn a_percentile_goes_by_rank() {
        let histogram = of(&[5, 5, 9_000_000]);
        assert_eq!([50, 99].map(|percent| histogram.percentile(percent)), [Some(5e-6), Some(9.0)]);
        assert_eq!(of(&[]).percentile(50), None);
    }

    #[test]
    fn each_listed_bound_is_exact() {
        for (i, bound) in LATENCY_BUCKETS.map(u64::from).into_iter().enumerate() {
            assert_eq!(of(&[bound, bound + 1]).listed_counts()[i..=i + 1], [1, 1], "{bound}");
        }
    }
}
