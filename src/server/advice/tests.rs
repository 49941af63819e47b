//! Made-up traffic with known rates of change, and what the advice makes of it.

mod purges;

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::*;
use crate::proxy::config::{Config, Inputs};
use crate::telemetry::evidence::{
    Field, IdsBuilder, Observation, ObservedResponse, Requester, Timelines, WriteHistory, hash,
};

const ROOMY: usize = 1 << 30;
const SHADOW: &str = "[defaults]\nshadow = true";

/// A request at `at` seconds, and the origin's response.
struct Read {
    at: f64,
    url: String,
    /// The claims of its user.
    user: Option<Value>,
    /// A string is sent as plain text.
    body: Value,
}

fn load(text: &str) -> Config {
    let inputs = Inputs { text: text.into(), upstream: "http://origin".parse().ok(), ..Inputs::default() };
    inputs.load().unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn moment(seconds: f64) -> Moment {
    Moment(0) + Duration::from_secs_f64(seconds)
}

fn recorded(capacity: usize, reads: &[Read]) -> Recording {
    recorded_under(SHADOW, capacity, reads)
}

fn recorded_under(config: &str, capacity: usize, reads: &[Read]) -> Recording {
    let (routes, mut timelines) = (load(config).site.routes, Timelines::new(capacity));
    for Read { at, url, user, body } in reads {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let requester =
            |user: &Value| Requester { credentials: hash(user.to_string()), claims: Field::of_claims(user) };
        let text = body.as_str().map_or_else(|| body.to_string(), String::from);
        let mut ids = IdsBuilder::default();
        ids.add_query(Some(query));
        let observation = Observation {
            at: moment(*at),
            cost: Duration::from_millis(1),
            route: routes.all()[routes.index_of(&HeaderMap::new(), path)].clone(),
            parameters: Field::of_query(Some(query)),
            headers: Box::default(),
            variant: 0,
            requester: user.as_ref().map(requester),
            ids: ids.finish(),
            reply: ObservedResponse::new(StatusCode::OK, text.as_bytes(), &[]).into(),
            unstorable: None,
            is_forceable: false,
        };
        timelines.add(path, observation);
    }
    Recording { timelines: timelines.snapshot(), writes: WriteHistory::default() }
}

fn advise(recording: &Recording) -> Advice {
    advise_under(SHADOW, recording)
}

/// Also checks that the advice is a config that `check` has nothing to say about.
fn advise_under(config: &str, recording: &Recording) -> Advice {
    let advice = super::advise(recording, &load(config).site.routes, config, 0.01);
    assert_eq!(load(&advice.toml).warnings, [""; 0], "{}", advice.toml);
    advice
}

/// The advice on 2,000 requests over 100 s. `read` is given the time, and returns the URL, user and body.
fn advice_on(seed: u64, read: impl Fn(f64, &mut Rng) -> (String, Option<Value>, Value)) -> Advice {
    let mut rng = Rng::with_seed(seed);
    let reads = (0..2000).map(|index| {
        let at = f64::from(index) / 20.0;
        let (url, user, body) = read(at, &mut rng);
        Read { at, url, user, body }
    });
    advise(&recorded(ROOMY, &reads.collect::<Vec<_>>()))
}

/// The chance that an item changes in a second, given its number and the time.
type Shape = fn(usize, f64) -> f64;

const STEADY: Shape = |_, _| 1.0 / 100.0;
const BURSTY: Shape = |_, at| if at % 100.0 < 10.0 { 1.0 / 10.0 } else { 1.0 / 2000.0 };
const MOSTLY_STILL: Shape = |item, _| if item % 10 == 3 { 1.0 / 30.0 } else { 0.0 };

/// Ten minutes of 40 requests a second for `items` items, of which the first are the most popular.
fn traffic(seed: u64, items: usize, shape: Shape) -> Vec<Read> {
    let (mut rng, mut versions, mut at) = (Rng::with_seed(seed), vec![(0, 0.0); items], 0.0);
    let reads = std::iter::from_fn(|| {
        at -= (1.0 - rng.f64()).ln() / 40.0;
        let item = rng.usize(..items).min(rng.usize(..items));
        let (version, settled) = &mut versions[item];
        while *settled < at {
            *version += u32::from(rng.f64() < shape(item, *settled) / 2.0);
            *settled += 0.5;
        }
        let body = json!({ "id": item, "version": *version });
        (at < 600.0).then(|| Read { at, url: format!("/items/{item}"), user: None, body })
    });
    reads.collect()
}

/// The hit ratio and the share of wrong answers of a plain cache.
fn through_a_cache(reads: &[Read], refresh: f64) -> (f64, f64) {
    let (mut entries, mut all, mut hits, mut wrong) = (HashMap::<&str, &Read>::new(), 0.0, 0.0, 0.0);
    for read in reads {
        all += 1.0;
        match entries.get(&*read.url).filter(|stored| read.at < stored.at + refresh) {
            Some(stored) => (hits, wrong) = (hits + 1.0, wrong + f64::from(stored.body != read.body)),
            None => drop(entries.insert(&read.url, read)),
        }
    }
    (hits / all, wrong / all)
}

#[test]
fn the_advice_holds_on_later_traffic_of_the_same_shape() {
    for (name, shape) in [("steady", STEADY), ("bursty", BURSTY), ("mostly still", MOSTLY_STILL)] {
        let advice = advise(&recorded(ROOMY, &traffic(1, 50, shape)));
        let route = &advice.routes[0];

        let (hit_ratio, wrong) = through_a_cache(&traffic(2, 50, shape), route.refresh_seconds.unwrap());

        assert_eq!(route.path, "/items/{id}");
        assert!((hit_ratio - route.hit_ratio.unwrap()).abs() < 0.05, "{name}: {hit_ratio}\n{}", advice.toml);
        assert!((0.004..0.02).contains(&wrong), "{name}: {wrong}\n{}", advice.toml);
    }
}

#[test]
fn a_record_too_small_for_the_traffic_samples_paths_and_predicts_the_same() {
    let reads = traffic(1, 3000, |_, _| 0.0);
    let sample = recorded(3 << 20, &reads);
    let (sampled, whole) = (advise(&sample), advise(&recorded(ROOMY, &reads)));

    assert!(
        sample.timelines.iter().map(|timeline| timeline.observations.len()).sum::<usize>() < reads.len() / 2
    );
    assert!(sampled.requests.abs_diff(whole.requests) < whole.requests / 4);
    assert!((sampled.routes[0].hit_ratio.unwrap() - whole.routes[0].hit_ratio.unwrap()).abs() < 0.05);
}

#[test]
fn nothing_is_advised_on_too_little_or_for_longer_than_was_watched() {
    let reads = traffic(1, 5, |_, _| 0.0);
    let route = |count| advise(&recorded(ROOMY, &reads[..count])).routes.remove(0);

    assert_eq!((route(30).verdict, route(30).refresh_seconds), (Recommendation::TooLittle, None));
    assert!((3.0..10.0).contains(&route(400).refresh_seconds.unwrap()));
}

#[test]
fn stamps_and_tracking_parameters_are_found_and_a_parameter_that_seldom_matters_is_kept() {
    let advice = advice_on(1, |at, rng| {
        let (id, lang, click) = (rng.u8(..10), rng.u8(..40), rng.u64(..));
        let tracking =
            if rng.bool() { format!("&utm_source={}&utm_id={click}", click % 4) } else { String::new() };
        let body =
            json!({ "id": id, "french": lang == 0, "meta": { "made_at": at.floor(), "timeline": click } });
        (format!("/p/{id}?lang={lang}{tracking}"), None, body)
    });

    assert_eq!(advice.routes[0].volatile, ["/meta/made_at", "/meta/timeline"]);
    assert_eq!(advice.routes[0].ignore_query, ["utm_id", "utm_source"]);
}

#[test]
fn a_route_with_only_query_is_judged_by_that_key_and_keeps_it() {
    let config = format!("{SHADOW}\nkey.only_query = ['page']");
    let read = |n: u32| Read {
        at: n.into(),
        url: format!("/list?page={}&t={n}", n % 2),
        user: None,
        body: json!(n % 2),
    };
    let reads: Vec<_> = (0..200).map(read).collect();
    let advice = advise_under(&config, &recorded_under(&config, ROOMY, &reads));
    assert!(advice.routes[0].hit_ratio > Some(0.9));
    assert!(advice.toml.contains(r#"key.only_query = ["page"]"#) && !advice.toml.contains("ignore_query"));
}

#[test]
fn a_page_that_differs_only_in_its_timing_is_left_to_a_person_with_a_refresh_to_try() {
    let page = |unit: &'static str| {
        advice_on(1, move |_, rng| ("/".into(), None, json!(format!("<p>{}{unit}", rng.f64()))))
    };
    assert!(page("ms").toml.contains("cache = false") && page("ms").toml.contains(r#"# refresh = "45s""#));
    assert!(!page(" EUR").toml.contains("refresh"));
}

#[test]
fn a_parameter_that_picks_an_ever_changing_price_is_kept() {
    let advice = advice_on(1, |_, rng| {
        (format!("/quote?symbol={}", rng.u8(..9)), None, json!({ "unit": "EUR", "price": rng.f64() }))
    });
    assert_eq!(advice.routes[0].ignore_query, [""; 0]);
}

#[test]
fn an_answer_that_is_never_the_same_is_not_cached() {
    let advice = advice_on(1, |_, rng| ("/dice".into(), None, json!({ "roll": rng.f64() })));
    assert_eq!(advice.routes[0].verdict, Recommendation::NoGain);
    assert!(advice.toml.contains("cache = false"));
}

/// Who is found to share `/page`, which 40 users of 4 tenants read. `body` is given the user and the time.
fn shared_by(seed: u64, body: fn(u8, f64, &mut Rng) -> Value) -> SharedBy {
    let mut advice = advice_on(seed, |at, rng| {
        let user = rng.u8(..40);
        ("/page".into(), Some(json!({ "sub": user, "tenant": user % 4 })), body(user, at, rng))
    });
    let live: Vec<_> = advice.toml.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(!live.iter().any(|line| line.contains("ignore\"") || line.starts_with("key.claims")));
    advice.routes.remove(0).shared_by
}

#[test]
fn users_who_got_the_same_answers_are_found_even_as_those_change() {
    assert_eq!(shared_by(1, |_, at, _| json!((at / 30.0).floor())), SharedBy::Everyone);
    let by_tenant = shared_by(1, |user, at, _| json!([user % 4, (at / 30.0).floor()]));
    assert_eq!(by_tenant, SharedBy::Claims(vec!["tenant".into()]));
    assert_eq!(shared_by(1, |user, _, _| json!(user)), SharedBy::User);
}

#[test]
fn a_route_that_differs_by_user_is_never_called_shared() {
    let planted: [fn(u8, f64, &mut Rng) -> Value; 5] = [
        |user, _, _| json!({ "is_admin": user == 7 }),
        |user, at, _| json!({ "is_admin": user == 7, "news": (at / 3.0).floor() }),
        |user, at, _| json!({ "cart": user == 7 && at > 80.0 }),
        |user, at, _| json!({ "name": user, "at": at }),
        |user, _, rng| json!({ "unit": "EUR", "balance": f64::from(user) + rng.f64() }),
    ];
    for (index, body) in planted.into_iter().enumerate() {
        for seed in 0..3 {
            let found = shared_by(seed, body);
            assert!(matches!(found, SharedBy::User | SharedBy::Unknown), "route {index}: {found:?}");
        }
    }
}

#[test]
fn a_page_that_only_its_owner_reads_is_not_shared_by_the_owners_many_tokens() {
    // A string stands for a token that has no claims.
    let tokens: [fn(u8, f64, &mut Rng) -> Value; 3] = [
        |user, _, rng| json!({ "sub": user, "jti": rng.u8(..5) }),
        |user, at, _| json!(format!("{user}, renewed {} times", (at / 5.0).floor())),
        |user, _, rng| json!(format!("{user}, on a phone: {}", rng.bool())),
    ];
    for (index, token) in tokens.into_iter().enumerate() {
        let advice = advice_on(1, |at, rng| {
            let user = rng.u8(..8);
            (format!("/inbox/{user}"), Some(token(user, at, rng)), json!(user))
        });
        assert_eq!(advice.routes[0].shared_by, SharedBy::Unknown, "tokens {index}");
    }
}

#[test]
fn a_key_in_the_query_is_kept_although_every_key_got_the_same_answer() {
    let advice = advice_on(1, |_, rng| {
        (format!("/report?api_key={}&utm_user={}", rng.u8(..5), rng.u8(..5)), None, json!(1))
    });
    assert_eq!(advice.routes[0].ignore_query, ["utm_user"]);
}

#[test]
fn a_path_that_was_seldom_seen_is_kept_out_of_a_pattern_that_would_match_it() {
    let advice = advice_on(1, |_, rng| {
        let rare = ["/users/me", "/about"].get(rng.usize(..200));
        (rare.unwrap_or(&"/users/7").to_string(), None, json!(1))
    });
    let paths: Vec<_> = advice.toml.lines().filter(|line| line.starts_with("path")).collect();
    assert_eq!(paths, [r#"path = "/users/{id}""#, r#"path = "/users/me""#]);
    assert_eq!(advice.toml.matches("refresh =").count(), 1);
}

#[test]
fn a_field_that_depends_on_something_outside_the_key_is_not_volatile() {
    let advice =
        advice_on(1, |_, rng| ("/hello".into(), None, json!({ "shop": 1, "visitor": rng.u8(..200) })));
    assert_eq!((advice.routes[0].verdict, advice.routes[0].volatile.len()), (Recommendation::NoGain, 0));
}

#[test]
fn patterns_that_overlap_still_make_a_valid_config() {
    const PATHS: [&str; 9] = [
        "/a/1",
        "/a/1.json",
        "/a/1.csv",
        "/a/1/b",
        "/a/1.json/b",
        "/a/b",
        "/7",
        "/7.json",
        "/1/2/3/4/5/6/7/8/9/1/2/3/4",
    ];
    let advice = advice_on(1, |_, rng| (PATHS[rng.usize(..PATHS.len())].into(), None, json!(1)));
    assert_eq!(advice.toml.matches("[[route]]").count(), PATHS.len());
}
