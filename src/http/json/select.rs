//! Follows a JSONPath through a document, or many of them in the same scan.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;

use super::path::{Filter, JsonPath, Selector};
use super::value::{Json, Step};
use super::walk::{Event, Walk};

/// Filters and indexes from the end read a value again at each level that they test. This is how many
/// times over each path may read the document, which stops deep nesting from multiplying the time.
const MOST_REREADINGS: usize = 32;

/// A filter needs a tree that was refused or would be nested too deep, or a path is past its rereadings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a JSONPath needs too much memory or time for this document")]
pub(crate) struct NoRoom;

/// Is asked, before a tree is built, whether trees may weigh so many bytes at once.
pub(crate) type Charge<'a> = &'a mut dyn FnMut(usize) -> bool;

/// A document, and the ids that some paths select in it.
pub(crate) struct Selection<'a> {
    pub(crate) json: Json<'a>,
    found: Vec<(&'a JsonPath, BTreeSet<Cow<'a, str>>)>,
}

impl<'a> Selection<'a> {
    /// Keeps the different strings and numbers that each path selects, but stops one past `most` of them.
    /// If an object has two fields of one name, both are selected.
    pub(crate) fn new(
        json: Json<'a>,
        paths: impl IntoIterator<Item = &'a JsonPath>,
        most: usize,
        charge: Charge,
    ) -> Result<Self, NoRoom> {
        let mut selection = Self { json, found: Vec::new() };
        for path in paths {
            if selection.found.iter().all(|(known, _)| known.text != path.text) {
                selection.found.push((path, BTreeSet::new()));
            }
        }
        let bytes_left = MOST_REREADINGS * selection.found.len() * json.as_bytes().len();
        selection.scan(most, &mut Trees { root: json, root_tree: None, charge, bytes_left })?;
        Ok(selection)
    }

    /// In order, each once. `path` must be one of those that the selection was made with.
    pub(crate) fn ids(&self, path: &JsonPath) -> impl Iterator<Item = &str> {
        let found = self.found.iter().find(|(known, _)| known.text == path.text);
        debug_assert!(found.is_some(), "{} was not selected", path.text);
        found.into_iter().flat_map(|(_, ids)| ids).map(|id| &**id)
    }

    fn scan(&mut self, most: usize, trees: &mut Trees) -> Result<(), NoRoom> {
        // A stack: the cursors at each open container, and above them those at the current value.
        let mut cursors: Vec<_> = (0..self.found.len()).map(|path| Cursor { path, segment: 0 }).collect();
        let (mut walk, mut open, mut unfilled) = (self.json.walk(), Vec::<Level>::new(), self.found.len());
        while let Some(event) = walk.next().filter(|_| unfilled > 0) {
            if let Event::Close(_) = event {
                cursors.truncate(open.pop().map_or(0, |level| level.first_cursor));
                continue;
            }
            let first_cursor = if open.is_empty() { 0 } else { cursors.len() };
            if let (Some(parent), Some(&step)) = (open.last(), walk.path().last()) {
                let member = Member { step, siblings: parent.length, event, walk: &walk };
                self.advance(&mut cursors, parent.first_cursor, &member, trees)?;
            }
            let here = &cursors[first_cursor..];
            if let Event::Scalar(json) = event {
                for cursor in here {
                    let (path, ids) = &mut self.found[cursor.path];
                    if cursor.segment == path.segments.len() && ids.len() <= most {
                        ids.extend(json.as_id());
                        unfilled -= usize::from(ids.len() > most);
                    }
                }
                cursors.truncate(first_cursor);
                continue;
            }
            let selectors = || {
                let segments = here.iter().filter_map(|at| self.found[at.path].0.segments.get(at.segment));
                segments.flat_map(|segment| &segment.selectors)
            };
            let counts = selectors()
                .any(|selector| matches!(selector, Selector::Slice(slice) if slice.needs_length()));
            let counted =
                counts.then(|| walk.container()).flatten().map(|json| trees.reread(json)).transpose()?;
            let length = counted.map(|json| json.members().count());
            if selectors().next().is_none() {
                walk.skip_members();
            }
            open.push(Level { first_cursor, length: length.unwrap_or(usize::MAX) });
        }
        Ok(())
    }

    /// Pushes the cursors at `member`, given that those at its parent are on top, from `first`.
    fn advance(
        &self,
        cursors: &mut Vec<Cursor>,
        first: usize,
        member: &Member,
        trees: &mut Trees,
    ) -> Result<(), NoRoom> {
        let top = cursors.len();
        for index in first..top {
            let cursor = cursors[index];
            let Some(segment) = self.found[cursor.path].0.segments.get(cursor.segment) else { continue };
            // The cursors stay in order, so a repeat can only be of the last one.
            let mut push = |cursor| {
                if cursors[top..].last() != Some(&cursor) {
                    cursors.push(cursor);
                }
            };
            if segment.descends {
                push(cursor);
            }
            for selector in &segment.selectors {
                if member.is_selected(selector, trees)? {
                    push(Cursor { segment: cursor.segment + 1, ..cursor });
                    break;
                }
            }
        }
        Ok(())
    }
}

/// How far a path has matched: all of its segments before this one.
#[derive(Clone, Copy, PartialEq)]
struct Cursor {
    path: usize,
    segment: usize,
}

/// An open array or object.
struct Level {
    first_cursor: usize,
    /// Counted only if a selector needs it.
    length: usize,
}

struct Member<'a> {
    step: Step<'a>,
    siblings: usize,
    event: Event<'a>,
    walk: &'a Walk<'a>,
}

impl Member<'_> {
    fn is_selected(&self, selector: &Selector, trees: &mut Trees) -> Result<bool, NoRoom> {
        Ok(match (selector, self.step) {
            (Selector::Wildcard, _) => true,
            (Selector::Name(wanted), Step::Name(name)) => name.is(wanted),
            (Selector::Slice(slice), Step::Index(index)) => slice.contains(index, self.siblings),
            (Selector::Filter(filter), _) => {
                let json =
                    if let Event::Scalar(json) = self.event { Some(json) } else { self.walk.container() };
                json.map_or(Ok(false), |json| trees.passes(filter, json))?
            }
            _ => false,
        })
    }
}

/// Runs filters, each on the tree of the one member that it tests.
struct Trees<'a, 'c> {
    root: Json<'a>,
    /// The document's own tree and its weight, once a filter with a `$` has needed it.
    root_tree: Option<(Value, usize)>,
    charge: Charge<'c>,
    /// How much may still be read again.
    bytes_left: usize,
}

impl Trees<'_, '_> {
    fn reread<'j>(&mut self, json: Json<'j>) -> Result<Json<'j>, NoRoom> {
        self.bytes_left = self.bytes_left.checked_sub(json.as_bytes().len()).ok_or(NoRoom)?;
        Ok(json)
    }

    fn passes(&mut self, filter: &Filter, member: Json) -> Result<bool, NoRoom> {
        if filter.reads_root && self.root_tree.is_none() {
            self.root_tree = Some(self.build(self.root)?);
        }
        let member = self.reread(member)?;
        let (member, _) = self.build(member)?;
        let root = self.root_tree.as_mut().map(|(root, _)| root.take()).unwrap_or_default();
        let mut both = Value::Array(vec![root, Value::Array(vec![member])]);
        let passes = !filter.query.query(&both).is_empty();
        if let Some((root, _)) = &mut self.root_tree {
            *root = both[0].take();
        }
        Ok(passes)
    }

    fn build(&mut self, json: Json) -> Result<(Value, usize), NoRoom> {
        let (weight, held) = (json.tree_weight(), self.root_tree.as_ref().map_or(0, |(_, weight)| *weight));
        (self.charge)(held + weight)
            .then(|| json.to_tree())
            .flatten()
            .map(|tree| (tree, weight))
            .ok_or(NoRoom)
    }
}
