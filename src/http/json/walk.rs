//! Visits every value of a document in one scan, with no recursion.

use super::syntax::{end_of_container, end_of_value, next_token};
use super::text::Text;
use super::value::{Json, Step};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    /// An array or an object starts. The events of its members follow, and then its `Close`.
    Open,
    Scalar(Json<'a>),
    /// The whole of the array or object that has ended.
    Close(Json<'a>),
}

/// An iterator of events. Drive it with `while let`, to ask for the [`Self::path`] of each.
pub(crate) struct Walk<'a> {
    text: &'a [u8],
    at: usize,
    open: Vec<Container>,
    path: Vec<Step<'a>>,
}

struct Container {
    start: usize,
    members: usize,
}

impl<'a> Json<'a> {
    pub(crate) fn walk(self) -> Walk<'a> {
        Walk { text: self.0, at: 0, open: Vec::new(), path: Vec::new() }
    }
}

impl<'a> Walk<'a> {
    /// The steps from the top down to the value of the latest event.
    pub(crate) fn path(&self) -> &[Step<'a>] {
        &self.path
    }

    /// Passes over what is left of the innermost open array or object, so that its `Close` comes next.
    pub(crate) fn skip_members(&mut self) {
        if !self.open.is_empty() {
            self.at = end_of_container(self.text, self.at) - 1;
        }
    }

    /// The whole of the innermost open array or object, which costs a scan of what is left of it.
    pub(super) fn container(&self) -> Option<Json<'a>> {
        self.open.last().map(|open| Json(&self.text[open.start..end_of_container(self.text, self.at)]))
    }

    fn take(&mut self) -> &'a [u8] {
        let start = self.at;
        self.at = end_of_value(self.text, start);
        &self.text[start..self.at]
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = Event<'a>;

    fn next(&mut self) -> Option<Event<'a>> {
        self.path.truncate(self.open.len().saturating_sub(1));
        self.at = next_token(self.text, self.at);
        if matches!(self.text.get(self.at)?, b']' | b'}') {
            self.at += 1;
            return self.open.pop().map(|closed| Event::Close(Json(&self.text[closed.start..self.at])));
        }
        if let Some(parent) = self.open.last_mut() {
            let (index, is_object) = (parent.members, self.text[parent.start] == b'{');
            parent.members += 1;
            let step = if is_object { Step::Name(Text::inside(self.take())) } else { Step::Index(index) };
            self.path.push(step);
            self.at = next_token(self.text, self.at);
        }
        if !matches!(self.text[self.at], b'[' | b'{') {
            return Some(Event::Scalar(Json(self.take())));
        }
        self.open.push(Container { start: self.at, members: 0 });
        self.at += 1;
        Some(Event::Open)
    }
}
