//! The segments of paths and of patterns.

use crate::telemetry::evidence::ObservedResponse;

/// A path that was requested, with a successful response to a read of it if there was one.
pub(crate) type Seen<'a> = (&'a str, Option<&'a ObservedResponse>);

#[derive(Clone, Copy)]
pub(super) struct Remainder<'a> {
    pub(super) path: &'a str,
    pub(super) response: Option<&'a ObservedResponse>,
    /// What is left of the path to match. `None` at its end.
    pub(super) rest: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step<'a> {
    Literal(&'a str),
    /// `has_words` if its values are names, as opposed to ids.
    Parameter {
        extension: &'a str,
        has_words: bool,
    },
}

/// Whether a segment could be part of a route, such as `products` or `v2`, and is not like an id.
/// Only such text goes into a pattern, so a client cannot put anything else into the advised config.
pub(super) fn is_word(segment: &str) -> bool {
    let stem = stem(segment);
    segment.len() <= 40
        && segment.chars().all(|letter| letter.is_alphanumeric() || "-_.~".contains(letter))
        && (!stem.starts_with(|c: char| c.is_ascii_digit()) || is_version(stem))
        && stem.bytes().filter(u8::is_ascii_digit).count() <= 2
}

/// Whether a segment is one such as the `2.0` of `/api/2.0/runs`.
fn is_version(stem: &str) -> bool {
    matches!(stem.as_bytes(), [_, b'.', b'0'])
}

pub(super) fn stem(segment: &str) -> &str {
    &segment[..segment.len() - extension(segment).len()]
}

/// An ending such as `.json`, or nothing.
pub(super) fn extension(segment: &str) -> &'static str {
    const KNOWN: [&str; 12] =
        [".json", ".xml", ".csv", ".html", ".txt", ".js", ".css", ".png", ".jpg", ".svg", ".webp", ".pdf"];
    KNOWN
        .into_iter()
        .find(|ending| segment.len() > ending.len() && segment.ends_with(ending))
        .unwrap_or_default()
}
