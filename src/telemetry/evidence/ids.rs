//! The values of a request or a response that a tag could be made of, each under its placeholder.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::field::{ALLOCATION, is_field_name, is_plain, user_claims};
use super::id::Id;
use super::words::{is_id_word, is_quantity, is_secret, words};
use crate::http::json::{Event, Json, Step};

const LONGEST_VALUE: usize = 64;
const DEEPEST: usize = 6;
/// This many placeholders are looked at, and the likeliest [`MOST_PLACEHOLDERS`] of them are kept.
const MOST_EXAMINED: usize = 256;
const MOST_PLACEHOLDERS: u8 = 48;
const MOST_VALUES_EACH: usize = 200;
const MOST_VALUES: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ids {
    /// One on each line, such as `query.page` or `$.rows[*].id`.
    placeholders: Box<str>,
    /// Each value, after the line of its placeholder.
    values: Box<[(u8, Id)]>,
}

/// Whose JSON is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Document {
    Request,
    WriteResponse,
    /// There are many of these and they are large, so only what is named or shaped like an id is kept.
    ReadResponse,
}

#[derive(Default)]
pub(crate) struct IdsBuilder(BTreeMap<String, Found>);

struct Found {
    is_named_as_id: bool,
    is_left_out: bool,
    values: Vec<Id>,
}

impl Ids {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Id)> {
        let lines: Vec<_> = self.placeholders.lines().collect();
        self.values.iter().filter_map(move |&(line, id)| Some((*lines.get(usize::from(line))?, id)))
    }

    /// Roughly the bytes that it keeps allocated.
    pub(super) fn weight(&self) -> usize {
        let bytes = self.placeholders.len() + size_of_val(&*self.values);
        if bytes == 0 { 0 } else { bytes + 2 * ALLOCATION }
    }
}

impl IdsBuilder {
    pub(crate) fn add_query(&mut self, query: Option<&str>) {
        for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            if is_plain(&name, "[]") && !value.is_empty() {
                self.add(&format!("query.{name}"), &name, &value, true);
            }
        }
    }

    pub(crate) fn add_claims(&mut self, claims: &Value) {
        for (name, value) in user_claims(claims) {
            match value {
                Value::String(text) => self.add(&format!("claims.{name}"), name, text, true),
                Value::Number(number) => self.add(&format!("claims.{name}"), name, &number.to_string(), true),
                _ => {}
            }
        }
    }

    /// A body that is not JSON adds nothing.
    pub(crate) fn add_json(&mut self, body: &[u8], document: Document) {
        let Ok(json) = Json::parse(body) else { return };
        let mut placeholder = String::from(if document == Document::Request { "request.$" } else { "$" });
        // The length of the placeholder at each open array or object.
        let (mut walk, mut lengths) = (json.walk(), Vec::new());
        while let Some(event) = walk.next() {
            if let Event::Close(_) = event {
                lengths.pop();
                continue;
            }
            if let (Some(&length), Some(&step)) = (lengths.last(), walk.path().last()) {
                placeholder.truncate(length);
                push_step(&mut placeholder, step);
            }
            let Event::Scalar(scalar) = event else {
                lengths.push(placeholder.len());
                if lengths.len() > DEEPEST {
                    walk.skip_members();
                }
                continue;
            };
            let is_short = scalar.as_bytes().len() <= LONGEST_VALUE + 2;
            let Some(value) = is_short.then(|| scalar.as_id()).flatten().filter(|value| !value.is_empty())
            else {
                continue;
            };
            if is_time_or_url(&value) {
                continue;
            }
            let is_likely = match document {
                Document::Request => true,
                Document::WriteResponse => value != "0" && !value.contains(' '),
                Document::ReadResponse => {
                    matches!(walk.path().last(), Some(Step::Index(_))) || looks_like_id(&value)
                }
            };
            let name = placeholder.trim_end_matches("[*]").rsplit(['.', '[']).next().unwrap_or_default();
            self.add(&placeholder, name, &value, is_likely);
        }
    }

    /// A value that is not `is_likely` to be an id is kept only if its `name` says that it is one.
    fn add(&mut self, placeholder: &str, name: &str, value: &str, is_likely: bool) {
        if !self.0.contains_key(placeholder) && self.0.len() < MOST_EXAMINED {
            let (all_words, words) = (words(placeholder), words(name));
            let is_named_as_id = words.last().is_some_and(|word| is_id_word(word));
            // A quantity names nothing, but one that a write sends helps to explain a wrong hit.
            let may_be_quantity =
                !is_named_as_id && !placeholder.ends_with("[*]") && !placeholder.starts_with("request.");
            let is_left_out = is_secret(&all_words) || (may_be_quantity && is_quantity(&words));
            let found = Found { is_named_as_id, is_left_out, values: Vec::new() };
            self.0.insert(placeholder.into(), found);
        }
        if let Some(found) = self.0.get_mut(placeholder)
            && (is_likely || found.is_named_as_id)
            && !found.is_left_out
            && value.len() <= LONGEST_VALUE
            && found.values.len() < MOST_VALUES_EACH
        {
            found.values.push(Id::of(value));
        }
    }

    pub(crate) fn finish(self) -> Ids {
        let mut all: Vec<_> = self.0.into_iter().filter(|(_, found)| !found.values.is_empty()).collect();
        all.sort_by_key(|(text, found)| {
            (text.starts_with('$'), !found.is_named_as_id, text.matches('.').count())
        });
        let (mut placeholders, mut values) = (String::new(), Vec::new());
        for (line, (text, mut found)) in (0..MOST_PLACEHOLDERS).zip(all) {
            found.values.sort_unstable();
            found.values.dedup();
            if values.len() + found.values.len() > MOST_VALUES {
                break;
            }
            placeholders.extend([&text, "\n"]);
            values.extend(found.values.into_iter().map(|id| (line, id)));
        }
        Ids { placeholders: placeholders.into(), values: values.into() }
    }
}

/// An index, or a name that may itself be a value, becomes a wildcard.
fn push_step(placeholder: &mut String, step: Step) {
    let Step::Name(name) = step else { return placeholder.push_str("[*]") };
    match &*name.decode() {
        name if !is_field_name(name) => placeholder.push_str("[*]"),
        name if name.contains(['-', '.', '@']) => placeholder.extend(["['", name, "']"]),
        name => placeholder.extend([".", name]),
    }
}

/// A number other than 0, or a word with a digit in it.
fn looks_like_id(value: &str) -> bool {
    let is_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    is_word && value != "0" && value.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_time_or_url(value: &str) -> bool {
    matches!(value.as_bytes(), [b'0'..=b'2', _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..])
        || value.starts_with("http") && value.contains("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placeholders(body: &str, document: Document) -> Vec<String> {
        let mut builder = IdsBuilder::default();
        builder.add_json(body.as_bytes(), document);
        builder.finish().iter().map(|(placeholder, _)| placeholder.into()).collect()
    }

    #[test]
    fn a_response_gives_what_is_named_or_shaped_like_an_id() {
        let body = r#"{"rows":[{"id":7,"title":"tea","by":3,"tags":["hot"]},{"id":"7"}],"9":{"x-id":"a"}}"#;
        assert_eq!(
            placeholders(body, Document::ReadResponse),
            ["$[*]['x-id']", "$.rows[*].id", "$.rows[*].by", "$.rows[*].tags[*]"]
        );
    }

    #[test]
    fn secrets_are_not_even_hashed() {
        let body = r#"{"author":"ann","newPassword":"hunter2","api_key":"k","card":{"number":42}}"#;
        assert_eq!(placeholders(body, Document::Request), ["request.$.author"]);
    }

    #[test]
    fn a_key_that_may_be_a_value_is_not_recorded() {
        let body = r#"{"roles":{"ann@example.com":"a","bob.jones":"a","u12345":"a"},"@odata.id":"d"}"#;
        assert_eq!(placeholders(body, Document::Request), ["request.$['@odata.id']", "request.$.roles[*]"]);
    }
}
