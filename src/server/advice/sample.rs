//! An observation as the analysis sees it: less the parameters, headers and fields that it has found not to count.

use std::collections::HashMap;

use super::purges::Forecast;
use crate::policy::key::is_keyed;
use crate::policy::outcome::Reason;
use crate::policy::rules::{Credentials, Globs, Rules};
use crate::telemetry::evidence::{Field, Observation, Recording, hash};

/// Where a request has a value that the key can ignore.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Query,
    Header,
}

impl Place {
    pub(super) fn fields(self, seen: &Observation) -> &[Field] {
        match self {
            Self::Query => &seen.parameters,
            Self::Header => &seen.headers,
        }
    }
}

/// A route's `key.ignore_query` and `key.ignore_headers`.
#[derive(Clone, Default)]
pub(super) struct Ignored {
    pub(super) query: Globs,
    pub(super) headers: Globs,
}

impl Ignored {
    pub(super) fn has(&self, place: Place, name: &str) -> bool {
        let names = if place == Place::Query { &self.query } else { &self.headers };
        !name.is_empty() && names.matches(name.as_bytes())
    }

    pub(super) fn add(&mut self, place: Place, name: &str) {
        let names = if place == Place::Query { &mut self.query } else { &mut self.headers };
        names.0.push(name.into());
    }
}

#[derive(Clone)]
pub(super) struct Sample<'a> {
    pub(super) seen: &'a Observation,
    pub(super) path: &'a str,
    /// How many requests it stands for.
    pub(super) weight: u32,
    /// How many writes its path had had.
    writes: usize,
    /// How many writes there had been to any path.
    pub(super) all_writes: usize,
    /// A hash of the parameters and headers that count.
    pub(super) query: u64,
    /// A hash of the status, and of the fields that count.
    pub(super) answer: u64,
    /// When its entry would be purged. Until rules have been learned, never.
    pub(super) forecast: Forecast,
}

impl<'a> Sample<'a> {
    pub(super) fn all_of(recording: &'a Recording) -> Vec<Self> {
        let mut writes = HashMap::<_, Vec<_>>::new();
        for write in &recording.writes.writes {
            writes.entry(&*write.path).or_default().push(write.ended);
        }
        let mut all_ends: Vec<_> = writes.values().flatten().copied().collect();
        all_ends.sort_unstable();
        let mut all = Vec::new();
        for timeline in &recording.timelines {
            let mut ends = writes.remove(&*timeline.path).unwrap_or_default();
            ends.sort_unstable();
            all.extend(timeline.observations.iter().map(|seen| Self {
                seen,
                path: &timeline.path,
                weight: timeline.weight,
                writes: ends.partition_point(|&ended| ended <= seen.at),
                all_writes: all_ends.partition_point(|&ended| ended <= seen.at),
                query: hash((&seen.parameters, &seen.headers)),
                answer: hash((seen.reply.status, seen.reply.digest)),
                forecast: Forecast::default(),
            }));
        }
        all
    }

    /// Why the response could not be stored even with `freshness = "force"`.
    pub(super) fn unstorable_by_force(&self) -> Option<Reason> {
        self.seen.unstorable.filter(|_| !self.seen.is_forceable)
    }

    pub(super) fn ignore_parameters(&mut self, ignored: &Ignored) {
        self.query = self.query_without(ignored);
    }

    /// A hash of the parameters and headers that the route's key has, less those `ignored`. One without a
    /// name always counts.
    pub(super) fn query_without(&self, ignored: &Ignored) -> u64 {
        let Observation { parameters, headers, route, .. } = self.seen;
        let parameters = parameters.iter().filter(|Field { name, .. }| {
            (name.is_empty() || is_keyed(&route.rules.key, name)) && !ignored.has(Place::Query, name)
        });
        let headers = headers.iter().filter(|field| !ignored.has(Place::Header, &field.name));
        parameters.chain(headers).fold(0, |before, field| hash((before, field.value)))
    }

    pub(super) fn ignore_fields(&mut self, volatile: &[String]) {
        let reply = &self.seen.reply;
        if !volatile.is_empty() && !reply.fields.is_empty() {
            let counted =
                reply.fields.iter().filter(|field| !volatile.iter().any(|pointer| **pointer == *field.name));
            self.answer = counted.fold(hash(reply.status), |before, field| hash((before, field)));
        }
    }

    pub(super) fn ignore_timings(&mut self) {
        if let Some(digest) = self.seen.reply.without_timings {
            self.answer = hash((self.seen.reply.status, digest));
        }
    }

    /// A hash of the credentials.
    pub(super) fn user(&self) -> Option<u64> {
        self.seen.requester.as_ref().map(|requester| requester.credentials)
    }

    /// Like [`Self::user`], but the same for all the tokens that have the same claims.
    pub(super) fn person(&self) -> Option<u64> {
        let requester = self.seen.requester.as_ref()?;
        Some(if requester.claims.is_empty() { requester.credentials } else { hash(&requester.claims) })
    }

    /// What the request is for, apart from its query and user. A write to the path makes it another resource.
    pub(super) fn resource(&self) -> u64 {
        hash((self.path, self.seen.variant, self.writes))
    }

    /// The entry that the request would have. Users are kept apart unless `rules` already share between them.
    pub(super) fn entry(&self, rules: &Rules) -> u64 {
        let is_keyed = |claim: &&Field| rules.key.claims.iter().any(|keyed| keyed.field() == &*claim.name);
        let claims = self.seen.requester.iter().flat_map(|requester| &requester.claims).filter(is_keyed);
        let is_shared = rules.credentials == Some(Credentials::Ignore);
        let who = claims.map(hash).reduce(|a, b| hash((a, b))).or(self.user().filter(|_| !is_shared));
        hash((self.path, self.seen.variant, self.query, who))
    }

    /// A hash that only requests which are alike in every way have in common.
    pub(super) fn key(&self) -> u64 {
        hash((self.resource(), self.query, self.user()))
    }
}

/// The samples that have each value of `key`, in the order that they came in.
pub(super) fn grouped<'s, 'a>(
    samples: &'s [Sample<'a>],
    key: impl Fn(&Sample<'a>) -> u64,
) -> Vec<Vec<&'s Sample<'a>>> {
    let mut keyed: Vec<_> = samples.iter().map(|sample| (key(sample), sample)).collect();
    keyed.sort_by_key(|(key, _)| *key);
    keyed.chunk_by(|a, b| a.0 == b.0).map(|group| group.iter().map(|(_, sample)| *sample).collect()).collect()
}
