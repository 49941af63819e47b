//! The latest hits that `verify` found to be wrong, each with the writes that are likeliest to be why.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::changed_fields::changed_fields;
use super::id::Id;
use super::ids::{Document, IdsBuilder};
use super::writes::ObservedWrite;
use crate::clock::Moment;
use crate::http::json::{Event, Json};
use crate::route::Route;

const MOST_DIFFERENCES: usize = 100;
/// So that one route which is always wrong does not hide the others.
const MOST_FOR_ONE_ROUTE: usize = 20;
const MOST_WRITES: usize = 20;
/// Only this many of the writes since the fetch are ranked, the latest.
const MOST_RANKED: usize = 5000;
const MOST_CLUES: usize = 1024;
/// Larger bodies are not compared field by field.
const LARGEST_BODY: usize = 1 << 20;
const LONGEST_PATH: usize = 512;

/// A hit, and what the origin gave for the same request.
pub(crate) struct WrongHit<'a> {
    pub(crate) route: &'a Route,
    pub(crate) path: &'a str,
    pub(crate) query: Option<&'a str>,
    pub(crate) request_body: &'a [u8],
    /// From the start of the entry's fetch to the end of the comparison.
    pub(crate) lifetime: Range<Moment>,
    /// Each status with its decoded body.
    pub(crate) cached: (StatusCode, &'a [u8]),
    pub(crate) origin: (StatusCode, &'a [u8]),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WrongHits {
    /// Latest first.
    pub(crate) differences: Vec<Difference>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Difference {
    pub(crate) route: String,
    pub(crate) path: String,
    pub(crate) cached_status: u16,
    pub(crate) origin_status: u16,
    /// Of the entry, when it was served.
    pub(crate) age_seconds: f64,
    pub(crate) seconds_ago: f64,
    /// JSON pointers.
    pub(crate) fields: Vec<String>,
    /// Likeliest first.
    pub(crate) writes: Vec<Suspect>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Suspect {
    pub(crate) method: String,
    pub(crate) route: String,
    pub(crate) path: String,
}

/// A difference as it is kept. Another instance's write may arrive after it, so its writes are ranked again
/// whenever it is reported.
pub(super) struct Case {
    difference: Difference,
    lifetime: Range<Moment>,
    /// The values that would tie a write to it, each with its weight.
    clues: HashMap<Id, f32>,
    /// The likeliest writes when it was found, which the log of writes may drop.
    suspects: Vec<Arc<ObservedWrite>>,
}

#[derive(Default)]
pub(super) struct Differences(pub(super) VecDeque<Arc<Case>>);

impl Differences {
    pub(super) fn add(&mut self, case: Case) {
        self.0.push_front(Arc::new(case));
        let route = &self.0[0].difference.route;
        let mut same_route = (0..self.0.len()).filter(|&index| self.0[index].difference.route == *route);
        let dropped = same_route.nth(MOST_FOR_ONE_ROUTE).unwrap_or(MOST_DIFFERENCES);
        self.0.remove(dropped);
    }
}

impl Case {
    pub(super) fn new(hit: &WrongHit, writes: &[Arc<ObservedWrite>]) -> Self {
        let parse = |body| Json::parse(body).ok().filter(|_| body.len() <= LARGEST_BODY);
        let (cached, origin) = (parse(hit.cached.1), parse(hit.origin.1));
        let fields = cached
            .zip(origin)
            .map(|(a, b)| changed_fields(a, b, &hit.route.rules.volatile))
            .unwrap_or_default();
        let (before, after) = (values(cached), values(origin));

        let mut request = IdsBuilder::default();
        request.add_query(hit.query);
        request.add_json(hit.request_body, Document::Request);
        let asked_for: Vec<_> = segments(hit.path).chain(request.finish().iter().map(|(_, id)| id)).collect();
        // A value that came or went says the most, and one that is merely in the response the least.
        let weighed = (before.symmetric_difference(&after).take(MOST_CLUES / 2).map(|&id| (id, 3.0)))
            .chain(asked_for.into_iter().map(|id| (id, 2.0)))
            .chain(
                fields
                    .iter()
                    .flat_map(|pointer| segments(pointer))
                    .filter(|id| !id.is_serial())
                    .map(|id| (id, 2.0)),
            )
            .chain(before.intersection(&after).map(|&id| (id, 0.5)));
        let mut clues = HashMap::new();
        for (id, weight) in weighed.take(MOST_CLUES) {
            clues.entry(id).or_insert(if id.is_serial() { weight / 2.0 } else { weight });
        }
        let difference = Difference {
            route: hit.route.name.clone(),
            path: hit.path[..hit.path.floor_char_boundary(LONGEST_PATH)].into(),
            cached_status: hit.cached.0.as_u16(),
            origin_status: hit.origin.0.as_u16(),
            age_seconds: hit.lifetime.end.since(hit.lifetime.start).as_secs_f64(),
            seconds_ago: 0.0,
            fields,
            writes: Vec::new(),
        };
        let case = Self { difference, lifetime: hit.lifetime.clone(), clues, suspects: Vec::new() };
        Self { suspects: case.rank(writes), ..case }
    }

    pub(super) fn report(&self, writes: &[Arc<ObservedWrite>], now: Moment) -> Difference {
        let suspect = |write: Arc<ObservedWrite>| Suspect {
            method: write.method.to_string(),
            route: write.route.to_string(),
            path: write.path.to_string(),
        };
        Difference {
            seconds_ago: now.since(self.lifetime.end).as_secs_f64(),
            writes: self.rank(writes).into_iter().map(suspect).collect(),
            ..self.difference.clone()
        }
    }

    /// A write scores for each clue that it has, and more for one that few of the others have.
    fn rank(&self, writes: &[Arc<ObservedWrite>]) -> Vec<Arc<ObservedWrite>> {
        let is_new = |write: &&Arc<ObservedWrite>| {
            (write.ended >= self.lifetime.start && write.began <= self.lifetime.end)
                && !self.suspects.iter().any(|known| Arc::ptr_eq(known, write))
        };
        let candidates = writes.iter().rev().filter(is_new).take(MOST_RANKED).chain(&self.suspects);
        let mut candidates: Vec<_> = candidates.map(|write| (0.0, write, self.clues_in(write))).collect();
        let (mut holders, mut all) = (HashMap::<Id, f32>::new(), 0.0);
        for (_, _, clues) in &candidates {
            all += 1.0;
            for &id in clues {
                *holders.entry(id).or_default() += 1.0;
            }
        }
        for (score, _, clues) in &mut candidates {
            *score = clues
                .iter()
                .map(|id| self.clues[id] * (all / holders[id]).ln_1p())
                .fold(0.0, |sum, part| sum + part);
        }
        candidates.sort_by(|a, b| f32::total_cmp(&b.0, &a.0).then(b.1.ended.cmp(&a.1.ended)));
        candidates.into_iter().take(MOST_WRITES).map(|(_, write, _)| write.clone()).collect()
    }

    /// The clues among a write's values, the words of its path, and the names of the fields that it sent.
    fn clues_in(&self, write: &ObservedWrite) -> Vec<Id> {
        let own = write.ids.iter().flat_map(|(placeholder, id)| {
            let sent = placeholder
                .strip_prefix("request.")
                .and_then(|path| path.trim_end_matches("[*]").rsplit('.').next());
            sent.map(Id::of).into_iter().chain([id])
        });
        let mut clues: Vec<_> =
            own.chain(segments(&write.path)).filter(|id| self.clues.contains_key(id)).collect();
        clues.sort_unstable();
        clues.dedup();
        clues
    }
}

fn segments(path: &str) -> impl Iterator<Item = Id> {
    path.split('/').filter(|segment| !segment.is_empty()).map(Id::of)
}

fn values(json: Option<Json>) -> HashSet<Id> {
    let value =
        |event| if let Event::Scalar(json) = event { json.as_id().map(|text| Id::of(&text)) } else { None };
    json.into_iter().flat_map(Json::walk).filter_map(value).collect()
}
