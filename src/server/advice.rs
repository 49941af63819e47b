//! `herdless advise`: the routes, settings and purges that shadowed traffic supports.
//!
//! [`advise`] is a pure function of the traffic recording and the config. It sorts the requests into routes
//! (`grouping`), and for each route that is read finds:
//!
//! 1. the fields, parameters and users that make no difference (`volatile`, `parameters`, `sharing`);
//! 2. which writes change it (`purges`), as tags (`tags`);
//! 3. what each `refresh` would have done, by replaying the requests through a model of the cache (`replay`).

mod config_text;
mod effects;
mod grouping;
mod influence;
mod kept;
mod nouns;
mod parameters;
mod patterns;
mod purges;
mod replay;
mod report;
mod sample;
mod sharing;
mod tags;
#[cfg(test)]
mod tests;
mod unwatched;
mod volatile;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use self::grouping::Group;
use self::kept::Kept;
pub(crate) use self::purges::ENOUGH_WRITES;
use self::purges::{Forecast, Writes};
use self::replay::Replay;
use self::report::real;
pub(crate) use self::report::{
    Advice, Point, Prediction, Recommendation, RouteAdvice, SharedBy, WriteAdvice,
};
use self::sample::{Ignored, Sample};
use self::tags::Purged;
use crate::clock::Moment;
use crate::policy::outcome::Reason;
use crate::policy::rules::Credentials;
use crate::route::Routes;
use crate::telemetry::evidence::{ALL_TIME, Recording};

const LEAST_REQUESTS: usize = 50;
const LEAST_WATCHED: Duration = Duration::from_secs(3);
/// Fewer requests than this for a URL that was asked for before say too little about how responses change.
const LEAST_REPEATS: usize = 20;
/// Below this hit ratio, caching costs more than it saves.
const LEAST_HIT_RATIO: f64 = 0.05;
const MOST_ROUTES: usize = 200;

/// `config` is the text that `routes` were read from. `wrong` is the share of a route's responses that may be
/// out of date.
pub(crate) fn advise(recording: &Recording, routes: &Routes, config: &str, wrong: f64) -> Advice {
    let (mut samples, history) = (Sample::all_of(recording), &recording.writes);
    let has_every_write = keep_those_with_known_writes(&mut samples, &history.gaps);
    let (mut groups, strays) = grouping::group(routes, samples, history.writes.iter().map(AsRef::as_ref));
    let gaps = if has_every_write { history.gaps.clone() } else { vec![ALL_TIME] };
    let (writes, writers) = effects::writes(&groups, strays, gaps);
    let kept = Kept::of(config);

    let requests = groups.iter().map(Group::requests).sum();
    let mut busiest: Vec<_> = (0..groups.len()).filter(|&index| !groups[index].samples.is_empty()).collect();
    busiest.sort_by_cached_key(|&index| Reverse(groups[index].requests()));
    busiest.truncate(MOST_ROUTES);
    let mut study = Study {
        kept: &kept,
        writes: &writes,
        wrong,
        requests: real(requests),
        purged: Vec::new(),
        gains: vec![0.0; writes.routes.len()],
    };
    let mut routes: Vec<_> = busiest.iter().map(|&index| study.route(index, &mut groups[index])).collect();

    let (mut write_advice, tags) = tags::assign(&groups, &study.purged, &writes, &writers);
    for (route, tags) in routes.iter_mut().filter(|route| route.plan().is_some()).zip(tags) {
        route.cache_requires.retain(|name| tags.iter().any(|tag| tag.contains(&format!("{{{name}}}"))));
        route.tags = tags;
    }
    for ((write, writer), gain) in write_advice.iter_mut().zip(&writers).zip(&study.gains) {
        write.gain = gain / study.requests.max(1.0);
        if !write.purges_everything {
            unwatched::keep_purging(write, &groups[writer.group], &groups, &kept);
        }
    }
    let predicted = Prediction::of(&routes, study.requests, RouteAdvice::advised);
    let offers_force = routes.iter().any(|route| route.with_force.is_some());
    let mut advice = Advice {
        wrong,
        requests,
        watched_seconds: routes.iter().map(|route| route.watched_seconds).fold(0.0, f64::max),
        predicted_hit_ratio: predicted.hit_ratio,
        predicted_wrong: predicted.wrong,
        with_force: offers_force.then(|| Prediction::of(&routes, study.requests, RouteAdvice::plan)),
        has_every_write,
        toml: String::new(),
        routes,
        writes: write_advice,
    };
    advice.toml = config_text::write(&advice, &groups, &kept);
    advice
}

/// Drops the samples from times of which some writes are missing. If those are most of the recording, it
/// drops none and returns false.
fn keep_those_with_known_writes(samples: &mut Vec<Sample>, gaps: &[Range<Moment>]) -> bool {
    let is_known = |sample: &Sample| !gaps.iter().any(|gap| gap.contains(&sample.seen.at));
    // The oldest writes make room for new ones, which only shortens the recording.
    let start = gaps.first().filter(|gap| gap.start == ALL_TIME.start).map_or(ALL_TIME.start, |gap| gap.end);
    let recent = samples.iter().filter(|sample| sample.seen.at >= start).count();
    let is_enough =
        samples.is_empty() || samples.iter().filter(|sample| is_known(sample)).count() * 2 > recent;
    samples.retain(|sample| !is_enough || is_known(sample));
    is_enough
}

/// What the routes are judged with, and what is gathered from them.
struct Study<'a> {
    kept: &'a Kept,
    writes: &'a Writes,
    wrong: f64,
    /// The reads of all routes.
    requests: f64,
    /// One for each route that has a plan, in the order in which they were judged.
    purged: Vec<Purged>,
    /// For each write route, the hits that are lost to the purges that it keeps out of doubt.
    gains: Vec<f64>,
}

impl Study<'_> {
    fn route(&mut self, index: usize, group: &mut Group) -> RouteAdvice {
        let watched = group.samples[group.samples.len() - 1].seen.at.since(group.samples[0].seen.at);
        let mut advice = RouteAdvice {
            path: group.path.clone(),
            host: group.host.clone(),
            is_configured: group.position.is_some(),
            requests: group.requests(),
            watched_seconds: watched.as_secs_f64(),
            ..RouteAdvice::default()
        };
        if group.samples.len() < LEAST_REQUESTS || watched < LEAST_WATCHED {
            return advice;
        }
        find_what_counts(group, &mut advice);
        let rules = &group.route.rules;
        let obstacle = usual_obstacle(&group.samples, |sample| sample.seen.unstorable);
        let needs_force =
            obstacle.is_some() && usual_obstacle(&group.samples, Sample::unstorable_by_force).is_none();
        let is_off = !rules.cache && self.kept.own(group.position).0.contains_key("cache");
        if let Some(reason) = is_off.then_some(Reason::CacheOff).or(obstacle) {
            (advice.verdict, advice.obstacle) = (Recommendation::Unstorable, Some(reason.advice().into()));
            if is_off || !needs_force {
                return advice;
            }
        }
        let bypasses_users = rules.credentials == Some(Credentials::Bypass)
            && self.kept.get(group.position, "credentials").is_some();
        let replay = |samples| Replay::new(samples, rules, bypasses_users, needs_force);
        if replay(&group.samples).repeats() < LEAST_REPEATS {
            return advice;
        }
        let reads = effects::reads(group);
        let learned = purges::learn(&reads, self.writes, real(advice.requests) / self.requests);
        let mut samples = group.samples.clone();
        for (sample, forecast) in samples.iter_mut().zip(learned.forecasts) {
            sample.forecast = forecast;
        }
        // A `refresh` that would not have run out even twice has not been tested.
        let (longest, model) = (rules.ttl.min(watched / 2), replay(&samples));
        advice.curve = model.curve(longest);
        let point = best(&advice.curve, self.wrong);
        if needs_force {
            advice.offer_force(point);
        } else {
            advice.recommend(point);
        }
        if let Some(point) = point {
            advice.cache_requires = reads.usual_in_requests();
            self.purged.push(Purged { group: index, sources: reads.sources, rules: learned.rules });
            model.add_losses_to_doubt(point.refresh_seconds, &mut self.gains);
        } else if !needs_force {
            let mut samples = samples.clone();
            for sample in &mut samples {
                sample.ignore_timings();
                sample.forecast = Forecast::default();
            }
            let model = Replay::new(&samples, rules, bypasses_users, false);
            advice.without_timings = best(&model.curve(longest), self.wrong);
        }
        advice
    }
}

/// Finds the fields, parameters and users that make no difference, and takes the first two out of the samples.
fn find_what_counts(Group { route, samples, .. }: &mut Group, advice: &mut RouteAdvice) {
    let rules = &route.rules;
    let ignored =
        Ignored { query: rules.key.ignore_query.clone(), headers: rules.key.ignore_headers.clone() };
    for sample in &mut *samples {
        sample.ignore_parameters(&ignored);
    }
    let volatile = volatile::find(samples);
    for sample in &mut *samples {
        sample.ignore_fields(&volatile);
    }
    // A field such as a price may change every time and still be all that a parameter or a user decides.
    let hides_data = !volatile.iter().all(|pointer| volatile::is_bookkeeping(pointer));
    let ignored = parameters::ignore_irrelevant(samples, &rules.key, ignored, hides_data);
    (advice.ignore_query, advice.ignore_headers) = (ignored.query.0, ignored.headers.0);
    advice.shared_by = sharing::judge(samples, hides_data);
    advice.volatile = rules.volatile.iter().map(ToString::to_string).chain(volatile).collect();
    advice.volatile.sort();
    advice.volatile.dedup();
}

/// The point with the longest `refresh` that is wrong seldom enough, if that gets enough hits.
fn best(curve: &[Point], wrong: f64) -> Option<Point> {
    let longest = curve.iter().take_while(|point| point.wrong <= wrong).last();
    longest.filter(|point| point.hit_ratio >= LEAST_HIT_RATIO).copied()
}

/// The commonest reason why responses could not be stored, if most could not.
fn usual_obstacle<'a>(samples: &[Sample<'a>], obstacle: fn(&Sample<'a>) -> Option<Reason>) -> Option<Reason> {
    let mut counts = HashMap::<_, usize>::new();
    for reason in samples.iter().filter_map(obstacle) {
        *counts.entry(reason).or_default() += 1;
    }
    let is_usual = counts.values().sum::<usize>() * 2 > samples.len();
    let (reason, _) = counts.into_iter().max_by_key(|&(reason, count)| (count, reason.name()))?;
    is_usual.then_some(reason)
}
