//! The one way to read JSON: in place, with no tree, since a tree can weigh a hundred times its text.
//!
//! [`Json::parse`] checks a body, and gives a slice of it that can then be read in these ways:
//!
//! | to get | use | which costs |
//! |---|---|---|
//! | one field | [`Json::get`] or [`Json::pointer`] | a scan for each step |
//! | the members of one array or object | [`Json::members`] | one scan |
//! | every value, with its path | [`Json::walk`] | one scan |
//! | the ids that some JSONPaths select | [`Selection`] | one scan for all of them |
//! | a tree | [`Json::to_tree`] | [`Json::tree_weight`] bytes, which the caller must bound first |

mod path;
mod pointer;
mod select;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod value;
mod walk;

pub(crate) use self::path::{JsonPath, NotJsonPath};
pub(crate) use self::pointer::{FieldPointer, pointer_steps};
pub(crate) use self::select::{NoRoom, Selection};
pub(crate) use self::syntax::NotJson;
pub(crate) use self::value::{Json, Kind, Step, without_bom};
pub(crate) use self::walk::Event;
