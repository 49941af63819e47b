//! What is learned.

/// A write on one route purges those entries of another that have the same values as it has.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    /// An index into the routes of the writes.
    pub(crate) writer: usize,
    /// Each is a source of the write, and the source of the read that must equal it. With none, the rule
    /// purges the whole route.
    pub(crate) terms: Vec<(u8, u8)>,
    /// How many changes it explains. With none, it is kept because too few writes have ruled it out.
    pub(crate) changes: usize,
}
