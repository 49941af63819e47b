//! `HERDLESS_TEST_SEEDS` sets how many seeds are run. `HERDLESS_TEST_SEED` runs one, and prints all that happens in it.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::faults::{Extent, Fault, Kind};
use super::plan::Plan;
use super::promises::{Broken, check};
use super::world::run;
use crate::fleet::redis::simulated::conformance::RealRedis;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.trim().parse().unwrap())
}

/// Prints what went wrong, if anything did.
fn holds(seed: u64, is_verbose: bool) -> bool {
    let outcome = catch_unwind(|| {
        let plan = Plan::of(seed);
        check(&plan, &run(&plan, is_verbose).0).map_err(|broken| format!("{broken}\n{plan:?}"))
    });
    let outcome = outcome.unwrap_or_else(|_| Err("the simulation panicked".into()));
    outcome.inspect_err(|why| println!("HERDLESS_TEST_SEED={seed}: {why}\n")).is_ok()
}

#[test]
fn the_fleet_keeps_its_promises() {
    if let Some(seed) = number("HERDLESS_TEST_SEED") {
        return assert!(holds(seed, true));
    }
    let (seeds, next, failed) =
        (number("HERDLESS_TEST_SEEDS").unwrap_or(1000), AtomicU64::new(0), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                let own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|seed| *seed < seeds);
                failed.fetch_add(own.filter(|seed| !holds(*seed, false)).count() as u64, Ordering::Relaxed);
            });
        }
    });
    assert_eq!(failed.into_inner(), 0, "of {seeds} seeds");
}

#[test]
fn a_seed_replays_exactly() {
    for plan in (0..40).map(Plan::of) {
        let [first, second] = [(); 2].map(|()| {
            let (history, journal) = run(&plan, false);
            (history, journal.iter().map(|executed| executed.at).collect::<Vec<_>>())
        });
        assert!(first == second, "{plan:?}");
    }
}

#[test]
fn old_reads_are_found_if_purges_wait_for_nobody() {
    let has_old_read = |seed| {
        let plan = Plan { purge_wait: false, ..Plan::of(seed) };
        check(&plan, &run(&plan, false).0).is_err_and(|broken| matches!(*broken, Broken::OldRead(..)))
    };
    assert!((0..20).any(has_old_read));
}

#[test]
fn an_instance_that_is_paused_while_out_of_touch_catches_up_before_it_serves() {
    let ms = Duration::from_millis;
    let fault = |kind, length| Fault { kind, instance: 0, length: ms(length) };
    let faults = vec![(ms(200), fault(Kind::Stall(Extent::All), 400)), (ms(550), fault(Kind::Pause, 600))];
    let mut checked = 0;
    for plan in (0..30).map(Plan::of).filter(|plan| plan.aftermath.is_zero()) {
        let history = run(&Plan { faults: faults.clone(), length: ms(1200), writes: 25, ..plan }, false).0;
        for read in history.reads.iter().filter(|read| read.process == 0 && read.began >= ms(1150)) {
            let earlier =
                history.purges.iter().filter(|purge| purge.spread.is_some_and(|at| at < read.began));
            for change in earlier.filter_map(|purge| purge.change).filter(|change| change.row == read.row) {
                assert!(read.version >= Some(history.version(read.row, change.visible)), "{read:?}");
                checked += 1;
            }
        }
    }
    assert!(checked > 100);
}

#[test]
fn the_simulated_redis_does_what_a_real_one_does() {
    let mut redis = RealRedis::start();
    for plan in (0..40).map(Plan::of) {
        redis.compare(&run(&plan, false).1);
    }
}
