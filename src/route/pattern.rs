//! Path patterns such as `/shop/{id}`, and the values of their parameters.

use std::borrow::Cow;

use crate::http::path::canonical;
use crate::route::template::{Template, TemplateError};

/// Stands for a `%2F` that stays inside its path segment. Unicode reserves this character for such internal use.
pub(super) const KEPT_SLASH: &str = "\u{ffff}";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Segment {
    Literal(String),
    Param {
        name: String,
        around: Affixes,
    },
    /// All that is left, which may be nothing.
    Rest(String),
}

impl Segment {
    pub(super) fn to_lowercase(&self) -> Self {
        match self {
            Self::Literal(text) => Self::Literal(text.to_lowercase()),
            Self::Param { name, around: Affixes { prefix, suffix } } => Self::Param {
                name: name.clone(),
                around: Affixes { prefix: prefix.to_lowercase(), suffix: suffix.to_lowercase() },
            },
            Self::Rest(_) => self.clone(),
        }
    }
}

/// The text on either side of a parameter, as in `{id}.json`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Affixes {
    pub(super) prefix: String,
    pub(super) suffix: String,
}

impl Affixes {
    fn strip<'a>(&self, segment: &'a str) -> Option<&'a str> {
        segment.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix).filter(|value| !value.is_empty())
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
    #[error("`{0}` has more than one parameter in one segment")]
    SeveralParameters(String),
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
        self.0.iter().filter_map(|segment| match segment {
            Segment::Literal(_) => None,
            Segment::Param { name, .. } | Segment::Rest(name) => Some(name.as_str()),
        })
    }

    /// Whether some path that matches starts with the whole segments of `prefix`, which is canonical.
    pub(crate) fn may_start_with(&self, prefix: &str) -> bool {
        let rest = self.0.last().filter(|last| matches!(last, Segment::Rest(_)));
        prefix.split('/').skip(1).enumerate().all(|(index, part)| match self.0.get(index).or(rest) {
            Some(Segment::Literal(text)) => text == part,
            Some(Segment::Param { around, .. }) => around.strip(part).is_some(),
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
            Segment::Param { around: Affixes { prefix, suffix }, .. } => {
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
            Segment::Param { name, around } if name == wanted => around.strip(part),
            Segment::Rest(name) if name == wanted => Some(part),
            _ => None,
        })
    }
}

fn segment(text: &str) -> Result<Segment, PatternError> {
    let template = Template::parse(text, str::parse::<String>)?;
    match template.holes().collect::<Vec<_>>()[..] {
        [] if text.starts_with([':', '<']) || text.contains('*') => {
            Err(PatternError::OtherSyntax(text.into()))
        }
        [] => Ok(Segment::Literal(text.into())),
        [name] if name.trim_start_matches('*').is_empty() => Err(TemplateError::Braces(text.into()).into()),
        [name] if name.contains(':') => Err(PatternError::TypedParameter(name.clone())),
        [name] => {
            let (prefix, suffix) = text.split_once(&format!("{{{name}}}")).unwrap_or_default();
            match name.strip_prefix('*') {
                None => Ok(Segment::Param {
                    name: name.clone(),
                    around: Affixes { prefix: prefix.into(), suffix: suffix.into() },
                }),
                Some(name) if prefix.is_empty() && suffix.is_empty() => Ok(Segment::Rest(name.into())),
                Some(_) => Err(PatternError::RestInSegment(name.clone())),
            }
        }
        _ => Err(PatternError::SeveralParameters(text.into())),
    }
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
    fn other_routers_spellings_are_refused_rather_than_matched_literally() {
        for text in [
            "shop",
            "/shop/:id",
            "/shop/*",
            "/{*a}/b",
            "/{a}/{a}",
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
