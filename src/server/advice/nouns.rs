//! The English in an API's names: as much as it takes to name tags and parameters, and to compare names.

/// Keys that wrap a thing without saying what it is.
const ENVELOPES: &str = "attribute content data edge entity entry hit info input item list node object payload \
                         record result row value variable";
/// Words that name an action or a view, where a thing's name might also stand.
const ACTIONS: &str = "add all autocomplete batch bulk count create current delete edit export featured feed find \
                       get import latest list log login logout me mine new popular query recent remove restore \
                       search self set stats summary top trending update";

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

pub(super) fn is_envelope(key: &str) -> bool {
    is_among(ENVELOPES, &singular(&key.to_lowercase()))
}

/// Whether a path segment starts as `search` and `get-by-name` do.
pub(super) fn is_action(segment: &str) -> bool {
    segment.split(['-', '_', '.']).next().is_some_and(|first| is_among(ACTIONS, first))
}

/// Whether a path segment is one such as `api` or `v2`, which says nothing of what is below it.
pub(super) fn is_preamble(segment: &str) -> bool {
    is_among("api rest", segment)
        || segment.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

pub(super) fn singular(word: &str) -> String {
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| word.ends_with(ending));
    if let Some(stem) = word.strip_suffix("ies").filter(|stem| stem.len() > 2) {
        format!("{stem}y")
    } else if ends_with_any(&["sses", "ches", "shes", "xes"]) {
        word[..word.len() - 2].into()
    } else if word.len() > 2 && !ends_with_any(&["ss", "us", "is"]) {
        word.strip_suffix('s').unwrap_or(word).into()
    } else {
        word.into()
    }
}

pub(super) fn is_plural(word: &str) -> bool {
    singular(word) != word
}

/// The literal segments of a pattern that say something about it.
pub(super) fn literals(pattern: &str) -> impl DoubleEndedIterator<Item = &str> {
    pattern.split('/').filter(|segment| !segment.contains('{') && !is_preamble(segment))
}

/// What a pattern is about: `issue` for `/issues/{index}` and for `/issues/search`.
pub(super) fn subject_of(pattern: &str) -> Option<String> {
    literals(pattern).rfind(|segment| !is_action(segment)).map(|segment| singular(&segment.to_lowercase()))
}

/// The keys of a JSONPath such as `$.rows[*].id`.
pub(super) fn keys(json_path: &str) -> impl DoubleEndedIterator<Item = &str> {
    json_path.split(['$', '.', '[', ']', '*', '\'']).filter(|key| !key.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_about_its_last_noun() {
        let patterns =
            ["/api/v1/categories/{id}", "/boxes/search", "/runs/get-by-name", "/status", "/v2/{id}"];
        assert_eq!(
            patterns.map(|text| subject_of(text).unwrap_or_default()),
            ["category", "box", "run", "status", ""]
        );
    }
}
