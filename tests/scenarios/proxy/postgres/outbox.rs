//! Who gets the outbox's rows, what reading them costs, and their removal.

use serde_json::Value;

use super::shop::{CHANGE, PRODUCTS, Shop, URL};
use crate::harness::{Redis, Setup};

const OTHER_URL: &str = "/tagged/product:2";

/// One instance has a Redis of its own, two have none, and two have lost theirs.
#[tokio::test]
async fn every_fleet_gets_every_row_whatever_order_transactions_commit_in() {
    let mut shop = Shop::open(2).await;
    let (alone, other_redis) =
        (Setup::new(&shop.rig.origin.url()).toml(&shop.settings), Redis::start().await);
    shop.rig.instances.extend([alone.start().await, alone.start().await]);
    shop.rig.instances.push(alone.redis(&other_redis.url()).start().await);
    shop.rig.redis.process.kill();
    for instance in &shop.rig.instances {
        instance.get(URL).await;
        instance.get(OTHER_URL).await;
    }

    let earlier = shop.database.connect().await;
    earlier.batch_execute(&format!("BEGIN; SAVEPOINT inner_one; {CHANGE}")).await.unwrap();
    shop.database.run("UPDATE product SET price = 1 WHERE id = 2").await;
    shop.rig.until_purged_everywhere(OTHER_URL).await;
    for instance in &shop.rig.instances {
        assert_eq!(instance.get(URL).await.detail(), "memory");
    }
    earlier.batch_execute("COMMIT").await.unwrap();

    shop.rig.until_purged_everywhere(URL).await;
}

#[tokio::test]
async fn a_fleet_purges_each_commit_once() {
    let shop = Shop::open(3).await;

    assert_eq!(shop.purged_by(CHANGE, &["product:1"]).await, ["product:1"]);

    assert!(shop.purged_by("SELECT", &["product:1"]).await.is_empty());
    assert_eq!(shop.rig.origin.calls("/tagged/product%3A1"), 2);
}

#[tokio::test]
async fn rows_are_removed_and_a_fleet_that_missed_them_purges_what_they_could_have_named() {
    let mut shop = Shop::open(1).await;
    assert_eq!(shop.rig.get(URL).await.text(), "v1");
    shop.rig.instances.clear();
    let other_fleet = Setup::new(&shop.rig.origin.url()).toml(&shop.settings);

    shop.database.run(CHANGE).await;
    let other_fleet = other_fleet.start().await;
    shop.database.until("SELECT count(*) FROM herdless.outbox", "0").await;
    shop.add_instance().await;

    assert_eq!(shop.rig.get(URL).await.text(), "v2");
    assert!(other_fleet.process.logs("may have been missed").is_empty());
}

#[tokio::test]
async fn a_poll_does_not_visit_dead_rows_or_those_of_an_open_transaction() {
    let shop = Shop::open(0).await;
    let rows = "INSERT INTO herdless.outbox (tags) SELECT '{x}' FROM generate_series(1, 100000)";
    let dump = shop.database.connect().await;
    dump.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE product").await.unwrap();
    shop.database.run(&format!("{rows}; SELECT herdless.herdless_trim('999999')")).await;
    let migration = shop.database.connect().await;
    migration.batch_execute(&format!("BEGIN; {rows}")).await.unwrap();

    let read = "SELECT herdless.herdless_read(:'history', :'snapshot')";
    let plan = shop
        .database
        .run(&format!(
            "SELECT herdless.purge('a') \\gset
             SELECT history, pg_current_snapshot() AS snapshot FROM herdless.herdless_history() \\gset
             {CHANGE}; {read} \\gset
             EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {read}"
        ))
        .await;

    let plan: Value = serde_json::from_str(&plan).unwrap();
    assert!(plan[0]["Plan"]["Shared Hit Blocks"].as_u64().unwrap() < 20, "{plan}");
}

#[tokio::test]
async fn a_role_with_the_documented_grants_gets_its_rows_despite_row_security() {
    let mut shop = Shop::open(0).await;
    let grants = "CREATE ROLE reader LOGIN PASSWORD 'hunter2';
                  GRANT USAGE ON SCHEMA herdless TO reader; GRANT SELECT ON herdless.outbox TO reader;
                  ALTER TABLE herdless.outbox ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY";
    shop.database.run(grants).await;
    shop.settings = shop.settings.replace("//app:", "//reader:");
    shop.add_instance().await;

    assert_eq!(shop.purged_by(CHANGE, &["product:1", "product:2"]).await, ["product:1"]);

    let hidden = async {
        shop.database.run(&format!("DROP POLICY herdless ON herdless.outbox; {CHANGE}")).await;
        shop.rig.process.until_log("row security hides").await;
        shop.database.run(&shop.script()).await;
    };
    assert_eq!(shop.purged_during(hidden, &["product:1", "product:2"]).await, ["product:1"]);
}

#[tokio::test]
async fn what_release_0_1_installed_keeps_purging_and_is_migrated_with_its_rows() {
    let mut shop = Shop::without_triggers(PRODUCTS, "").await;
    shop.database.run(include_str!("../../../fixtures/v1/postgres.sql")).await;
    shop.rig.add(&shop.settings).await;
    shop.rig.process.until_log("herdless 0.1").await;
    assert_eq!(shop.purged_by(CHANGE, &["product:1", "product:2"]).await, ["product:1"]);
    shop.database.until("SELECT count(*) FROM herdless.outbox", "0").await;
    shop.rig.get("/tagged/waiting").await;
    shop.rig.instances.clear();

    shop.database.run("SELECT herdless.purge('waiting')").await;
    shop.database.run(&shop.script()).await;
    shop.add_instance().await;

    shop.rig.until_purged("/tagged/waiting").await;
    assert_eq!(shop.purged_by(CHANGE, &["product:1", "product:2"]).await, ["product:1"]);
    assert_eq!(shop.database.run("SELECT count(*) FROM pg_trigger").await, "4");
}
