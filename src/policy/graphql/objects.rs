//! Visits the objects of a GraphQL response, each with its type and id, in one scan.

use std::borrow::Cow;

use super::batch::each_in_batch;
use super::names::FieldNames;
use crate::http::json::{Event, Json, Kind, Step};

/// Fields that never say which object has changed.
const BOOKKEEPING: [&str; 3] = ["__typename", "clientMutationId", "cursor"];

/// An object or a list, once all of it has been read.
#[derive(Default)]
pub(super) struct Node<'a> {
    pub(super) is_list: bool,
    /// Its key or its index in its parent. `None` for the value of a root field.
    pub(super) step: Option<Step<'a>>,
    pub(super) members: usize,
    pub(super) typename: Option<Cow<'a, str>>,
    pub(super) id: Option<Cow<'a, str>>,
    /// Whether one of its own members is a string or a number, which could be the id of something.
    pub(super) has_value: bool,
}

/// What has been found in a part of a response.
pub(super) trait Findings: Default {
    fn merge(&mut self, other: Self);
}

/// The root fields of a response, or of each response in a batch. Each has its name, if that is known.
/// A response without any counts as one field that is null.
pub(super) fn root_fields<'a>(
    json: Json<'a>,
    names: &'a FieldNames,
) -> impl Iterator<Item = (Option<String>, Option<Json<'a>>)> {
    let empty_batch = each_in_batch(json).next().is_none().then_some(json);
    each_in_batch(json).chain(empty_batch).flat_map(move |response| {
        let data = response.get("data").filter(|data| data.kind() == Kind::Object);
        let mut fields = (data.into_iter().flat_map(Json::members))
            .map(move |(key, value)| (names.field(&key.to_string()).map(String::from), Some(value)))
            .filter(|(name, _)| name.as_deref() != Some("__typename"))
            .peekable();
        let none = fields.peek().is_none().then_some((None, None));
        fields.chain(none)
    })
}

/// Folds a root field's value from its leaves up. `visit` gets each node, with what it returned for the
/// nodes directly inside that one, merged. Returns the same for the value as a whole.
pub(super) fn fold<'a, T: Findings, E>(
    value: Option<Json<'a>>,
    names: &FieldNames,
    mut visit: impl FnMut(Node<'a>, T) -> Result<T, E>,
) -> Result<T, E> {
    let (mut open, mut whole) = (Vec::<(Node, T)>::new(), T::default());
    let Some(mut walk) = value.map(Json::walk) else { return Ok(whole) };
    while let Some(event) = walk.next() {
        let step = walk.path().last().copied();
        match event {
            Event::Open => {
                if let Some((parent, _)) = open.last_mut() {
                    parent.members += 1;
                }
                open.push((Node { step, ..Node::default() }, T::default()));
            }
            Event::Scalar(scalar) => {
                if let Some((node, _)) = open.last_mut() {
                    node.read(step, scalar, names);
                }
            }
            Event::Close(container) => {
                let Some((node, inside)) = open.pop() else { break };
                let found = visit(Node { is_list: container.kind() == Kind::Array, ..node }, inside)?;
                open.last_mut().map_or(&mut whole, |(_, siblings)| siblings).merge(found);
            }
        }
    }
    Ok(whole)
}

impl<'a> Node<'a> {
    fn read(&mut self, step: Option<Step>, scalar: Json<'a>, names: &FieldNames) {
        self.members += 1;
        let key = if let Some(Step::Name(key)) = step { Some(key.decode()) } else { None };
        let field = key.as_deref().and_then(|key| names.field(key));
        match field {
            Some("__typename") => self.typename = scalar.as_str(),
            Some("id") => self.id = scalar.as_id(),
            _ => {}
        }
        self.has_value |= matches!(scalar.kind(), Kind::String | Kind::Number)
            && !field.is_some_and(|field| BOOKKEEPING.contains(&field));
    }
}
