//! Random histories of reads and writes on three instances. No read that starts after a write has
//! returned may get an older version, unless both were within one outage of Redis.
//!
//! `HERDLESS_TEST_SEED` sets the seed, which fixes the clients' choices, the origin's delays and the faults.
//! The same check runs through failovers and resharding in `topologies`.

use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use crate::fleet::faults::{
    IMPATIENT, drop_connections, evict, freeze, lose_the_log, restart_empty, run_out_of_memory,
};
use crate::harness::{Load, Relay, Rig};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

fn settings(more: &str) -> String {
    [IMPATIENT, Load::SETTINGS, more].concat()
}

/// One ordinary instance, one that hears from Redis late, and one that has no memory tier.
async fn unlike_fleet(more: &str) -> (Rig, Relay) {
    let mut rig = Rig::with(&settings(more)).await;
    let relay = Relay::distant(&rig.redis, Duration::from_millis(20));
    rig.add(&format!("{}redis.url = '{}'", settings(more), relay.url())).await;
    rig.add(&format!("{}memory.size = 0", settings(more))).await;
    (rig, relay)
}

/// Some pauses end within the instance's lease, and some after the others have stopped waiting for it.
async fn pause_an_instance(rig: &Rig, rng: &mut Rng) {
    let process = &rig[rng.usize(..2)].process;
    process.signal("STOP");
    sleep(Duration::from_millis(rng.u64(100..3000))).await;
    process.signal("CONT");
}

async fn kill_an_instance(rig: &mut Rig, load: &Load) {
    let successor = rig.setup().toml(&settings("")).start().await;
    load.redirect(0, &successor);
    std::mem::replace(&mut rig.instances[0], successor).process.kill();
}

#[tokio::test]
async fn no_read_after_a_write_is_older_through_pauses_and_kills_of_instances() {
    let seed = number("HERDLESS_TEST_SEED").unwrap_or(1);
    let ((mut rig, _relay), mut rng) = (unlike_fleet("").await, Rng::with_seed(seed));
    let load = Load::start(&rig, seed);

    for round in 1..=3 {
        load.until_writes(round * 100).await;
        pause_an_instance(&rig, &mut rng).await;
    }
    kill_an_instance(&mut rig, &load).await;
    load.until_writes(500).await;

    println!("{}", load.finish().await);
}

#[tokio::test]
async fn the_same_history_has_old_reads_if_writes_wait_for_no_acknowledgement() {
    let (rig, _relay) = unlike_fleet("redis.purge_wait = false\n").await;
    let load = Load::start(&rig, 1);

    load.until_writes(300).await;

    assert!(!load.stop().await.old_reads.is_empty());
}

#[tokio::test]
#[ignore = "runs for HERDLESS_TEST_SECONDS, or two minutes"]
async fn no_read_after_a_write_is_older_through_a_long_run_of_faults() {
    let seed = number("HERDLESS_TEST_SEED").unwrap_or_else(|| fastrand::u64(..));
    let end = Instant::now() + Duration::from_secs(number("HERDLESS_TEST_SECONDS").unwrap_or(120));
    println!("HERDLESS_TEST_SEED={seed}");
    let ((mut rig, _relay), mut rng) = (unlike_fleet("").await, Rng::with_seed(seed));
    let load = Load::start(&rig, seed);

    while Instant::now() < end {
        load.run_on().await;
        match rng.u8(..8) {
            0 => load.during(restart_empty(&mut rig, &load)).await,
            1 => load.during(freeze(&rig, &load)).await,
            2 => run_out_of_memory(&rig, &load).await,
            3 => evict(&rig, &load).await,
            4 => lose_the_log(&rig, &load).await,
            5 => drop_connections(&rig, &load).await,
            6 => pause_an_instance(&rig, &mut rng).await,
            _ => kill_an_instance(&mut rig, &load).await,
        }
        sleep(Duration::from_millis(rng.u64(..2000))).await;
    }

    println!("{}", load.finish().await);
    rig.assert_united().await;
}
