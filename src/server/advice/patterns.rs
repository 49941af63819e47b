//! Finds route patterns such as `/repos/{owner}/{repo}` among paths.
//!
//! A segment such as `7` is plainly a value. Whether a word is one is for [`names`] to judge, by the shapes of
//! the paths below it and of their responses.

mod names;
mod segment;

use std::collections::{BTreeMap, HashMap};

use self::names::Judge;
use self::segment::{Remainder, Seen, Step, extension, is_word};
use super::nouns::{is_plural, singular};

/// Whatever follows this many segments is matched by `{*rest}`.
const DEEPEST: usize = 12;

/// The pattern of each path. A path that does not start with a slash has none.
pub(super) fn find<'a>(seen: &[Seen<'a>]) -> HashMap<&'a str, String> {
    let remainder = |&(path, response): &Seen<'a>| {
        Some(Remainder { path, response, rest: Some(path.strip_prefix('/')?) })
    };
    let mut remainders: Vec<_> = seen.iter().filter_map(remainder).collect();
    remainders.sort_by_cached_key(|Remainder { path, .. }| (path.matches('/').count(), *path));
    let mut found = HashMap::new();
    descend(&mut Vec::new(), remainders, &Judge::new(seen), &mut found);
    found
}

/// `paths` all start with something that matches `steps`.
fn descend<'a>(
    steps: &mut Vec<Step<'a>>,
    paths: Vec<Remainder<'a>>,
    judge: &Judge,
    found: &mut HashMap<&'a str, String>,
) {
    let (pattern, mut by_segment) = (text_of(steps), BTreeMap::<_, Vec<_>>::new());
    for remainder in paths {
        match remainder.rest {
            None => drop(found.insert(remainder.path, pattern.clone())),
            Some(_) if steps.len() == DEEPEST => {
                drop(found.insert(remainder.path, format!("{pattern}/{{*rest}}")));
            }
            Some(rest) => {
                let (segment, rest) =
                    rest.split_once('/').map_or((rest, None), |(first, rest)| (first, Some(rest)));
                by_segment.entry(segment).or_default().push(Remainder { rest, ..remainder });
            }
        }
    }
    let (names, mut children) = (judge.names(steps, &by_segment), BTreeMap::<_, Vec<_>>::new());
    let has_words = by_segment.keys().filter(|segment| !is_word(segment)).count() < names.len();
    for (segment, paths) in by_segment {
        let step = if is_word(segment) && !names.contains(segment) {
            Step::Literal(segment)
        } else {
            Step::Parameter { extension: extension(segment), has_words }
        };
        children.entry(step).or_default().extend(paths);
    }
    for (step, paths) in children {
        steps.push(step);
        descend(steps, paths, judge, found);
        steps.pop();
    }
}

/// A pattern's last parameter is `id` if it holds ids. Others are named after the collection that they are in.
fn text_of(steps: &[Step]) -> String {
    let is_parameter = |step: &Step| matches!(step, Step::Parameter { .. });
    let (mut text, mut collection, mut used) = (String::new(), "", vec!["rest".to_owned()]);
    for (index, step) in steps.iter().enumerate() {
        match *step {
            Step::Literal(word) => {
                text.extend(["/", word]);
                collection = word;
            }
            Step::Parameter { extension, has_words } => {
                let later = &steps[index + 1..];
                let noun = match later.first() {
                    Some(next) if has_words && is_parameter(next) => "owner".into(),
                    _ if !has_words && !later.iter().any(is_parameter) => "id".into(),
                    _ if is_plural(collection) => singular(collection).replace(['-', '.', '~'], "_"),
                    _ => String::from(if has_words { "name" } else { "parent" }),
                };
                let name = if used.contains(&noun) { format!("{noun}_{}", used.len()) } else { noun };
                text.extend(["/{", &name, "}", extension]);
                used.push(name);
            }
        }
    }
    text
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

/// Whether a route for `new` would take paths away from one for `old`, as `/acme/{id}` does from `/{shop}/admin`.
pub(super) fn takes_paths_from(new: &str, old: &str) -> bool {
    let precedence = |segment: &str| match segment {
        _ if segment.starts_with("{*") => 0,
        _ if segment.starts_with('{') && segment.ends_with('}') => 1,
        _ if segment.contains('{') => 2,
        _ => 3,
    };
    may_overlap(new, old) && new.split('/').map(precedence).ge(old.split('/').map(precedence))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use http::StatusCode;

    use super::*;
    use crate::telemetry::evidence::ObservedResponse;

    /// Each of `reads` is a path, and after a space the body of its response. With no body, it is a write.
    fn patterns<T: AsRef<str>>(reads: &[T]) -> Vec<String> {
        let split = |read: &str| {
            read.split_once(' ').map(|(_, body)| ObservedResponse::new(StatusCode::OK, body.as_bytes(), &[]))
        };
        let responses: Vec<_> = reads.iter().map(|read| split(read.as_ref())).collect();
        let paths = reads.iter().map(|read| read.as_ref().split(' ').next().unwrap());
        let seen: Vec<_> = paths.zip(responses.iter().map(Option::as_ref)).collect();
        find(&seen).into_values().collect::<BTreeSet<_>>().into_iter().collect()
    }

    #[test]
    fn ids_become_parameters_and_words_stay() {
        for (path, pattern) in [
            ("/", "/"),
            ("/café/1", "/café/{id}"),
            ("/api/2.0/shops/7/items/8.json", "/api/2.0/shops/{shop}/items/{id}.json"),
            ("/users/c56a4180-65aa-42ec-a945-5fd21dec0538/", "/users/{id}/"),
            ("/v1/jobs/7:cancel", "/v1/jobs/{id}:cancel"),
            ("/v1/jobs:batchGet", "/v1/jobs:batchGet"),
            ("/feeds/user:ann", "/feeds/{id}"),
            ("/share/kXqPzRtLmWvBnHsJdFgYcA", "/share/{id}"),
            ("/rpc/ListObjectsByPrefix", "/rpc/ListObjectsByPrefix"),
            ("/a/${HOME}\"\n/{*b}", "/a/{parent}/{id}"),
        ] {
            assert_eq!(patterns(&[path]), [pattern]);
        }
    }

    #[test]
    fn many_words_in_one_place_are_names_but_for_those_of_views() {
        let names = ('a'..='z').map(|letter| format!("/articles/on-{letter}"));
        let paths: Vec<_> = names.chain(["/articles/feed".into(), "/about".into()]).collect();
        assert_eq!(patterns(&paths), ["/about", "/articles/feed", "/articles/{article}"]);
    }

    #[test]
    fn a_word_that_its_response_gives_as_an_id_is_a_name() {
        let reads = [r#"/profiles/ann {"username":"ann"}"#, r#"/profiles/me {"username":"ann"}"#];
        assert_eq!(patterns(&reads), ["/profiles/me", "/profiles/{profile}"]);
    }

    #[test]
    fn words_with_the_same_shapes_below_them_are_names() {
        let repos = ["ann/site", "ann/docs", "bob/site", "bob/game"];
        let below =
            |repo| ["", "/issues", "/issues/1", "/labels"].map(|rest| format!("/repos/{repo}{rest} <p>"));
        let others = ["/repos/issues/search <p>", "/repos/ann/site/issues/comments/7"].map(String::from);
        assert_eq!(
            patterns(&repos.into_iter().flat_map(below).chain(others).collect::<Vec<_>>()),
            [
                "/repos/issues/search",
                "/repos/{owner}/{repo}",
                "/repos/{owner}/{repo}/issues",
                "/repos/{owner}/{repo}/issues/comments/{id}",
                "/repos/{owner}/{repo}/issues/{id}",
                "/repos/{owner}/{repo}/labels",
            ]
        );
    }

    #[test]
    fn collections_actions_and_versions_stay_apart_however_alike_they_are() {
        let reads = [
            r#"/v1/users/1/followers [{"id":1}]"#,
            r#"/v1/users/1/following [{"id":1}]"#,
            r#"/v1/orgs/1/followers [{"id":1}]"#,
            r#"/v2/users/1/followers [{"id":1}]"#,
            "/v1/runs/archive",
            "/v1/runs/cancel",
            "/v1/runs/clone",
        ];
        assert_eq!(patterns(&reads).len(), reads.len());
    }

    #[test]
    fn a_more_specific_pattern_takes_paths_from_another() {
        assert!(takes_paths_from("/acme/{id}", "/{shop}/admin"));
        assert!(
            !takes_paths_from("/{shop}/admin", "/acme/{id}")
                && !takes_paths_from("/acme/menu", "/{shop}/admin")
        );
    }
}
