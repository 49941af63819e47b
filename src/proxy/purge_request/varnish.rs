//! The purge requests that plugins for Varnish send, from Wagtail's to Magento's.

use std::sync::Once;

use http::request::Parts;
use http::{HeaderName, Method};

use super::error::PurgeError;
use super::pattern::{self, PatternError};
use super::request::PurgeRequest;
use super::target::{MOST_TARGETS, Target};

/// Headers that list tags, between spaces or commas.
const LISTS: [&str; 3] = ["xkey", "xkey-purge", "surrogate-key"];
const SOFT_LIST: &str = "xkey-softpurge";
/// Headers that hold a pattern for tags.
const PATTERNS: [&str; 3] = ["apiplatform-ban-regex", "x-magento-tags-pattern", "x-cache-tags-pattern"];
/// These may hold several patterns, between spaces.
const DRUPAL: [&str; 2] = ["cache-tags", "purge-cache-tags"];
/// A pattern in a `BAN`, and a list otherwise.
const FOS: &str = "x-cache-tags";

pub(crate) fn is_purge(method: &Method) -> bool {
    matches!(method.as_str(), "PURGE" | "PURGEKEYS" | "PURGETAGS" | "BAN")
}

/// A `BAN` may narrow itself by host and content type too. Those are ignored, which purges more.
pub(crate) fn read(request: &Parts) -> Result<PurgeRequest, PurgeError> {
    let is_ban = request.method == "BAN";
    let mut purge = PurgeRequest::default();
    let mut names_tags = false;
    for (name, value) in &request.headers {
        let (into, read): (_, Reader) = match name.as_str() {
            SOFT_LIST => (&mut purge.soft, listed),
            name if DRUPAL.contains(&name) => (&mut purge.hard, patterns),
            FOS if is_ban => (&mut purge.hard, pattern::tags),
            name if PATTERNS.contains(&name) => (&mut purge.hard, pattern::tags),
            name if LISTS.contains(&name) || name == FOS => (&mut purge.hard, listed),
            _ => continue,
        };
        into.extend(field(name.as_str(), value.as_bytes(), read)?);
        names_tags = true;
    }
    if has(request, "clear-cache", "true") {
        purge.hard.insert(Target::All);
    } else if !names_tags {
        purge.hard.extend(by_url(request)?);
    }
    if has(request, "fastly-soft-purge", "1") {
        purge.soft.append(&mut purge.hard);
    }
    match purge.hard.len() + purge.soft.len() {
        0 => Err(PurgeError::NoTags),
        1..=MOST_TARGETS => Ok(purge),
        _ => Err(PurgeError::TooManyTargets),
    }
}

type Reader = fn(&str) -> Result<Vec<Target>, PatternError>;

fn by_url(request: &Parts) -> Result<Vec<Target>, PurgeError> {
    let url = request.uri.path_and_query().map_or("/", |url| url.as_str());
    let url_as_pattern = || field("the URL", url.as_bytes(), |pattern| pattern::paths(pattern, true));
    match (request.method.as_str(), request.headers.get("x-url")) {
        ("PURGE", _) if has(request, "x-purge-method", "regex") => url_as_pattern(),
        ("PURGE", _) => Ok(vec![Target::Url(url.into())]),
        ("BAN", Some(pattern)) => {
            field("x-url", pattern.as_bytes(), |pattern| pattern::paths(pattern, false))
        }
        ("BAN", None) => {
            warn_of_unknown_header(request);
            url_as_pattern()
        }
        _ => Err(PurgeError::NoTagHeader),
    }
}

/// A plugin may name its tags in a header of its own. Then each of its edits purges the whole site.
fn warn_of_unknown_header(request: &Parts) {
    static WARNING: Once = Once::new();
    let narrows = |name: &&str| ["ban", "invalidat", "purge", "tag"].iter().any(|part| name.contains(part));
    if let Some(header) = request.headers.keys().map(HeaderName::as_str).find(narrows) {
        WARNING.call_once(|| {
            tracing::warn!(header, "a BAN has no known header, so it purges all that is under its URL");
        });
    }
}

fn field(name: &str, value: &[u8], read: Reader) -> Result<Vec<Target>, PurgeError> {
    let value = str::from_utf8(value).map_err(|_| PurgeError::NotText(name.into()))?;
    read(value.trim()).map_err(|error| match error {
        PatternError::NotLiteral => PurgeError::NotLiteral(name.into()),
        PatternError::TooLarge => PurgeError::TooManyAlternatives(name.into()),
    })
}

fn has(request: &Parts, name: &str, value: &str) -> bool {
    request.headers.get(name).is_some_and(|sent| sent.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([' ', '\t', ',']).filter(|word| !word.is_empty())
}

#[expect(clippy::unnecessary_wraps, reason = "it is a `Reader`")]
fn listed(list: &str) -> Result<Vec<Target>, PatternError> {
    Ok(words(list).map(|tag| Target::Tag(tag.into())).collect())
}

/// Several patterns are read as the alternatives of one, so that they share its limits.
fn patterns(list: &str) -> Result<Vec<Target>, PatternError> {
    pattern::tags(list).or_else(|_| pattern::tags(&words(list).collect::<Vec<_>>().join("|")))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn read(method: &str, url: &str, headers: &[(&str, &str)]) -> Result<PurgeRequest, PurgeError> {
        let request = http::Request::builder().method(method).uri(url);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        super::read(&request.body(()).unwrap().into_parts().0)
    }

    fn tags<const N: usize>(names: [&str; N]) -> BTreeSet<Target> {
        names.map(|name| Target::Tag(name.into())).into()
    }

    #[test]
    fn tags_take_the_place_of_the_url() {
        for (method, name, value) in [
            ("PURGE", "xkey", "a.1  b"),
            ("PURGE", "Surrogate-Key", "a.1, b"),
            ("PURGEKEYS", "xkey-purge", "a.1 b"),
            ("PURGETAGS", "X-Cache-Tags", "a.1,b"),
            ("BAN", "X-Cache-Tags", r"(^|,)(a\.1|b)(,|$)"),
            ("BAN", "ApiPlatform-Ban-Regex", r"(a\.1|b)($|\,)"),
            ("BAN", "Cache-Tags", "a.1 b"),
            ("BAN", "Cache-Tags", "a.1|b"),
            ("BAN", "Purge-Cache-Tags", "a.1 b"),
            ("PURGE", "X-Cache-Tags-Pattern", "a.1|b"),
            ("PURGE", "X-Magento-Tags-Pattern", r"((^|,)a\.1(,|$))|((^|,)b(,|$))"),
        ] {
            let purge = read(method, "/", &[("x-url", ".*"), ("x-host", ".*"), (name, value)]).unwrap();
            assert_eq!((purge.hard, purge.soft), (tags(["a.1", "b"]), tags([])), "{name}: {value}");
        }
    }

    #[test]
    fn a_soft_purge_is_asked_for_by_tag_or_for_the_whole_request() {
        let mixed = read("PURGEKEYS", "/", &[("xkey-purge", "a"), ("xkey-softpurge", "b")]).unwrap();
        assert_eq!((mixed.hard, mixed.soft), (tags(["a"]), tags(["b"])));
        let whole = read("PURGE", "/a?b", &[("Fastly-Soft-Purge", "1")]).unwrap();
        assert_eq!((whole.hard, whole.soft), (tags([]), [Target::Url("/a?b".into())].into()));
    }

    #[test]
    fn a_request_that_names_nothing_or_too_much_is_refused() {
        let many: Vec<_> = (0..=MOST_TARGETS).map(|n| n.to_string()).collect();
        for (method, headers) in [
            ("PURGEKEYS", &[][..]),
            ("PURGE", &[("xkey", "")]),
            ("PURGE", &[("xkey", &many.join(" "))]),
            ("BAN", &[("cache-tags", "node:*")]),
        ] {
            assert!(read(method, "/", headers).is_err(), "{method}");
        }
    }
}
