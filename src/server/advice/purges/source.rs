//! A route's *sources*: the placeholders that its tags could have, such as `id` and `$.rows[*].id`.

use std::rc::Rc;

use foldhash::HashMap;

use crate::server::advice::nouns::{is_envelope, keys, singular, subject_of};
use crate::telemetry::evidence::{Id, hash, is_id_word, words};

/// A source counts as constant only after this many requests.
const LEAST_FOR_CONSTANT: usize = 10;

/// Values, each with the index of its source. Sorted, with no repeats.
pub(crate) type Values = Rc<[(u8, Id)]>;

/// Where a value is read from, the cheapest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Path,
    Query,
    Body,
    Claims,
    Response,
}

pub(crate) struct Sources {
    pattern: String,
    placeholders: Vec<String>,
    indices: HashMap<String, u8>,
}

/// A source that rules may use. It stands for all those that always had the same values.
pub(super) struct Source {
    pub(super) index: u8,
    pub(super) place: Place,
    /// For a parameter of the path, the pattern up to it with the parameters' names left out.
    pub(super) position: Option<String>,
    /// It is a field such as `$.id` or `$.data.slug`, which names the thing that the response is about.
    pub(super) is_own_id: bool,
    /// How many of the requests had it.
    pub(super) uses: usize,
    /// Whether it has had a value that is no small number, and whether one that is.
    forms: [bool; 2],
    meanings: Vec<Meaning>,
}

/// What a source's name says: `run_uuid`, and `uuid` in `/runs/{uuid}`, are both the `uuid` of a `run`.
struct Meaning {
    subject: String,
    /// Empty if the name does not say, as with `owner`.
    kind: String,
}

/// The values that one source has had.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// A hash of them all, each with its request.
    digest: u64,
    uses: usize,
    first: Option<u64>,
    varies: bool,
    forms: [bool; 2],
}

impl Tally {
    fn add(&mut self, request: usize, values: &[(u8, Id)]) {
        self.forms[usize::from(values[0].1.is_serial())] = true;
        let values = values.iter().fold(0, |before, (_, id)| hash((before, id)));
        self.digest = hash((self.digest, request, values));
        self.uses += 1;
        self.varies |= *self.first.get_or_insert(values) != values;
    }
}

impl Sources {
    pub(crate) fn new(pattern: &str) -> Self {
        Self { pattern: pattern.into(), placeholders: Vec::new(), indices: HashMap::default() }
    }

    pub(crate) fn pattern(&self) -> &str {
        &self.pattern
    }

    pub(crate) fn placeholder(&self, source: u8) -> &str {
        &self.placeholders[usize::from(source)]
    }

    /// Numbers the placeholders as they come. Those past the 256th are left out.
    pub(crate) fn values<T: AsRef<str>>(&mut self, named: impl IntoIterator<Item = (T, Id)>) -> Values {
        let numbered = named.into_iter().filter_map(|(name, id)| Some((self.index(name.as_ref())?, id)));
        let mut values: Vec<_> = numbered.collect();
        values.sort_unstable();
        values.dedup();
        values.into()
    }

    fn index(&mut self, placeholder: &str) -> Option<u8> {
        if let Some(&index) = self.indices.get(placeholder) {
            return Some(index);
        }
        let index = self.placeholders.len().try_into().ok()?;
        self.placeholders.push(placeholder.into());
        self.indices.insert(placeholder.into(), index);
        Some(index)
    }

    /// The sources that differ in some of `requests`. Of those that never do, the cheapest stands for all.
    pub(super) fn distinct<'a>(&self, requests: impl Iterator<Item = [&'a [(u8, Id)]; 2]>) -> Vec<Source> {
        let (mut tallies, mut count) = (vec![Tally::default(); self.placeholders.len()], 0);
        for parts in requests {
            count += 1;
            for values in parts.into_iter().flat_map(|part| part.chunk_by(|a, b| a.0 == b.0)) {
                tallies[usize::from(values[0].0)].add(count, values);
            }
        }
        let mut order: Vec<_> = (0..=u8::MAX).zip(&self.placeholders).collect();
        order.sort_by_key(|&(_, text)| {
            (self.place(text), self.offset(text), text.starts_with("$.."), text.len(), text)
        });
        let mut found = Vec::<(u64, Source)>::new();
        for (index, text) in order {
            let (Tally { digest, uses, varies, forms, .. }, place) =
                (tallies[usize::from(index)], self.place(text));
            // A value that every request has tells none of them from another.
            if place != Place::Path
                && (uses == 0 || (uses == count && count >= LEAST_FOR_CONSTANT && !varies))
            {
                continue;
            }
            // Two parameters of a path that have always been equal still name two things.
            if let Some((_, twin)) =
                found.iter_mut().find(|(other, _)| *other == digest && place != Place::Path)
            {
                twin.meanings.push(self.meaning(text));
            } else {
                let (position, meanings) = (self.position(text), vec![self.meaning(text)]);
                let is_own_id = !meanings[0].kind.is_empty() && keys(text).rev().skip(1).all(is_envelope);
                found.push((digest, Source { index, place, position, is_own_id, uses, forms, meanings }));
            }
        }
        found.into_iter().map(|(_, source)| source).collect()
    }

    /// Where a parameter stands in the pattern.
    fn offset(&self, placeholder: &str) -> Option<usize> {
        ["{", "{*"].iter().find_map(|open| self.pattern.find(&format!("{open}{placeholder}}}")))
    }

    fn position(&self, placeholder: &str) -> Option<String> {
        let segments = self.pattern[..self.offset(placeholder)?].split('/');
        Some(segments.map(|text| if text.contains('{') { "{}" } else { text }).collect::<Vec<_>>().join("/"))
    }

    fn place(&self, placeholder: &str) -> Place {
        match placeholder.split_once('.').filter(|_| self.offset(placeholder).is_none()) {
            None if !placeholder.starts_with('$') => Place::Path,
            Some(("query", _)) => Place::Query,
            Some(("request", _)) => Place::Body,
            Some(("claims", _)) => Place::Claims,
            _ => Place::Response,
        }
    }

    /// What a source may be called in the name of a tag, the shortest first: `owner`, and then `owner-login`.
    pub(crate) fn nouns(&self, source: u8) -> [String; 2] {
        let Meaning { subject, kind } = self.meaning(self.placeholder(source));
        let is_own = subject.is_empty() || Some(&subject) == subject_of(&self.pattern).as_ref();
        match (is_own, kind.is_empty()) {
            (_, true) => [subject.clone(), subject],
            (true, false) => [kind.clone(), format!("any-{kind}")],
            (false, false) => [subject.clone(), format!("{subject}-{kind}")],
        }
    }

    fn meaning(&self, placeholder: &str) -> Meaning {
        let place = self.place(placeholder);
        let has_prefix = matches!(place, Place::Query | Place::Body | Place::Claims);
        let mut outwards = keys(placeholder).skip(has_prefix.into()).collect::<Vec<_>>().into_iter().rev();
        let mut own = words(outwards.next().unwrap_or_default());
        let kind = own.pop_if(|word| is_id_word(word)).map(|word| singular(&word)).unwrap_or_default();
        let subject = if !own.is_empty() {
            own.concat()
        } else if let Some(parent) = outwards.find(|key| !is_envelope(key)) {
            words(parent).concat()
        } else if placeholder.starts_with("$..") {
            String::new()
        } else {
            let end = self.offset(placeholder).unwrap_or(self.pattern.len());
            words(&subject_of(&self.pattern[..end]).unwrap_or_default()).concat()
        };
        Meaning { subject: singular(&subject), kind }
    }
}

impl Source {
    /// Whether the two are called the same, or stand at the same place in their paths.
    pub(super) fn is_named_like(&self, other: &Self) -> bool {
        self.is_placed_like(other)
            || self.meanings.iter().any(|ours| other.meanings.iter().any(|theirs| ours.agrees_with(theirs)))
    }

    /// False if one has only had small numbers and the other never, as with a thing's id and its name.
    pub(super) fn has_values_like(&self, other: &Self) -> bool {
        self.forms.iter().zip(other.forms).any(|(&ours, theirs)| ours && theirs)
    }

    pub(super) fn is_placed_like(&self, other: &Self) -> bool {
        self.position.is_some() && self.position == other.position
    }
}

impl Meaning {
    fn agrees_with(&self, other: &Self) -> bool {
        let abbreviates =
            |short: &str, long: &str| short == long || (short.len() >= 4 && long.starts_with(short));
        !self.subject.is_empty()
            && (abbreviates(&self.subject, &other.subject) || abbreviates(&other.subject, &self.subject))
            && (self.kind == other.kind || self.kind.is_empty() || other.kind.is_empty())
    }
}
