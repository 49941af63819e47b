//! What the RFCs say: the syntax of fields, paths, codings and JSON, and the type that bodies travel in.

pub(crate) mod body;
pub(crate) mod coding;
pub(crate) mod directives;
pub(crate) mod fields;
pub(crate) mod json;
pub(crate) mod lookahead;
pub(crate) mod number;
pub(crate) mod path;
