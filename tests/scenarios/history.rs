//! Random histories of reads and writes on three instances, checked against the promise about purges.
//!
//! `HERDLESS_TEST_SEED` sets the seed, which fixes the clients' choices, the origin's delays and the faults.

use std::time::{Duration, Instant};

use crate::faults::{
    IMPATIENT, drop_connections, evict, freeze, lose_the_log, restart_empty, run_out_of_memory,
};
use crate::harness::{Load, Rig};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

/// Two instances with both tiers, and one that asks Redis every time.
async fn mixed_fleet(settings: &str) -> Rig {
    let mut rig = Rig::fleet(2, settings).await;
    rig.add(&format!("{settings}memory.size = 0")).await;
    rig
}

#[tokio::test]
async fn no_read_after_an_acknowledged_write_is_older_than_promised() {
    let rig = mixed_fleet(Load::SETTINGS).await;
    let load = Load::start(&rig, number("HERDLESS_TEST_SEED").unwrap_or(1));

    load.until_writes(400).await;

    let figures = load.finish().await;
    println!("{figures}");
    // A stall can make any one write late. Were notifications not arriving, most would be.
    assert!(figures.late_writes < figures.writes / 4, "{figures}");
}

#[tokio::test]
#[ignore = "runs for HERDLESS_TEST_SECONDS, or two minutes"]
async fn no_read_is_older_than_promised_through_a_long_run_of_redis_faults() {
    let seed = number("HERDLESS_TEST_SEED").unwrap_or_else(|| fastrand::u64(..));
    let end = Instant::now() + Duration::from_secs(number("HERDLESS_TEST_SECONDS").unwrap_or(120));
    println!("HERDLESS_TEST_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut rig = mixed_fleet(&[IMPATIENT, Load::SETTINGS].concat()).await;
    let load = Load::start(&rig, seed);

    while Instant::now() < end {
        let fault = rng.u8(..6);
        load.during(async {
            match fault {
                0 => restart_empty(&mut rig, &load).await,
                1 => freeze(&rig, &load).await,
                2 => run_out_of_memory(&rig, &load).await,
                3 => evict(&rig, &load).await,
                4 => lose_the_log(&rig, &load).await,
                _ => drop_connections(&rig, &load).await,
            }
        })
        .await;
        // Some calms are long enough for the promise to fall due, and some faults come on each other's heels.
        tokio::time::sleep(Duration::from_millis(rng.u64(..5000))).await;
    }

    println!("{}", load.finish().await);
    rig.assert_united().await;
}
