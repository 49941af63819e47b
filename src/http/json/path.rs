//! A JSONPath (RFC 9535), cut into the segments that one scan of a document can follow.
//!
//! `serde_json_path` checks the syntax and evaluates filters. It keeps its syntax tree private, so the
//! text is cut up again here, in the knowledge that it is well formed.

use super::text::Text;

#[derive(Clone, Debug)]
pub(crate) struct JsonPath {
    pub(super) text: Box<str>,
    pub(super) segments: Vec<Segment>,
}

#[derive(Debug, thiserror::Error)]
#[error("{path} is not a JSONPath: {cause}")]
pub(crate) struct NotJsonPath {
    path: String,
    cause: String,
}

#[derive(Clone, Debug)]
pub(super) struct Segment {
    /// Whether it applies at any depth, as after `..`.
    pub(super) descends: bool,
    pub(super) selectors: Vec<Selector>,
}

#[derive(Clone, Debug)]
pub(super) enum Selector {
    Wildcard,
    Name(String),
    /// An index is a slice of one.
    Slice(Slice),
    Filter(Filter),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    start: Option<i64>,
    end: Option<i64>,
    step: i64,
}

/// A filter, rewritten to test one member at a time, in a tree of the form `[document, [member]]`.
#[derive(Clone, Debug)]
pub(super) struct Filter {
    pub(super) query: serde_json_path::JsonPath,
    /// Whether it has a `$`. If not, the document can be left out of the tree.
    pub(super) reads_root: bool,
}

impl JsonPath {
    pub(crate) fn parse(text: &str) -> Result<Self, NotJsonPath> {
        let error = |cause: String| NotJsonPath { path: text.into(), cause };
        // `serde_json_path` 0.7 panics on these.
        if [r"\u", r"\ud", r"\uD"].iter().any(|start| text.ends_with(start)) {
            return Err(error("it ends inside an escape".into()));
        }
        serde_json_path::JsonPath::parse(text).map_err(|cause| error(cause.to_string()))?;
        let segments = segments(&text[1..]).ok_or_else(|| error("it has an unknown selector".into()))?;
        Ok(Self { text: text.into(), segments })
    }
}

const BLANK: [char; 4] = [' ', '\t', '\n', '\r'];

fn segments(mut rest: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    while !rest.is_empty() {
        rest = rest.trim_start_matches(BLANK);
        let descends = rest.starts_with("..");
        rest = rest.trim_start_matches('.');
        let mut selectors = Vec::new();
        if rest.starts_with('[') {
            while !rest.starts_with(']') {
                let inside = rest.get(1..)?;
                let length = selector_length(inside)?;
                selectors.push(selector(inside[..length].trim_matches(BLANK))?);
                rest = &inside[length..];
            }
            rest = &rest[1..];
        } else {
            let length = rest.find(|letter| matches!(letter, '.' | '[') || BLANK.contains(&letter));
            let (name, after) = rest.split_at(length.unwrap_or(rest.len()));
            selectors.push(if name == "*" { Selector::Wildcard } else { Selector::Name(name.into()) });
            rest = after;
        }
        segments.push(Segment { descends, selectors });
    }
    Some(segments)
}

/// The distance to the comma or bracket that ends a selector.
fn selector_length(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    unquoted(text).find_map(|(index, letter)| {
        match letter {
            ',' | ']' if depth == 0 => return Some(index),
            '[' | '(' => depth += 1,
            ']' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        None
    })
}

/// The characters that are outside string literals, with their places.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().filter(move |&(_, letter)| {
        match quote {
            None if matches!(letter, '\'' | '"') => quote = Some(letter),
            None => return true,
            Some(_) if is_escaped => is_escaped = false,
            Some(opening) if letter == opening => quote = None,
            Some(_) => is_escaped = letter == '\\',
        }
        false
    })
}

fn selector(text: &str) -> Option<Selector> {
    Some(match text.chars().next()? {
        '*' => Selector::Wildcard,
        '\'' | '"' => Selector::Name(Text::inside(text.as_bytes()).decode().into()),
        '?' => Selector::Filter(Filter::parse(text)?),
        _ => Selector::Slice(Slice::parse(text)?),
    })
}

impl Filter {
    fn parse(text: &str) -> Option<Self> {
        let roots: Vec<_> = unquoted(text).filter(|&(_, letter)| letter == '$').collect();
        let mut text = text.to_owned();
        for (index, _) in roots.iter().rev() {
            text.insert_str(index + 1, "[0]");
        }
        let query = serde_json_path::JsonPath::parse(&format!("$[1][{text}]")).ok()?;
        Some(Self { query, reads_root: !roots.is_empty() })
    }
}

impl Slice {
    fn parse(text: &str) -> Option<Self> {
        let number = |part: &str| (!part.is_empty()).then(|| part.parse::<i64>()).transpose().ok();
        let numbers: Vec<_> =
            text.split(':').map(|part| number(part.trim_matches(BLANK))).collect::<Option<_>>()?;
        Some(match numbers[..] {
            [Some(index)] => Self { start: Some(index), end: (index != -1).then_some(index + 1), step: 1 },
            [start, end] => Self { start, end, step: 1 },
            [start, end, step] => Self { start, end, step: step.unwrap_or(1) },
            _ => return None,
        })
    }

    /// Whether it counts from the end, so that the array's length must be known.
    pub(super) fn needs_length(self) -> bool {
        [self.start, self.end, Some(self.step)].into_iter().flatten().any(i64::is_negative)
    }

    /// RFC 9535 §2.3.4.2.2. Without [`Self::needs_length`], any `length` above `index` gives the same result.
    pub(super) fn contains(self, index: usize, length: usize) -> bool {
        let [index, length] = [index, length].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
        let from_start = |place: i64| if place < 0 { length + place } else { place };
        let (start, end) = (self.start.map(from_start), self.end.map(from_start));
        match self.step {
            0 => false,
            1.. => {
                let first = start.unwrap_or(0).max(0);
                (first..end.unwrap_or(length)).contains(&index) && (index - first) % self.step == 0
            }
            _ => {
                let first = start.unwrap_or(length).min(length - 1);
                index <= first && index > end.unwrap_or(-1) && (first - index) % self.step == 0
            }
        }
    }
}
