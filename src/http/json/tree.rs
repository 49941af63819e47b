//! Builds the tree of a value, for the few uses that need one, and says beforehand what it would weigh.

use serde_json::{Map, Number, Value};

use super::value::{Json, Kind, Step};
use super::walk::Event;

/// A tree is built, searched and dropped by recursion.
const DEEPEST: usize = 128;
/// A node of a map has room for eleven fields, and holds at least five once there are several nodes.
const MAP_NODE: usize = 736;
/// What the allocator spends on a small allocation besides its bytes.
const ALLOCATION: usize = 16;

impl Json<'_> {
    /// No less than the bytes that [`Self::to_tree`] allocates, which can be a hundred times the text.
    pub(crate) fn tree_weight(self) -> usize {
        let (mut walk, mut weight) = (self.walk(), self.0.len());
        while let Some(event) = walk.next() {
            let (Event::Scalar(json) | Event::Close(json)) = event else { continue };
            weight += match json.kind() {
                Kind::Object => MAP_NODE,
                Kind::Array => 4 * size_of::<Value>(),
                // A byte that is not UTF-8 becomes three.
                Kind::String => ALLOCATION + if json.0.is_ascii() { 0 } else { 2 * json.0.len() },
                Kind::Null | Kind::Bool | Kind::Number => 0,
            };
            weight += match walk.path().last() {
                Some(Step::Name(_)) => MAP_NODE / 5 + ALLOCATION,
                _ => 2 * size_of::<Value>(),
            };
        }
        weight
    }

    /// `None` if it is nested too deep. A number that no float can hold, such as `NaN`, becomes null.
    pub(crate) fn to_tree(self) -> Option<Value> {
        let (mut walk, mut open) = (self.walk(), Vec::<Option<Value>>::new());
        loop {
            let value = match walk.next()? {
                Event::Open if open.len() == DEEPEST => return None,
                Event::Open => {
                    open.push(None);
                    continue;
                }
                Event::Scalar(json) => json.without_members(),
                Event::Close(json) => open.pop()?.unwrap_or_else(|| json.without_members()),
            };
            let (Some(parent), Some(step)) = (open.last_mut(), walk.path().last()) else {
                return Some(value);
            };
            match step {
                Step::Name(name) => {
                    let fields = parent.get_or_insert_with(|| Map::new().into()).as_object_mut()?;
                    fields.insert(name.decode().into(), value);
                }
                Step::Index(_) => parent.get_or_insert(Value::Array(Vec::new())).as_array_mut()?.push(value),
            }
        }
    }

    /// Whether this is a scalar with the value of `other`.
    pub(crate) fn equals(self, other: &Value) -> bool {
        !self.is_container() && self.without_members() == *other
    }

    fn without_members(self) -> Value {
        match self.kind() {
            Kind::Null => Value::Null,
            Kind::Bool => (self.0 == b"true").into(),
            Kind::Number => serde_json::from_slice::<Number>(self.0).ok().into(),
            Kind::String => self.as_str().into(),
            Kind::Array => Value::Array(Vec::new()),
            Kind::Object => Map::new().into(),
        }
    }
}
