//! The decisions of lookups and fills, in simulated time. Each test plays the tiers and the origin.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use http::{Request, Response};

use super::backend::Backend;
use super::context::Context;
use super::event::{FlightEvent, Previous, Resolution};
use super::fill::conclude::{FillResult, WriteBack};
use super::fill::decide::{Fill, HeadVerdict, Role, Verdict};
use super::lookup::decide::{Lookup, Step};
use super::request::{CacheRequest, Intent};
use crate::cache::origin::{Origin, OriginResponse, Turn};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::policy::exchange::{Arrival, Exchange};
use crate::policy::key::vary::Vary;
use crate::policy::outcome::{Failure, Outcome, Reason, Tier};
use crate::policy::record::draft::Draft;
use crate::policy::record::entry::{NoteKind, Record};
use crate::policy::rules::{Freshness, Mode, Rules};
use crate::policy::testing::headers;
use crate::purge::marker::{KeyHash, Marker};
use crate::purge::mirror::{Mirror, Stamp};
use crate::purge::tags::Tags;
use crate::route::Route;
use crate::telemetry::metrics::Metrics;

type Lines<'a> = &'a [(&'static str, &'a str)];

struct NeverCalled;

impl Origin for NeverCalled {
    fn send(&self, _: Request<Body>, _: IpAddr, _: Turn) -> BoxFuture<'_, Result<OriginResponse, Failure>> {
        unreachable!("decisions do no I/O")
    }

    fn timeout(&self) -> Duration {
        Duration::ZERO
    }
}

fn second(count: u64) -> Moment {
    Moment(0) + Duration::from_secs(count)
}

/// One route, whose entries by default are fresh for 30 s and kept for an hour, and its purge log.
struct World {
    backend: Arc<Backend>,
    purges: Mirror,
    /// How long the origin takes.
    delay: Duration,
}

impl World {
    fn new(rules: Rules) -> Self {
        let route = Arc::new(Route::plain("test", rules, ["origin"]));
        let backend = Backend {
            route,
            origin: Arc::new(NeverCalled),
            metrics: Metrics::default().route("test"),
            recorder: None,
            confirmer: None,
        };
        Self { backend: Arc::new(backend), purges: Mirror::new(100), delay: Duration::ZERO }
    }

    fn request(&self, intent: Intent, lines: Lines) -> Arc<CacheRequest> {
        let (mut head, ()) = Request::get("/menu").body(()).unwrap().into_parts();
        head.headers = headers(lines);
        Arc::new(CacheRequest::new(self.backend.clone(), intent, head, "".into(), Context::new()))
    }

    fn read(&self) -> Arc<CacheRequest> {
        self.request(Intent::Read, &[])
    }

    fn purge(&self) {
        self.purges.append(&[Marker::from(KeyHash::path("/menu"))], second(0));
    }

    /// A leader's fill that calls the origin now.
    fn begin_fill(&self, request: Arc<CacheRequest>, previous: Previous) -> (Fill, Stamp) {
        let variant = request.variant(Vary::default());
        (Fill { request, variant, previous, role: Role::Leader, earlier_failure: None }, self.purges.stamp())
    }

    fn origin_answers(
        &self,
        (fill, stamp): (Fill, Stamp),
        status: u16,
        lines: Lines,
        now: Moment,
    ) -> FillResult {
        let (mut head, ()) = Response::builder().status(status).body(()).unwrap().into_parts();
        head.headers = headers(lines);
        let arrival = Arrival { now, wall: SystemTime::UNIX_EPOCH, delay: self.delay, random: 0.0 };
        let exchange =
            Exchange { request: &fill.request.head, status: head.status, response: &head.headers, arrival };
        let verdict = match fill.on_head(&exchange, &self.purges) {
            HeadVerdict::Store(storable) => {
                let (status, headers, cost, received) =
                    (head.status, head.headers, Duration::ZERO, arrival.wall);
                let draft = Box::new(Draft {
                    storable,
                    status,
                    headers,
                    body: "soup".into(),
                    tags: Tags::default(),
                    cost,
                    received,
                    limit: None,
                });
                Verdict::Storable { draft, revalidated: false }
            }
            HeadVerdict::Fail(failure) => Verdict::Failed(failure, None),
            HeadVerdict::Unstorable(reason) => fill.unstorable(reason, head, None),
            HeadVerdict::Inspect(_) | HeadVerdict::OneOff(_) => unreachable!(),
        };
        fill.conclude(verdict, stamp, &self.purges, now)
    }

    fn fill(&self, previous: Previous, status: u16, lines: Lines, now: Moment) -> FillResult {
        self.origin_answers(self.begin_fill(self.read(), previous), status, lines, now)
    }

    /// What a new request does about a record in memory.
    fn look_up(&self, record: &Record, now: Moment) -> Step {
        Lookup::new(&self.read(), &self.purges).on_memory(Some(record.clone()), None, now)
    }

    /// What a new request would hand to a fill for that record.
    fn previous(&self, record: &Record, now: Moment) -> Previous {
        let Step::Fill(previous) = self.look_up(record, now) else { panic!("it needs no fill") };
        previous
    }
}

fn stored(result: &FillResult) -> Record {
    let WriteBack::Records { records, .. } = &result.write_back else { panic!("nothing was stored") };
    records[0].1.clone()
}

fn outcome(step: &Step) -> Option<Outcome> {
    if let Step::Done(Resolution::Entry(found)) = step { Some(found.outcome) } else { None }
}

#[test]
fn an_entry_is_fresh_until_refresh_stale_until_ttl_and_then_missing() {
    let world = World::new(Rules::default());
    let record = stored(&world.fill(Previous::Nothing, 200, &[], second(0)));

    assert_eq!(outcome(&world.look_up(&record, second(29))), Some(Outcome::Hit(Tier::Memory)));
    assert!(matches!(world.previous(&record, second(30)), Previous::Stale(_)));
    assert!(matches!(world.previous(&record, second(3599)), Previous::Stale(_)));
    assert!(matches!(world.previous(&record, second(3600)), Previous::Nothing));
}

#[test]
fn the_mode_decides_who_waits_for_a_refresh() {
    for (mode, leader_waits, follower_waits) in
        [(Mode::Inline, true, false), (Mode::Background, false, false), (Mode::Wait, true, true)]
    {
        let (world, now) = (World::new(Rules { mode, ..Rules::default() }), second(40));
        let previous = world.previous(&stored(&world.fill(Previous::Nothing, 200, &[], second(0))), now);
        let (stale, request) = (previous.stale().unwrap(), world.read());
        let lookup = Lookup::new(&request, &world.purges);

        assert_eq!(!lookup.refreshes_in_background(stale, now), leader_waits, "{mode:?}");
        assert_eq!(
            lookup.keeps_waiting(&FlightEvent::Refreshing(stale.clone()), now),
            follower_waits,
            "{mode:?}"
        );
    }
}

#[test]
fn a_fetch_that_a_purge_overtakes_serves_only_those_who_came_before_the_purge() {
    let (world, now) = (World::new(Rules::default()), second(1));
    let (early, late) = (world.read(), world.read());
    let fill = world.begin_fill(world.read(), Previous::Nothing);
    let mut before = Lookup::new(&early, &world.purges);
    world.purge();
    let mut after = Lookup::new(&late, &world.purges);

    let result = world.origin_answers(fill, 200, &[], now);

    assert_eq!(outcome(&before.on_event(result.event.clone(), now)), Some(Outcome::Waited(Tier::Memory)));
    assert!(matches!(after.on_event(result.event.clone(), now), Step::ReadMemory));
    assert!(matches!(world.previous(&stored(&result), now), Previous::Nothing));
}

#[test]
fn a_follower_of_another_variant_starts_over_under_its_own_key() {
    let world = World::new(Rules::default());
    let [french, german] =
        ["fr", "de"].map(|language| world.request(Intent::Read, &[("accept-language", language)]));
    let result = world.origin_answers(
        world.begin_fill(french, Previous::Nothing),
        200,
        &[("vary", "accept-language")],
        second(1),
    );
    let mut lookup = Lookup::new(&german, &world.purges);

    assert!(matches!(lookup.on_event(result.event, second(1)), Step::ReadMemory));
    assert!(lookup.variant().vary.contains(&http::header::ACCEPT_LANGUAGE));
}

#[test]
fn it_takes_a_second_4xx_to_make_a_key_hit_for_pass() {
    let world = World::new(Rules::default());
    let first = world.fill(Previous::Nothing, 403, &[], second(0));
    assert!(matches!(first.event, FlightEvent::Note(NoteKind::ProvisionalHitForPass)));

    let second_note = stored(&world.fill(world.previous(&stored(&first), second(0)), 403, &[], second(0)));

    assert!(matches!(world.look_up(&second_note, second(1)), Step::FetchAlone(Reason::Status, _)));
    assert!(
        matches!(world.look_up(&second_note, second(2)), Step::Fill(_)),
        "Redis is read again after a second"
    );
}

#[test]
fn a_failed_refresh_serves_the_stale_entry_and_backs_off_as_asked_up_to_a_minute() {
    let world = World::new(Rules::default());
    let record = stored(&world.fill(Previous::Nothing, 200, &[], second(0)));
    for (retry_after, until) in [("", 41), ("5", 45), ("9999", 100)] {
        let result =
            world.fill(world.previous(&record, second(40)), 503, &[("retry-after", retry_after)], second(40));

        assert!(matches!(result.write_back, WriteBack::Backoff(backoff) if backoff.until == second(until)));
        assert_eq!(outcome(&Step::Done(result.resolution.unwrap())), Some(Outcome::Stale(Tier::Memory)));
    }
}

#[test]
fn an_error_with_a_lifetime_is_stored_only_once_the_previous_entry_can_no_longer_cover_for_it() {
    let world = World::new(Rules { freshness: Freshness::Origin, ..Rules::default() });
    let good = [("cache-control", "max-age=10, stale-if-error=20")];
    let record = stored(&world.fill(Previous::Nothing, 200, &good, second(0)));
    let fails_at =
        |now| world.fill(world.previous(&record, now), 500, &[("cache-control", "max-age=5")], now).event;

    assert!(matches!(fails_at(second(29)), FlightEvent::Failed { stale: Some(_), .. }));
    assert!(matches!(fails_at(second(30)), FlightEvent::Entry { .. }));
}

#[test]
fn a_forced_refresh_takes_no_entry_from_a_flight_that_may_have_begun_before_it() {
    let (world, now) = (World::new(Rules::default()), second(1));
    let forced = || world.request(Intent::Refresh, &[]);
    let event = world.origin_answers(world.begin_fill(forced(), Previous::Nothing), 200, &[], now).event;
    let request = forced();
    let mut lookup = Lookup::new(&request, &world.purges);

    assert!(matches!(lookup.on_event(event.clone(), now), Step::ReadMemory));
    assert!(outcome(&lookup.on_event(event, now)).is_some());
}

#[test]
fn a_request_whose_leaders_keep_leaving_ends_up_fetching_for_itself() {
    let world = World::new(Rules::default());
    let request = world.read();
    let mut lookup = Lookup::new(&request, &world.purges);

    assert!(
        (0..20).any(|_| matches!(lookup.on_event(FlightEvent::Abandoned, second(0)), Step::FetchAlone(..)))
    );
}

#[test]
fn followers_share_a_response_that_took_longer_than_its_max_age_and_later_requests_do_not() {
    let world = World {
        delay: Duration::from_secs(3),
        ..World::new(Rules { freshness: Freshness::Origin, ..Rules::default() })
    };
    let request = world.read();
    let mut follower = Lookup::new(&request, &world.purges);

    let result = world.fill(Previous::Nothing, 200, &[("cache-control", "max-age=1")], second(3));

    assert!(outcome(&follower.on_event(result.event.clone(), second(3))).is_some());
    assert!(matches!(world.look_up(&stored(&result), second(3) + Duration::from_millis(1)), Step::Fill(_)));
}
