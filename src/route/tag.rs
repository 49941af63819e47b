//! Tag templates such as `product:{$.results[*].id}`, and the tags that they give for one exchange.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::pattern::Pattern;
use super::request_values::RequestValues;
use crate::http::json::{JsonPath, NotJsonPath, Selection};
use crate::policy::key::claims::{ClaimName, Claims};
use crate::purge::family::Family;
use crate::purge::marker::Marker;
use crate::purge::tags::{MOST_TAGS, Tags, TooManyTags, tag_text};
use crate::route::template::{Piece, Template, TemplateError};

#[derive(Clone, Debug)]
enum Hole {
    /// `{id}`: a parameter of the route's path.
    Param(String),
    /// `{query.page}`
    Query(String),
    /// `{claims.tenant}`
    Claim(ClaimName),
    /// `{$.id}`: a JSONPath (RFC 9535) into the response.
    Json(JsonPath),
    /// `{request.$.id}`: a JSONPath into the request's body, as it was written and as it was parsed.
    Request(String, JsonPath),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HoleError {
    #[error(transparent)]
    NotJsonPath(NotJsonPath),
    #[error(
        "the route's path has no parameter {{{0}}}; {{query.{0}}} is the query's, {{claims.{0}}} the session's, and {{$.{0}}} a field of the response"
    )]
    UnknownParameter(String),
}

#[derive(Clone, Debug)]
pub(crate) struct TagTemplate(Template<Hole>);

/// What holes are filled from.
#[derive(Clone, Copy)]
pub(crate) struct TagSources<'a> {
    /// Canonical, and a match for the route's pattern.
    pub(crate) path: &'a str,
    pub(crate) query: Option<&'a str>,
    /// `None` for a request with no live token.
    pub(crate) claims: Option<&'a Claims>,
    /// `None` if the request has no body that could be read as JSON.
    pub(crate) request: Option<&'a RequestValues>,
    /// The response, with what each template's JSONPath selects in it. `None` before it has come, or if
    /// it is not JSON.
    pub(crate) json: Option<&'a Selection<'a>>,
}

impl TagTemplate {
    pub(crate) fn parse(text: &str, pattern: Option<&Pattern>) -> Result<Self, TemplateError<HoleError>> {
        let hole = |name: &str| {
            let param = name.trim_start_matches('*');
            if pattern.is_some_and(|pattern| pattern.names().any(|known| known == param)) {
                Ok(Hole::Param(param.into()))
            } else if let Some(name) = name.strip_prefix("query.").filter(|name| !name.is_empty()) {
                Ok(Hole::Query(name.into()))
            } else if let Some(name) = name.strip_prefix("claims.").filter(|name| !name.is_empty()) {
                Ok(Hole::Claim(ClaimName::new(name)))
            } else if let Some(path) = name.strip_prefix("request.") {
                let parsed = JsonPath::parse(path).map_err(HoleError::NotJsonPath)?;
                Ok(Hole::Request(path.into(), parsed))
            } else if name.starts_with('$') {
                JsonPath::parse(name).map(Hole::Json).map_err(HoleError::NotJsonPath)
            } else {
                Err(HoleError::UnknownParameter(param.into()))
            }
        };
        Template::parse(text, hole).map(Self)
    }

    /// A tag with no holes, whatever braces it has.
    pub(crate) fn literal(text: &str) -> Self {
        Self(Template::literal(text))
    }

    pub(crate) fn reads_path(&self) -> bool {
        self.params().next().is_some()
    }

    pub(crate) fn reads_query(&self) -> bool {
        self.0.holes().any(|hole| matches!(hole, Hole::Query(_)))
    }

    /// The parameters of the route's path that it has.
    pub(super) fn params(&self) -> impl Iterator<Item = &str> {
        self.0
            .holes()
            .filter_map(|hole| if let Hole::Param(name) = hole { Some(name.as_str()) } else { None })
    }

    pub(crate) fn reads_body(&self) -> bool {
        self.json_paths().next().is_some()
    }

    pub(crate) fn json_paths(&self) -> impl Iterator<Item = &JsonPath> {
        self.0.holes().filter_map(|hole| if let Hole::Json(path) = hole { Some(path) } else { None })
    }

    pub(crate) fn request_paths(&self) -> impl Iterator<Item = (&str, &JsonPath)> {
        self.0.holes().filter_map(|hole| {
            if let Hole::Request(text, path) = hole { Some((&**text, path)) } else { None }
        })
    }

    /// Whether some values could make the two give the same tag.
    pub(crate) fn may_equal(&self, other: &Self) -> bool {
        self.0.may_equal(&other.0)
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &ClaimName> {
        self.0.holes().filter_map(|hole| if let Hole::Claim(name) = hole { Some(name) } else { None })
    }

    /// Whether each of its claims has a value that can be part of a tag.
    pub(crate) fn has_its_claims(&self, claims: Option<&Claims>) -> bool {
        self.claims().all(|name| claim_values(claims, name).next().is_some())
    }

    pub(super) fn has_values(&self, pattern: Option<&Pattern>, sources: TagSources) -> bool {
        self.values(pattern, sources).iter().all(|values| !values.is_empty())
    }

    /// Adds one tag for each combination of the holes' values, and so none if a hole has no value.
    pub(super) fn fill(
        &self,
        pattern: Option<&Pattern>,
        sources: TagSources,
        tags: &mut Tags,
    ) -> Result<(), TooManyTags> {
        combine(&self.values(pattern, sources), tags)
    }

    /// The markers that purge the template's tags. A hole with no value, or one whose values would make
    /// more than `most` tags, stands for any text from there on, so the purge widens to families of tags.
    pub(super) fn markers(&self, pattern: Option<&Pattern>, sources: TagSources, most: usize) -> Vec<Marker> {
        let pieces = self.values(pattern, sources);
        let markers_of_first = |count: usize| {
            let mut texts = Tags::default();
            combine(&pieces[..count], &mut texts).ok().filter(|()| (1..=most).contains(&texts.count()))?;
            Some(if count == pieces.len() {
                texts.hashes().map(Marker::from).collect()
            } else {
                texts.family_markers().collect()
            })
        };
        (1..=pieces.len())
            .rev()
            .find_map(markers_of_first)
            .unwrap_or_else(|| Family::covering(b"").markers().into())
    }

    /// The values of each piece of the template.
    fn values<'a>(&'a self, pattern: Option<&Pattern>, sources: TagSources<'a>) -> Vec<Vec<Cow<'a, str>>> {
        self.0.pieces().iter().map(|piece| values(piece, pattern, sources).into_iter().collect()).collect()
    }
}

/// Adds each text that can be made of one value from every piece.
fn combine(pieces: &[Vec<Cow<str>>], tags: &mut Tags) -> Result<(), TooManyTags> {
    let combinations = pieces.iter().map(Vec::len).fold(1, usize::saturating_mul);
    if combinations > MOST_TAGS {
        return Err(TooManyTags);
    }
    (0..combinations).try_for_each(|mut number| {
        let mut tag = String::new();
        // Each piece takes one digit of `number`, in the base of its count of values.
        for values in pieces {
            tag.push_str(&values[number % values.len()]);
            number /= values.len();
        }
        tags.add(tag)
    })
}

fn values<'a>(
    piece: &'a Piece<Hole>,
    pattern: Option<&Pattern>,
    sources: TagSources<'a>,
) -> BTreeSet<Cow<'a, str>> {
    match piece {
        Piece::Text(text) => [text.into()].into(),
        Piece::Hole(Hole::Param(name)) => {
            pattern.iter().map(|pattern| pattern.value(sources.path, name)).collect()
        }
        Piece::Hole(Hole::Query(wanted)) => {
            let pairs = url::form_urlencoded::parse(sources.query.unwrap_or("").as_bytes());
            pairs.filter(|(name, _)| name == wanted).map(|(_, value)| value).collect()
        }
        Piece::Hole(Hole::Claim(name)) => claim_values(sources.claims, name).collect(),
        Piece::Hole(Hole::Request(path, _)) => {
            sources.request.into_iter().flat_map(|values| values.of(path)).map(Cow::from).collect()
        }
        Piece::Hole(Hole::Json(path)) => {
            sources.json.into_iter().flat_map(|json| json.ids(path)).map(Cow::from).collect()
        }
    }
}

/// A claim that is a list, such as a user's groups, has a value for each member.
fn claim_values<'a>(
    claims: Option<&'a Claims>,
    name: &ClaimName,
) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
    let members = |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    claims.and_then(|claims| claims.get(name)).into_iter().flat_map(members).filter_map(tag_text)
}

impl fmt::Display for TagTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::http::json::Json;

    fn filled(template: &str, query: &str, json: &Value) -> Result<Vec<String>, TooManyTags> {
        let (pattern, mut tags) = (Pattern::parse("/{shop}/{query.old}").unwrap(), Tags::default());
        let (template, body) = (TagTemplate::parse(template, Some(&pattern)).unwrap(), json.to_string());
        let json = Json::parse(body.as_bytes()).unwrap();
        let selection = Selection::new(json, template.json_paths(), MOST_TAGS, &mut |_| true).unwrap();
        let sources = TagSources {
            path: "/7/path",
            query: Some(query),
            claims: None,
            request: None,
            json: Some(&selection),
        };
        template.fill(Some(&pattern), sources, &mut tags)?;
        Ok(tags.names())
    }

    #[test]
    fn each_string_or_number_that_matches_gives_a_tag() {
        let json = json!({ "rows": [{ "id": 1 }, { "id": "1" }, { "id": "a b" }, { "id": null }, { "id": [2] }, { "id": true }, {}] });
        assert_eq!(filled("{shop}:{$.rows[*].id}", "", &json).unwrap(), ["7:1", "7:a b"]);
        assert_eq!(filled("row:{$.missing}", "", &json).unwrap(), [""; 0]);
    }

    #[test]
    fn a_query_parameter_is_decoded_and_may_repeat_or_be_missing() {
        assert_eq!(filled("c:{query.c}", "c=a+b&x=1&%63=%C3%A9", &Value::Null).unwrap(), ["c:a b", "c:é"]);
        assert_eq!(filled("c:{query.c}", "x=1", &Value::Null).unwrap(), [""; 0]);
    }

    #[test]
    fn a_parameter_of_the_path_wins_whatever_it_is_called() {
        assert_eq!(filled("{query.old}", "old=query", &Value::Null).unwrap(), ["path"]);
    }

    #[test]
    fn several_holes_multiply_up_to_the_limit() {
        assert_eq!(filled("{query.a}{$[*]}", "a=x&a=y", &json!([1, 2])).unwrap(), ["x1", "x2", "y1", "y2"]);
        let numbers: Value = (0..100).collect();
        assert_eq!(filled("{$[*]}:{$[*]}", "", &numbers).unwrap().len(), MOST_TAGS);
        assert_eq!(filled(&"{$[*]}".repeat(40), "", &numbers), Err(TooManyTags));
    }
}
