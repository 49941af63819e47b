//! Path patterns such as `/shop/{id}`, and the values of their parameters.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::http::path::canonical;
use crate::route::template::{Piece, Template, TemplateError};

/// Stands for a `%2F` that stays inside its path segment. Unicode reserves this character for such internal use.
pub(super) const KEPT_SLASH: &str = "\u{ffff}";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Segment {
    Literal(String),
    /// One parameter, or several with text between them.
    Param {
        names: Vec<String>,
        around: Affixes,
    },
    /// All that is left, which may be nothing.
    Rest(String),
}

impl Segment {
    pub(super) fn to_lowercase(&self) -> Self {
        match self {
            Self::Literal(text) => Self::Literal(text.to_lowercase()),
            Self::Param { names, around: Affixes { prefix, between, suffix } } => Self::Param {
                names: names.clone(),
                around: Affixes {
                    prefix: prefix.to_lowercase(),
                    between: between.iter().map(|text| text.to_lowercase()).collect(),
                    suffix: suffix.to_lowercase(),
                },
            },
            Self::Rest(_) => self.clone(),
        }
    }
}

/// The text around a segment's parameters, as in `{id}.json` or `{index}.{format}`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Affixes {
    pub(super) prefix: String,
    pub(super) between: Vec<String>,
    pub(super) suffix: String,
}

impl Affixes {
    /// The values in a segment that fits, none of them empty. An earlier one takes as much as it can.
    pub(super) fn values<'a>(&self, segment: &'a str) -> Option<SmallVec<[&'a str; 2]>> {
        let mut rest = segment.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
        let mut values = SmallVec::new();
        for text in self.between.iter().rev() {
            let last_character = rest.char_indices().next_back()?.0;
            let at = rest[..last_character].rfind(text)?;
            values.push(&rest[at + text.len()..]);
            rest = &rest[..at];
        }
        values.push(rest);
        values.reverse();
        (!rest.is_empty()).then_some(values)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PatternError {
    #[error("a path starts with / and has no query and no . or .. segment")]
    NotAPath,
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("{{*name}} takes all the rest of the path, so it must come last")]
    RestNotLast,
    #[error("`{{{0}}}` must be a whole segment")]
    RestInSegment(String),
    #[error("two parameters are named `{0}`")]
    RepeatedName(String),
    #[error("write `{{name}}` for one segment, or `{{*rest}}` for all the rest, not `{0}`")]
    OtherSyntax(String),
    #[error("a parameter has a name and no type or pattern, unlike `{{{0}}}`")]
    TypedParameter(String),
    #[error("the parameters in `{0}` need some text between them")]
    TouchingParameters(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern(pub(super) Vec<Segment>);

impl Pattern {
    pub(crate) fn parse(text: &str) -> Result<Self, PatternError> {
        let path = canonical(text).filter(|_| !text.contains(['?', '#']));
        let path = path.ok_or(PatternError::NotAPath)?;
        let pattern = Self(path[1..].split('/').map(segment).collect::<Result<_, _>>()?);
        if pattern.0.iter().rev().skip(1).any(|segment| matches!(segment, Segment::Rest(_))) {
            return Err(PatternError::RestNotLast);
        }
        let names: Vec<_> = pattern.names().collect();
        match names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
            Some((_, name)) => Err(PatternError::RepeatedName((*name).into())),
            None => Ok(pattern),
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.0.iter().flat_map(|segment| match segment {
            Segment::Literal(_) => &[][..],
            Segment::Param { names, .. } => names.as_slice(),
            Segment::Rest(name) => std::slice::from_ref(name),
        });
        names.map(String::as_str)
    }

    /// Whether some path that matches starts with the whole segments of `prefix`, which is canonical.
    pub(crate) fn may_start_with(&self, prefix: &str) -> bool {
        let rest = self.0.last().filter(|last| matches!(last, Segment::Rest(_)));
        prefix.split('/').skip(1).enumerate().all(|(index, part)| match self.0.get(index).or(rest) {
            Some(Segment::Literal(text)) => text == part,
            Some(Segment::Param { around, .. }) => around.values(part).is_some(),
            other => other.is_some(),
        })
    }

    /// Left to right, a literal beats a parameter, which beats `{*rest}`. A trailing slash does not count.
    pub(super) fn is_more_specific_than(&self, other: &Self) -> bool {
        let ranks = |pattern: &Self| -> Vec<_> {
            let rank = |segment: &Segment| match segment {
                Segment::Literal(text) if text.is_empty() => None,
                Segment::Literal(_) => Some(usize::MAX),
                Segment::Param { around, .. } => Some(2 + around.prefix.len() + around.suffix.len()),
                Segment::Rest(_) => Some(0),
            };
            // To end here beats `{*rest}` too.
            pattern.0.iter().filter_map(rank).chain([1]).collect()
        };
        ranks(self) > ranks(other)
    }

    /// A path that matches if case is ignored, with the pattern's own text in the pattern's case.
    pub(super) fn respell(&self, path: &str) -> String {
        let parts = path.splitn(self.0.len() + 1, '/').skip(1).zip(&self.0);
        let respelled = parts.flat_map(|(part, segment)| match segment {
            Segment::Literal(text) => ["/", text, "", ""],
            Segment::Param { around: Affixes { prefix, suffix, .. }, .. } => {
                let value = part.get(prefix.len()..part.len().saturating_sub(suffix.len()));
                ["/", prefix, value.unwrap_or(part), suffix]
            }
            Segment::Rest(_) => ["/", part, "", ""],
        });
        respelled.collect()
    }

    /// A parameter's value in a canonical path that matches.
    pub(crate) fn value<'a>(&self, path: &'a str, name: &str) -> Cow<'a, str> {
        let value = self.param(path, name).unwrap_or_default();
        if value.contains(KEPT_SLASH) { value.replace(KEPT_SLASH, "/").into() } else { value.into() }
    }

    fn param<'a>(&self, path: &'a str, wanted: &str) -> Option<&'a str> {
        let mut parts = path.splitn(self.0.len() + 1, '/').skip(1).zip(&self.0);
        parts.find_map(|(part, segment)| match segment {
            Segment::Param { names, around } => {
                let index = names.iter().position(|name| name == wanted)?;
                Some(around.values(part)?[index])
            }
            Segment::Rest(name) if name == wanted => Some(part),
            _ => None,
        })
    }
}

fn segment(text: &str) -> Result<Segment, PatternError> {
    let template = Template::parse(text, str::parse::<String>)?;
    let names: Vec<_> = template.holes().cloned().collect();
    if names.iter().any(|name| name.trim_start_matches('*').is_empty()) {
        return Err(TemplateError::Braces(text.into()).into());
    }
    if let Some(name) = names.iter().find(|name| name.contains(':')) {
        return Err(PatternError::TypedParameter(name.clone()));
    }
    match (names.iter().find_map(|name| name.strip_prefix('*')), template.pieces()) {
        (Some(name), [_]) => Ok(Segment::Rest(name.into())),
        (Some(name), _) => Err(PatternError::RestInSegment(format!("*{name}"))),
        (None, pieces) if !names.is_empty() => {
            let around = affixes(pieces).ok_or_else(|| PatternError::TouchingParameters(text.into()))?;
            Ok(Segment::Param { names, around })
        }
        _ if text.starts_with([':', '<']) || text.contains('*') => {
            Err(PatternError::OtherSyntax(text.into()))
        }
        _ => Ok(Segment::Literal(text.into())),
    }
}

/// `None` if two holes touch.
fn affixes(pieces: &[Piece<String>]) -> Option<Affixes> {
    let mut texts = pieces.split(|piece| matches!(piece, Piece::Hole(_))).map(|run| match run {
        [Piece::Text(text)] => text.clone(),
        _ => String::new(),
    });
    let (prefix, suffix) = (texts.next()?, texts.next_back()?);
    let between = texts.map(|text| (!text.is_empty()).then_some(text)).collect::<Option<_>>()?;
    Some(Affixes { prefix, between, suffix })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_fill_templates() {
        let pattern = Pattern::parse("/shop/v{id}.json/{*rest}").unwrap();
        let template = Template::parse("{id}:{rest}", str::parse::<String>).unwrap();
        let filled = |path| template.fill(|name| pattern.value(path, name));
        assert_eq!(["/shop/v7.json/a/b", "/shop/v7.json"].map(filled), ["7:a/b", "7:"]);
    }

    #[test]
    fn of_several_parameters_in_a_segment_the_earlier_take_as_much_as_they_can() {
        let pattern = Pattern::parse("/v{index}.{format}").unwrap();
        let values = |path| ["index", "format"].map(|name| pattern.value(path, name));
        assert_eq!(["/v7.diff", "/v1.2.é", "/v7.."].map(values), [["7", "diff"], ["1.2", "é"], ["7", "."]]);
        assert!(["/v7", "/v7.", "/v.diff", "/v"].iter().all(|path| !pattern.may_start_with(path)));
    }

    #[test]
    fn other_routers_spellings_are_refused_rather_than_matched_literally() {
        for text in [
            "shop",
            "/shop/:id",
            "/shop/*",
            "/{*a}/b",
            "/{a}/{a}",
            "/{a}.{a}",
            "/{a}{b}",
            "/{a}.{*b}",
            "/{a",
            "/{}",
            "/{*}",
            "/a?b",
            "/<a>",
            "/{a:int}",
        ] {
            assert!(Pattern::parse(text).is_err(), "{text}");
        }
    }
}
