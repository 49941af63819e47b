//! What the heads of a shadowed read and its response say to a cache.

use std::sync::Arc;
use std::time::SystemTime;

use http::request::Parts;

use crate::cache::{Answer, Context};
use crate::clock::Moment;
use crate::http::path::path_of;
use crate::policy::conditional::answers_range_or_condition;
use crate::policy::exchange::{Arrival, Exchange};
use crate::policy::key::vary::Vary;
use crate::policy::outcome::Reason;
use crate::policy::rules::{Freshness, Rules};
use crate::policy::storable::Storable;
use crate::route::Route;
use crate::telemetry::evidence::{Field, Ids, Observation, Requester, hash, header_fields};

/// Everything but what is in the bodies. `None` for a failure, or a response to a range or a condition, since
/// those do not show what the resource is now.
pub(super) fn observation(
    route: &Arc<Route>,
    head: &Parts,
    answer: &Answer,
    context: &Context,
) -> Option<Observation> {
    let (rules, now) = (&route.rules, Moment::now());
    let (status, cost) = (answer.response.status(), now.since(context.began));
    if answers_range_or_condition(status) || answer.is_own_error || rules.failure_by_status(status).is_some()
    {
        return None;
    }
    let arrival = Arrival { now, wall: SystemTime::now(), delay: cost, random: 0.0 };
    let exchange = Exchange { request: head, status, response: answer.response.headers(), arrival };
    let storable = |rules: &Rules| Storable::of(&exchange, rules, None, &Vary::default());
    let (unstorable, stored) = match storable(rules) {
        Err(reason @ (Reason::NoStore | Reason::Private | Reason::NoCache)) => {
            (Some(reason), storable(&Rules { freshness: Freshness::Force, ..rules.clone() }))
        }
        other => (other.as_ref().err().copied(), other),
    };
    let is_ambiguous = is_ambiguous(route, head, context);
    let vary = stored.as_ref().map(|stored| stored.vary.clone()).unwrap_or_default();
    let credentials: Vec<_> = rules.credentials_in(&head.headers).collect();
    // Without `[session]` a JWT's claims are taken on trust. They can only lead to a comment in the advice.
    let claims = match &context.key.claims {
        Some(claims) => Some(Field::of_claims(&claims.values)),
        None => rules.unverified_claims(&head.headers).next().map(|claims| Field::of_claims(&claims)),
    };
    Some(Observation {
        at: context.began,
        cost,
        route: route.clone(),
        parameters: Field::of_query(head.uri.query()),
        headers: header_fields(&context.key.headers, &vary.0, &head.headers),
        variant: variant(head, rules, &vary),
        requester: (!credentials.is_empty() || claims.is_some()).then(|| Requester {
            credentials: hash((credentials, &claims)),
            claims: claims.unwrap_or_default(),
        }),
        ids: Ids::default(),
        reply: Arc::default(),
        is_forceable: unstorable.is_some() && stored.is_ok() && !is_ambiguous,
        unstorable: is_ambiguous.then_some(Reason::AmbiguousPath).or(unstorable),
    })
}

/// Whether the path has two routes, depending on how it is read, or would have with the patterns of the advice.
fn is_ambiguous(route: &Route, head: &Parts, context: &Context) -> bool {
    let depth = |path: &str| path.matches('/').count();
    context.other_interpretations.iter().any(|other| {
        other.route.name != route.name
            || (route.pattern.is_none() && depth(&other.path) != depth(&path_of(head)))
    })
}

/// A hash of the headers and cookies that would pick the request's entry, other than its credentials.
fn variant(head: &Parts, rules: &Rules, vary: &Vary) -> u64 {
    let names =
        vary.0.iter().chain(&rules.key.headers).filter(|name| !rules.credential_headers.contains(name));
    let lines: Vec<_> =
        names.flat_map(|name| head.headers.get_all(name).iter().map(move |line| (name, line))).collect();
    hash((lines, rules.keyed_cookies(&head.headers).collect::<Vec<_>>()))
}
