//! `herdless advise`: the routes and settings that shadowed traffic supports.
//!
//! [`advise`] is a pure function of the traffic recording. It groups paths into patterns, and for each
//! finds the volatile fields, the parameters and users that make no difference, and then what each
//! `refresh` would have done, by replaying the requests through a model of the cache.

mod config_text;
mod influence;
mod parameters;
mod patterns;
mod replay;
mod report;
mod sample;
mod sharing;
#[cfg(test)]
mod tests;
mod volatile;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use self::replay::Replay;
pub(crate) use self::report::{Advice, Point, Recommendation, RouteAdvice, SharedBy};
use self::sample::{Ignored, Sample};
use crate::policy::outcome::Reason;
use crate::telemetry::evidence::Timeline;

const LEAST_REQUESTS: usize = 50;
const LEAST_WATCHED: Duration = Duration::from_secs(3);
/// Fewer requests than this for a URL that was asked for before say too little about how answers change.
const LEAST_REPEATS: usize = 20;
/// Below this hit ratio, caching costs more than it saves.
const LEAST_HIT_RATIO: f64 = 0.05;
const MOST_ROUTES: usize = 200;

/// `wrong` is the share of a route's answers that may be out of date.
pub(crate) fn advise(timelines: &[Timeline], wrong: f64) -> Advice {
    let mut groups: Vec<_> = by_route(timelines).into_iter().collect();
    groups.sort_by_key(|(_, samples)| {
        std::cmp::Reverse(samples.iter().map(|s| u64::from(s.weight)).sum::<u64>())
    });
    groups.truncate(MOST_ROUTES);
    let routes: Vec<_> =
        groups.into_iter().map(|(name, samples)| advise_route(name, samples, wrong)).collect();
    let mut advice = Advice {
        wrong,
        requests: routes.iter().map(|route| route.requests).sum(),
        watched_seconds: routes.iter().map(|route| route.watched_seconds).fold(0.0, f64::max),
        toml: String::new(),
        routes,
    };
    advice.toml = config_text::write(&advice);
    advice
}

/// The samples of each configured route, and of each pattern among the paths that have no route.
fn by_route(timelines: &[Timeline]) -> BTreeMap<String, Vec<Sample<'_>>> {
    let is_unmatched =
        |timeline: &&Timeline| timeline.observations.iter().any(|seen| seen.route.pattern.is_none());
    let found = patterns::find(timelines.iter().filter(is_unmatched).map(|timeline| &*timeline.path));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for sample in timelines.iter().flat_map(Sample::all_of) {
        let route = &sample.seen.route;
        if let Some(name) = if route.pattern.is_some() { Some(&route.name) } else { found.get(sample.path) } {
            groups.entry(name).or_default().push(sample);
        }
    }
    groups.into_iter().map(|(name, samples)| (name.clone(), samples)).collect()
}

fn advise_route(mut name: String, mut samples: Vec<Sample>, wrong: f64) -> RouteAdvice {
    samples.sort_by_key(|sample| sample.seen.at);
    let (first, last) = (samples[0].seen, samples[samples.len() - 1].seen);
    let (watched, rules) = (last.at.since(first.at), &last.route.rules);
    let path = name.split_off(name.find('/').unwrap_or(0));
    let mut advice = RouteAdvice {
        path,
        host: Some(name).filter(|host| !host.is_empty()),
        is_configured: last.route.pattern.is_some(),
        requests: samples.iter().map(|sample| u64::from(sample.weight)).sum(),
        watched_seconds: watched.as_secs_f64(),
        key_headers: rules.key.headers.iter().map(ToString::to_string).collect(),
        key_cookies: rules.key.cookies.clone(),
        only_query: rules.key.only_query.clone().map(|names| names.0),
        ..RouteAdvice::default()
    };
    if samples.len() < LEAST_REQUESTS || watched < LEAST_WATCHED {
        return advice;
    }
    let ignored =
        Ignored { query: rules.key.ignore_query.clone(), headers: rules.key.ignore_headers.clone() };
    for sample in &mut samples {
        sample.ignore_parameters(&ignored);
    }
    let volatile = volatile::find(&samples);
    for sample in &mut samples {
        sample.ignore_fields(&volatile);
    }
    // A field such as a price may change every time and still be all that a parameter or a user decides.
    let hides_data = !volatile.iter().all(|pointer| volatile::is_bookkeeping(pointer));
    let ignored = parameters::ignore_irrelevant(&mut samples, &rules.key, ignored, hides_data);
    (advice.ignore_query, advice.ignore_headers) = (ignored.query.0, ignored.headers.0);
    advice.shared_by = sharing::judge(&samples, hides_data);
    advice.credential_headers = sharing::credential_headers(rules);
    advice.volatile = rules.volatile.iter().map(ToString::to_string).chain(volatile).collect();
    advice.volatile.sort();
    advice.volatile.dedup();

    let replay = Replay::new(&samples);
    if let Some(reason) = usual_obstacle(&samples) {
        advice.verdict = Recommendation::Unstorable;
        advice.obstacle = Some(reason.advice().into());
    } else if replay.repeats() >= LEAST_REPEATS {
        // A `refresh` that would not have run out even twice has not been tested.
        let longest = rules.ttl.min(watched / 2);
        advice.curve = replay.curve(longest);
        advice.recommend(best(&advice.curve, wrong));
        if advice.verdict == Recommendation::NoGain {
            samples.iter_mut().for_each(Sample::ignore_timings);
            advice.without_timings = best(&Replay::new(&samples).curve(longest), wrong);
        }
    }
    advice
}

/// The point with the longest `refresh` that is wrong seldom enough, if that gets enough hits.
fn best(curve: &[Point], wrong: f64) -> Option<Point> {
    let longest = curve.iter().take_while(|point| point.wrong <= wrong).last();
    longest.filter(|point| point.hit_ratio >= LEAST_HIT_RATIO).copied()
}

/// The commonest reason why answers could not be stored, if most could not.
fn usual_obstacle(samples: &[Sample]) -> Option<Reason> {
    let mut counts = HashMap::<_, usize>::new();
    for reason in samples.iter().filter_map(|sample| sample.seen.unstorable) {
        *counts.entry(reason).or_default() += 1;
    }
    let is_usual = counts.values().sum::<usize>() * 2 > samples.len();
    let (reason, _) = counts.into_iter().max_by_key(|&(reason, count)| (count, reason.name()))?;
    is_usual.then_some(reason)
}
