//! Hands the recorded traffic to the learning of purges, with each request's values under their placeholders.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use http::Method;

use super::grouping::Group;
use super::purges::{Read, Reads, Sources, Span, Values, Write, WriteRoute, Writes};
use super::sample::Sample;
use crate::clock::Moment;
use crate::policy::rules::Credentials;
use crate::route::Pattern;
use crate::telemetry::evidence::{Id, Ids, ObservedWrite, hash};

/// Rules are learned for this many of the write routes, the busiest. The others purge everything.
const MOST_WRITERS: usize = 200;

/// One method of one route, which is one of [`Writes::routes`].
pub(super) struct Writer<'a> {
    /// An index into the groups.
    pub(super) group: usize,
    pub(super) method: &'a str,
    pub(super) requests: usize,
}

/// The last of the write routes has no [`Writer`]. It has the `strays`, and the writes of the quietest routes.
pub(super) fn writes<'a>(
    groups: &[Group<'a>],
    mut strays: Vec<&'a ObservedWrite>,
    gaps: Vec<Range<Moment>>,
) -> (Writes, Vec<Writer<'a>>) {
    let mut by_writer = BTreeMap::<_, Vec<_>>::new();
    for (index, group) in groups.iter().enumerate() {
        for &write in &group.writes {
            by_writer.entry((index, &*write.method)).or_default().push(write);
        }
    }
    let mut by_writer: Vec<_> = by_writer.into_iter().collect();
    by_writer.sort_by_key(|(_, writes)| Reverse(writes.len()));
    strays.extend(by_writer.drain(MOST_WRITERS.min(by_writer.len())..).flat_map(|(_, writes)| writes));

    let write = |route, seen: &ObservedWrite, values| Write {
        span: Span { began: seen.began, ended: seen.ended },
        route,
        path: hash(seen.path.trim_end_matches('/')),
        has_succeeded: seen.has_succeeded,
        values,
    };
    let (mut routes, mut all, mut writers) = (Vec::new(), Vec::new(), Vec::new());
    for ((index, method), own) in by_writer {
        let Group { path, pattern, route, .. } = &groups[index];
        let mut sources = Sources::new(path);
        for seen in &own {
            let values = sources.values(parameters(pattern, &seen.path).chain(seen.ids.iter()));
            all.push(write(routes.len(), seen, values));
        }
        let purges_own_path = method
            .parse::<Method>()
            .is_ok_and(|method| route.rules.writes(&method) && route.purges_own_path(&method, None));
        routes.push(WriteRoute { sources, purges_own_path });
        writers.push(Writer { group: index, method, requests: own.len() });
    }
    all.extend(strays.into_iter().map(|seen| write(routes.len(), seen, Values::default())));
    routes.push(WriteRoute { sources: Sources::new(""), purges_own_path: true });
    (Writes::new(routes, all, gaps), writers)
}

pub(super) fn reads(group: &Group) -> Reads {
    let (mut sources, mut responses) = (Sources::new(&group.path), HashMap::new());
    let claims = usable_claims(group);
    // A 2xx response that is not JSON would not be stored on a route whose tags read the body.
    let is_json =
        |sample: &Sample| !sample.seen.reply.status.is_success() || !sample.seen.reply.fields.is_empty();
    let has_json = group.samples.iter().all(is_json);
    let read = |sample: &Sample| {
        let seen = sample.seen;
        let own = seen.ids.iter().filter(|(name, _)| !name.starts_with("claims.") || claims.contains(name));
        let request = sources.values(parameters(&group.pattern, sample.path).chain(own));
        let response = responses.entry(Arc::as_ptr(&seen.reply)).or_insert_with(|| {
            if has_json { sources.values(with_descendants(&seen.reply.ids)) } else { Values::default() }
        });
        Read {
            span: Span { began: seen.at, ended: seen.at + seen.cost },
            path: hash(sample.path.trim_end_matches('/')),
            resource: hash((sample.path, seen.variant, sample.query)),
            user: hash(sample.person()),
            version: sample.answer,
            request,
            response: response.clone(),
        }
    };
    let all = group.samples.iter().map(read).collect();
    Reads { sources, all }
}

fn parameters<'a>(pattern: &'a Pattern, path: &'a str) -> impl Iterator<Item = (&'a str, Id)> {
    pattern.names().map(move |name| (name, Id::of(&pattern.value(path, name))))
}

/// The claims that the route's tags may have: those that every read had, and that its entries are keyed on.
fn usable_claims<'a>(Group { route, samples, .. }: &Group<'a>) -> Vec<&'a str> {
    let is_keyed = |name: &str| match &route.rules.key.claims[..] {
        [] => route.rules.credentials != Some(Credentials::Ignore),
        keyed => keyed.iter().any(|keyed| keyed.as_str() == name),
    };
    let first = samples.first().into_iter().flat_map(|sample| sample.seen.ids.iter()).map(|(name, _)| name);
    let is_in_all =
        |name: &&str| samples.iter().all(|sample| sample.seen.ids.iter().any(|own| own.0 == *name));
    first.filter(|name| name.strip_prefix("claims.").is_some_and(is_keyed)).filter(is_in_all).collect()
}

/// A response's values, and those of its ids again under a placeholder such as `$..login`, for a thing that
/// turns up in several places.
fn with_descendants(ids: &Ids) -> impl Iterator<Item = (&str, Id)> {
    const ANYWHERE: [&str; 6] = ["$..id", "$..login", "$..name", "$..slug", "$..username", "$..uuid"];
    ids.iter().flat_map(|(placeholder, id)| {
        let anywhere = ANYWHERE.into_iter().find(|anywhere| placeholder.ends_with(&anywhere[2..]));
        [placeholder].into_iter().chain(anywhere).map(move |placeholder| (placeholder, id))
    })
}
