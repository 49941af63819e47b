//! Tells pages apart without the times that they print about themselves, as in `Queries took 12.3ms`.
//!
//! Such a page differs every time, and having no JSON fields, has none that could be `volatile`.

use super::field::hash;

const UNITS: [&str; 7] = ["ms", "µs", "s", "sec", "secs", "seconds", "milliseconds"];

/// A hash of a text less its durations and times of day. `None` if it is no text, or has none of those.
pub(super) fn digest_without_timings(body: &[u8]) -> Option<u64> {
    let mut rest = str::from_utf8(body).ok()?;
    let (mut hasher, mut has_timings) = (blake3::Hasher::new(), false);
    let mut unhashed = rest;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let from_number = &rest[start..];
        rest = from_number.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == ':');
        let number = &from_number[..from_number.len() - rest.len()];
        let next_word = rest.trim_start_matches(' ').split(|c: char| !c.is_alphabetic()).next();
        if number.matches(':').count() == 2 || next_word.is_some_and(|word| UNITS.contains(&word)) {
            hasher.update(&unhashed.as_bytes()[..unhashed.len() - from_number.len()]);
            (unhashed, has_timings) = (rest, true);
        }
    }
    has_timings.then(|| hash(hasher.update(unhashed.as_bytes()).finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(text: &str) -> Option<u64> {
        digest_without_timings(text.as_bytes())
    }

    #[test]
    fn durations_and_times_of_day_are_left_out_and_other_numbers_count() {
        let page = digest("3 left · took 17.5ms, 0.1 seconds at 09:30:01</p>").unwrap();
        assert_eq!(digest("3 left · took 9ms, 0.25 seconds at 10:00:59.5</p>"), Some(page));
        assert_ne!(digest("2 left · took 17.5ms, 0.1 seconds at 09:30:01</p>"), Some(page));
        assert_eq!(digest("3 shops, 4.50 each, open 9:30"), None);
    }
}
