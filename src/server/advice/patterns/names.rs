//! Tells the words in paths that name things, such as `ann`, from those that name routes, such as `issues`.
//!
//! Some words are shown to be names, because responses give them as ids or because several have one *shape*:
//! the same words below them, and the same fields in their responses. Others with that shape are names too.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::segment::{Remainder, Seen, Step, is_word, stem};
use crate::server::advice::nouns::{is_action, is_plural, is_preamble};
use crate::telemetry::evidence::{Id, hash};

/// With more different words than this in one place, they are names.
const MOST_LITERALS: usize = 24;
/// The top is where an API has most of its routes, so more words are allowed there.
const MOST_TOP_LITERALS: usize = 100;
/// A segment's shape is taken from this many of its paths, and that of all the ids from this many segments.
const SAMPLE: usize = 64;

pub(super) struct Judge {
    /// The words in paths that some response has given as an id.
    known_ids: HashSet<Id>,
}

#[derive(Default)]
struct Shape {
    /// A hash of each segment below, and of each field of a response, with how far below it is.
    features: HashSet<u64>,
    words_below: HashSet<u64>,
    was_read: bool,
}

impl Judge {
    pub(super) fn new(seen: &[Seen]) -> Self {
        let segments = seen.iter().flat_map(|(path, _)| path.split('/'));
        let words: HashSet<_> =
            segments.filter(|word| is_word(word)).map(|word| Id::of(stem(word))).collect();
        let ids = seen.iter().filter_map(|(_, response)| *response).flat_map(|response| response.ids.iter());
        Self { known_ids: ids.map(|(_, id)| id).filter(|id| words.contains(id)).collect() }
    }

    /// Which of the segments that follow `steps` are words, and yet values of a parameter.
    pub(super) fn names<'a>(
        &self,
        steps: &[Step],
        segments: &BTreeMap<&'a str, Vec<Remainder>>,
    ) -> BTreeSet<&'a str> {
        let is_top = steps.iter().all(|step| matches!(step, Step::Literal(word) if is_preamble(word)));
        let is_collection = matches!(steps.last(), Some(Step::Literal(word)) if is_plural(word));
        let (words, ids): (Vec<&str>, Vec<&str>) = segments.keys().partition(|segment| is_word(segment));
        let may_be_name =
            |word: &&str| !(word.is_empty() || is_action(word) || (is_top && is_preamble(word)));
        let candidates: Vec<_> = words.iter().copied().filter(may_be_name).collect();

        let is_echoed = |word: &&str| {
            let (id, paths) = (Id::of(stem(word)), &segments[word]);
            let mut responses = paths.iter().take(SAMPLE).filter_map(|path| path.response);
            self.known_ids.contains(&id)
                && responses.any(|response| response.ids.iter().any(|own| own.1 == id))
        };
        let expects_values = !is_top && (is_collection || !ids.is_empty());
        let mut names: BTreeSet<_> =
            words.iter().copied().filter(|word| expects_values && is_echoed(word)).collect();
        if candidates.len() > if is_top { MOST_TOP_LITERALS } else { MOST_LITERALS } {
            names.extend(candidates);
            return names;
        }
        let fewest = if is_top { 3 } else { 2 };
        let is_known =
            |word: &&str| self.known_ids.contains(&Id::of(stem(word))) && (!is_top || is_echoed(word));
        let known: Vec<_> = candidates.iter().copied().filter(is_known).collect();
        if known.len() >= fewest && known.len() * 2 > candidates.len() {
            names.extend(known);
        }

        let shapes: Vec<_> = candidates.iter().map(|&word| (word, Shape::of([&segments[word]]))).collect();
        if names.is_empty() && ids.is_empty() {
            names.extend(lookalikes(&shapes, is_collection, fewest));
        }
        if !shapes.is_empty() && (!is_top || !names.is_empty()) {
            let values = Shape::of(ids.iter().take(SAMPLE).chain(&names).map(|value| &segments[value]));
            // A bare word beside ids is more often a view than a name, unless something shows it to be one.
            let joins =
                |shape: &Shape| shape.fits(&values) && (!shape.features.is_empty() || !names.is_empty());
            let joining: Vec<_> =
                shapes.iter().filter(|(_, shape)| joins(shape)).map(|(word, _)| *word).collect();
            names.extend(joining);
        }
        names
    }
}

/// The largest set of words that have one shape, where that is enough to make them names.
fn lookalikes<'a>(shapes: &[(&'a str, Shape)], is_collection: bool, fewest: usize) -> Vec<&'a str> {
    // Collections such as `users` and `orgs` often have the same routes below them.
    let is_telling =
        |(word, shape): &&(&str, Shape)| is_collection || (shape.words_below.len() >= 2 && !is_plural(word));
    let like = |(_, model): &(&str, Shape)| {
        let alike = shapes.iter().filter(is_telling).filter(|(_, shape)| shape.fits(model));
        let words: Vec<_> = alike.map(|(word, _)| *word).collect();
        (words.len() >= fewest + usize::from(model.features.is_empty())).then_some(words)
    };
    shapes.iter().filter(is_telling).filter_map(like).max_by_key(Vec::len).unwrap_or_default()
}

impl Shape {
    fn of<'a>(segments: impl IntoIterator<Item = &'a Vec<Remainder<'a>>>) -> Self {
        let mut shape = Self::default();
        for Remainder { response, rest, .. } in
            segments.into_iter().flat_map(|paths| paths.iter().take(SAMPLE))
        {
            let mut depth = 0;
            for segment in rest.iter().flat_map(|rest| rest.split('/')).filter(|segment| !segment.is_empty())
            {
                depth += 1;
                let word = is_word(segment).then_some(segment);
                shape.features.insert(hash((depth, word)));
                shape.words_below.extend(word.map(hash));
            }
            let fields = response.iter().flat_map(|response| &response.fields);
            shape.features.extend(
                fields.filter(|field| !field.name.is_empty()).map(|field| hash((depth, &field.name))),
            );
            shape.was_read |= response.is_some();
        }
        shape
    }

    /// Whether most of what is known of this shape is true of `other` too.
    fn fits(&self, other: &Self) -> bool {
        if self.features.is_empty() {
            return other.features.is_empty() && self.was_read && other.was_read;
        }
        self.features.intersection(&other.features).count() * 5 >= self.features.len() * 3
    }
}
