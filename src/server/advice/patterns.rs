//! Finds route patterns such as `/products/{id}` among paths.

use std::collections::{BTreeMap, HashMap, HashSet};

/// With more different words than this in one place, they are names of things and not of routes.
const MOST_LITERALS: usize = 24;
/// The first segment is where an API has most of its routes, so more words are allowed there.
const MOST_FIRST_LITERALS: usize = 100;
/// Whatever follows this many segments is matched by `{*rest}`.
const DEEPEST: usize = 12;

/// A path, and what is left of it to match. That is `None` at its end.
type Remainder<'a> = (&'a str, Option<&'a str>);

/// The pattern of each path. A path with an empty first segment besides `/` is not canonical, and has none.
pub(super) fn find<'a>(paths: impl Iterator<Item = &'a str>) -> HashMap<&'a str, String> {
    let mut found = HashMap::new();
    let remainders = paths.filter_map(|path| Some((path, Some(path.strip_prefix('/')?))));
    descend("", remainders.collect(), &mut found);
    found
}

/// `paths` all start with something that matches `pattern`.
fn descend<'a>(pattern: &str, paths: Vec<Remainder<'a>>, found: &mut HashMap<&'a str, String>) {
    let depth = pattern.matches('/').count();
    let split =
        |rest: &'a str| rest.split_once('/').map_or((rest, None), |(first, rest)| (first, Some(rest)));
    let segments = paths.iter().filter_map(|(_, rest)| Some(split((*rest)?).0));
    let words: HashSet<_> = segments.filter(|segment| is_word(segment)).collect();
    let are_names = words.len() > if depth == 0 { MOST_FIRST_LITERALS } else { MOST_LITERALS };
    let parameter = match pattern.matches('{').count() {
        0 => "{id}".into(),
        before => format!("{{id{}}}", before + 1),
    };
    let mut children = BTreeMap::<String, Vec<Remainder>>::new();
    for (path, rest) in paths {
        match rest.map(split) {
            None => drop(found.insert(path, pattern.into())),
            Some(_) if depth == DEEPEST => drop(found.insert(path, format!("{pattern}/{{*rest}}"))),
            Some((segment, rest)) => {
                let is_literal = segment.is_empty() || (!are_names && is_word(segment));
                let step =
                    if is_literal { segment.into() } else { [&parameter, extension(segment)].concat() };
                children.entry(step).or_default().push((path, rest));
            }
        }
    }
    for (step, paths) in children {
        descend(&format!("{pattern}/{step}"), paths, found);
    }
}

/// Whether some path may match both patterns. It takes a parameter to match any segment.
pub(super) fn may_overlap(a: &str, b: &str) -> bool {
    let (mut ours, mut theirs) = (a.split('/'), b.split('/'));
    loop {
        match (ours.next(), theirs.next()) {
            (None, None) => return true,
            (a, b) if a.into_iter().chain(b).any(|segment| segment.starts_with("{*")) => return true,
            (Some(a), Some(b)) if a == b || a.contains('{') || b.contains('{') => {}
            _ => return false,
        }
    }
}

/// Whether a segment looks like part of a route, such as `products` or `v2`, and not like an id.
/// Only such text goes into a pattern, so a client cannot put anything else into the advised config.
fn is_word(segment: &str) -> bool {
    let stem = &segment[..segment.len() - extension(segment).len()];
    let digits = stem.bytes().filter(u8::is_ascii_digit).count();
    segment.len() <= 40
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte))
        && !stem.starts_with(|c: char| c.is_ascii_digit())
        && digits <= 2
}

/// An ending such as `.json`, or nothing.
fn extension(segment: &str) -> &str {
    const KNOWN: [&str; 12] =
        [".json", ".xml", ".csv", ".html", ".txt", ".js", ".css", ".png", ".jpg", ".svg", ".webp", ".pdf"];
    KNOWN
        .into_iter()
        .find(|ending| segment.len() > ending.len() && segment.ends_with(ending))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_become_parameters_and_words_stay() {
        for (path, pattern) in [
            ("/", "/"),
            ("/v2/shops/7/items/8.json", "/v2/shops/{id}/items/{id2}.json"),
            ("/users/c56a4180-65aa-42ec-a945-5fd21dec0538/", "/users/{id}/"),
            ("/a/${HOME}\"\n/{*b}", "/a/{id}/{id2}"),
        ] {
            assert_eq!(find([path].into_iter())[path], pattern);
        }
    }

    #[test]
    fn many_words_in_one_place_are_names() {
        let paths: Vec<_> = ('a'..='z').map(|letter| format!("/tags/{letter}/top")).collect();
        let found = find(paths.iter().map(String::as_str).chain(["/about"]));
        assert_eq!((&*found["/tags/a/top"], &*found["/about"]), ("/tags/{id}/top", "/about"));
    }
}
