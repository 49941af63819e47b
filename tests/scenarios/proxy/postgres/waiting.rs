//! A write through the proxy waits for the purges of what it committed.

use std::sync::Arc;
use std::time::Instant;

use super::shop::{CHANGE, PRODUCTS, Shop, URL};
use crate::harness::{Crowd, Reply};

/// Makes `/change` commit [`CHANGE`] and respond with `status`. No route says that it purges [`URL`].
async fn commit_on_writes(shop: &Shop, status: u16) {
    let session = Arc::new(shop.database.connect().await);
    shop.rig.origin.on_async("/change", move |_| {
        let session = session.clone();
        async move {
            session.batch_execute(CHANGE).await.unwrap();
            Reply::status(status)
        }
    });
}

#[tokio::test]
async fn a_write_returns_once_its_commit_is_purged_on_every_instance() {
    for notify in [true, false] {
        let shop = Shop::open_with(3, PRODUCTS, &format!("postgres.notify = {notify}")).await;

        for status in [200, 422, 500] {
            commit_on_writes(&shop, status).await;
            for writer in shop.rig.instances.iter().cycle().take(9) {
                let before = shop.rig.read_everywhere(URL).await;
                assert_eq!(writer.call("POST", "/change").await.status, status);
                assert_ne!(shop.rig.read_everywhere(URL).await, before, "notify = {notify}, {status}");
            }
        }
    }
}

#[tokio::test]
async fn writes_cost_a_query_each_and_share_one_when_they_are_simultaneous() {
    let shop = Shop::open(1).await;
    shop.database.run("ALTER SYSTEM SET log_statement = 'all'; SELECT pg_reload_conf()").await;
    let reads = || shop.database.process.logs("herdless_read(").len() as u64;
    // The instance also reads by itself, once a second and after each check of the triggers.
    let began = Instant::now();
    let polls = || 2 * (began.elapsed().as_secs() + 1);

    for _ in 0..20 {
        shop.rig.call("POST", "/one").await;
    }
    let alone = reads();
    assert!((10..=20 + polls()).contains(&alone), "{alone}");

    let lock = shop.database.connect().await;
    lock.batch_execute("BEGIN; LOCK herdless.outbox").await.unwrap();
    let crowd: Crowd = (0..40).map(|_| shop.rig.call("POST", "/many")).collect();
    shop.rig.origin.until_calls("/many", 40).await;
    drop(lock);
    crowd.bodies().await;
    assert!(reads() - alone <= 10 + polls(), "{}", reads() - alone);
}

#[tokio::test]
async fn a_write_goes_on_when_the_database_is_stuck_and_the_state_says_so() {
    let shop = Shop::open(1).await;
    let lock = shop.database.connect().await;
    lock.batch_execute("BEGIN; LOCK herdless.outbox").await.unwrap();

    assert_eq!(shop.rig.call("POST", "/one").await.status, 200);

    shop.rig.process.until_log("no response in 1 s").await;
    assert_eq!(shop.database.run("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted").await, "t");
    assert!(shop.rig.stats().await["postgres"]["lag_seconds"].as_f64().unwrap() >= 1.0);
    drop(lock);
    shop.until_state("up").await;
}

#[tokio::test]
async fn without_wait_a_write_makes_no_query() {
    let shop = Shop::open_with(1, PRODUCTS, "postgres.wait = false").await;
    shop.database.run("ALTER SYSTEM SET log_statement = 'all'; SELECT pg_reload_conf()").await;
    let began = Instant::now();

    for _ in 0..30 {
        shop.rig.call("POST", "/one").await;
    }

    let reads = shop.database.process.logs("herdless_read(").len() as u64;
    assert!(reads <= 2 * (began.elapsed().as_secs() + 1), "{reads}");
}
