//! The segments of paths and of patterns.

use crate::server::advice::nouns::is_action;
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
    is_plain_word(stem(segment))
}

fn is_plain_word(text: &str) -> bool {
    let count = |wanted: fn(&u8) -> bool| text.bytes().filter(wanted).count();
    // A name in camel case has few capitals, where a random token has about as many as small letters.
    let is_token =
        text.len() >= 16 && count(u8::is_ascii_uppercase).min(count(u8::is_ascii_lowercase)) * 4 > text.len();
    text.len() <= 40
        && text.chars().all(|letter| letter.is_alphanumeric() || "-_.~".contains(letter))
        && (!text.starts_with(|c: char| c.is_ascii_digit()) || is_version(text))
        && count(u8::is_ascii_digit) <= 2
        && !is_token
}

/// Whether a segment is one such as the `2.0` of `/api/2.0/runs`.
fn is_version(stem: &str) -> bool {
    matches!(stem.as_bytes(), [_, b'.', b'0'])
}

pub(super) fn stem(segment: &str) -> &str {
    &segment[..segment.len() - extension(segment).len()]
}

/// An ending such as `.json`, a verb as in `/jobs/7:cancel` and `/jobs:search`, or nothing.
pub(super) fn extension(segment: &str) -> &str {
    const KNOWN: [&str; 12] =
        [".json", ".xml", ".csv", ".html", ".txt", ".js", ".css", ".png", ".jpg", ".svg", ".webp", ".pdf"];
    // In `user:ann`, what follows the colon is a value.
    let has_verb = |(before, verb): &(&str, &str)| {
        let is_name =
            verb.starts_with(|c: char| c.is_ascii_lowercase()) && verb.chars().all(char::is_alphabetic);
        let first_word = verb.split(char::is_uppercase).next().unwrap_or_default();
        !before.is_empty()
            && is_name
            && is_plain_word(verb)
            && (!is_plain_word(before) || is_action(first_word))
    };
    if let Some((before, _)) = segment.split_once(':').filter(has_verb) {
        return &segment[before.len()..];
    }
    KNOWN
        .into_iter()
        .find(|ending| segment.len() > ending.len() && segment.ends_with(ending))
        .unwrap_or_default()
}
