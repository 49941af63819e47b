//! Path patterns such as `/shop/{id}`, and the templates that their parameters fill in.

use std::borrow::Cow;

use crate::policy::path::canonical;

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

#[derive(Clone, Debug)]
pub(crate) struct Pattern(pub(super) Vec<Segment>);

impl Pattern {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let path = canonical(text).filter(|_| !text.contains(['?', '#']));
        let path = path.ok_or("a path starts with / and has no query and no . or .. segment")?;
        let pattern = Self(path[1..].split('/').map(segment).collect::<Result<_, _>>()?);
        if pattern.0.iter().rev().skip(1).any(|segment| matches!(segment, Segment::Rest(_))) {
            return Err("{*name} takes all the rest of the path, so it must come last".into());
        }
        let names: Vec<_> = pattern.names().collect();
        match names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
            Some((_, name)) => Err(format!("two parameters are named `{name}`")),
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

    /// A parameter's value in a canonical path that matches.
    pub(super) fn value<'a>(&self, path: &'a str, name: &str) -> Cow<'a, str> {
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

fn segment(text: &str) -> Result<Segment, String> {
    let Template(pieces) = Template::parse(text)?;
    match &pieces[..] {
        [literal] if literal.starts_with([':', '<']) || literal.contains('*') => {
            Err(format!("write `{{name}}` for one segment, or `{{*rest}}` for all the rest, not `{literal}`"))
        }
        [_, name, _] if name.contains(':') => {
            Err(format!("a parameter has a name and no type or pattern, unlike `{{{name}}}`"))
        }
        [literal] => Ok(Segment::Literal(literal.clone())),
        [before, name, after] => match name.strip_prefix('*') {
            None => Ok(Segment::Param {
                name: name.clone(),
                around: Affixes { prefix: before.clone(), suffix: after.clone() },
            }),
            Some(name) if before.is_empty() && after.is_empty() => Ok(Segment::Rest(name.into())),
            Some(_) => Err(format!("`{{{name}}}` must be a whole segment")),
        },
        _ => Err(format!("`{text}` has more than one parameter in one segment")),
    }
}

/// Text with `{name}` holes. The pieces are text and names by turns.
#[derive(Clone, Debug)]
pub(crate) struct Template(Vec<String>);

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let braces: String = text.matches(['{', '}']).collect();
        let pieces = Self(text.split(['{', '}']).map(String::from).collect());
        if braces != "{}".repeat(braces.len() / 2) || pieces.names().any(str::is_empty) {
            return Err(format!("the braces in `{text}` do not each hold a name"));
        }
        Ok(pieces)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().skip(1).step_by(2).map(|name| name.trim_start_matches('*'))
    }

    pub(super) fn fill<'a>(&'a self, value: impl Fn(&str) -> Cow<'a, str>) -> String {
        let piece = |(index, piece): (usize, &'a String)| {
            if index % 2 == 0 { piece.into() } else { value(piece.trim_start_matches('*')) }
        };
        self.0.iter().enumerate().map(piece).collect()
    }
}

impl std::fmt::Display for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut pieces = self.0.iter().enumerate();
        pieces.try_for_each(
            |(index, piece)| if index % 2 == 0 { f.write_str(piece) } else { write!(f, "{{{piece}}}") },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_fill_templates() {
        let pattern = Pattern::parse("/shop/v{id}.json/{*rest}").unwrap();
        let template = Template::parse("{id}:{rest}").unwrap();
        let filled = |path| template.fill(|name| pattern.param(path, name).unwrap_or_default().into());
        assert_eq!(["/shop/v7.json/a/b", "/shop/v7.json"].map(filled), ["7:a/b", "7:"]);
    }

    #[test]
    fn other_routers_spellings_are_refused_rather_than_matched_literally() {
        for text in
            ["shop", "/shop/:id", "/shop/*", "/{*a}/b", "/{a}/{a}", "/{a", "/{}", "/a?b", "/<a>", "/{a:int}"]
        {
            assert!(Pattern::parse(text).is_err(), "{text}");
        }
    }
}
