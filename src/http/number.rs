//! Numbers as header values. Every hit has two, so the usual ones are made without allocating.

use std::sync::LazyLock;

use http::HeaderValue;

const WIDTH: usize = 4;
/// Each number that has at most `WIDTH` digits, padded with zeros.
static PADDED: LazyLock<String> = LazyLock::new(|| {
    let digits = |number: u16| [1000, 100, 10, 1].map(|unit| char::from(b'0' + (number / unit % 10) as u8));
    (0..10_000).flat_map(digits).collect()
});

/// Those numbers with no padding. They borrow their digits, so a copy counts no references.
static VALUES: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| {
    let value = |number: usize| {
        let (end, length) = ((number + 1) * WIDTH, number.max(1).ilog10() as usize + 1);
        HeaderValue::from_static(&PADDED[end - length..end])
    };
    (0..PADDED.len() / WIDTH).map(value).collect()
});

#[inline]
pub(crate) fn header_value(number: u64) -> HeaderValue {
    let usual = usize::try_from(number).ok().and_then(|number| VALUES.get(number));
    usual.map_or_else(|| number.into(), HeaderValue::clone)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_is_written_as_usual() {
        for number in (0..=10_001).chain([u64::MAX]) {
            assert_eq!(header_value(number), number.to_string());
        }
    }
}
