//! Text with `{holes}` in it, such as `product:{id}`. What a hole may name is up to the caller.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Piece<H> {
    Text(String),
    Hole(H),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template<H> {
    /// As it was written. A route's tags are part of its keys, so printing must give back exactly this.
    text: String,
    pieces: Vec<Piece<H>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TemplateError<E = Infallible> {
    #[error("the braces in `{0}` do not each hold a name")]
    Braces(String),
    /// What stands between one pair of braces is wrong.
    #[error("{0}")]
    Hole(E),
}

impl<H> Template<H> {
    /// `hole` reads what stands between one pair of braces.
    pub(crate) fn parse<E>(
        text: &str,
        hole: impl Fn(&str) -> Result<H, E>,
    ) -> Result<Self, TemplateError<E>> {
        let unbalanced = || TemplateError::Braces(text.into());
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some(open) = rest.find(['{', '}']) {
            let inside = rest[open..].strip_prefix('{').ok_or_else(unbalanced)?;
            let length = hole_length(inside).filter(|&length| length > 0).ok_or_else(unbalanced)?;
            pieces.extend((open > 0).then(|| Piece::Text(rest[..open].into())));
            pieces.push(Piece::Hole(hole(&inside[..length]).map_err(TemplateError::Hole)?));
            rest = &inside[length + 1..];
        }
        pieces.extend((!rest.is_empty()).then(|| Piece::Text(rest.into())));
        Ok(Self { text: text.into(), pieces })
    }

    pub(crate) fn literal(text: &str) -> Self {
        Self { text: text.into(), pieces: vec![Piece::Text(text.into())] }
    }

    pub(crate) fn pieces(&self) -> &[Piece<H>] {
        &self.pieces
    }

    /// The text, with each hole replaced by its `value`.
    pub(crate) fn fill<'a>(&'a self, value: impl Fn(&H) -> Cow<'a, str>) -> String {
        let text = |piece: &'a Piece<H>| match piece {
            Piece::Text(text) => text.into(),
            Piece::Hole(hole) => value(hole),
        };
        self.pieces.iter().map(text).collect()
    }

    /// Whether some values in the holes could make the two the same text. It goes by how they start and end.
    pub(crate) fn may_equal(&self, other: &Self) -> bool {
        match (self.ends(), other.ends()) {
            (None, None) => self.text == other.text,
            (Some((start, end)), None) => other.text.starts_with(start) && other.text.ends_with(end),
            (None, Some(_)) => other.may_equal(self),
            (Some((a, y)), Some((b, z))) => {
                (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
            }
        }
    }

    /// The text before its first hole and after its last. `None` if it has no holes.
    fn ends(&self) -> Option<(&str, &str)> {
        let text = |index: usize| if let Piece::Text(text) = &self.pieces[index] { text } else { "" };
        self.holes().next().map(|_| (text(0), text(self.pieces.len() - 1)))
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = &H> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Text(_) => None,
            Piece::Hole(hole) => Some(hole),
        })
    }
}

/// The distance to a hole's closing brace. A JSONPath may have braces of its own, inside its quotes.
fn hole_length(text: &str) -> Option<usize> {
    let is_json_path = text.starts_with('$') || text.starts_with("request.$");
    let (mut quote, mut bytes) = (None, text.bytes().enumerate());
    while let Some((index, byte)) = bytes.next() {
        match (quote, byte) {
            (None, b'}') => return Some(index),
            (None, b'{') => return None,
            (None, b'\'' | b'"') if is_json_path => quote = Some(byte),
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
    }
    None
}

impl<H> fmt::Display for Template<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Template<String>, TemplateError> {
        Template::parse(text, |name| Ok(name.into()))
    }

    #[test]
    fn a_template_prints_as_it_was_written() {
        for text in ["", "plain", "{a}", "x:{*rest}/{b}{c}é", r"{$['}\'{'].id}"] {
            assert_eq!(parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn braces_inside_the_quotes_of_a_json_path_belong_to_it() {
        let template = parse(r#"a:{$[?match(@.code, "x{2}")].id}:{it's}"#).unwrap();
        assert_eq!(template.holes().collect::<Vec<_>>(), [r#"$[?match(@.code, "x{2}")].id"#, "it's"]);
    }

    #[test]
    fn braces_that_do_not_pair_up_are_refused() {
        for text in ["{", "}", "{}", "{a", "a}", "{{a}}", "{a}}", "{$['a}"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
