//! A crash between a commit and its purge.

use std::time::Duration;

use super::shop::Shop;

const URL: &str = "/tagged/product:1";
const CHANGE: &str = "UPDATE product SET price = price + 1 WHERE id = 1";
const WAITING: &str = "SELECT count(*) FROM herdless.outbox";

/// Commits a change, and returns while an instance has taken it from the outbox but cannot tell Redis.
async fn hold_between_commit_and_purge(shop: &Shop) {
    assert_eq!(shop.rig.read_everywhere(URL).await, "v1");
    shop.rig.redis.run(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
    shop.database.run(CHANGE).await;
    let holders = "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction' AND backend_xid IS NOT NULL";
    shop.database.until(holders, "1").await;
}

/// Kills every instance, and starts one that has never heard of the change.
async fn replace_the_fleet(shop: &mut Shop) {
    shop.rig.instances.clear();
    shop.rig.redis.run(&["CLIENT", "UNPAUSE"]).await;
    shop.database
        .until("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'herdless'", "0")
        .await;
    shop.rig.add(&shop.settings).await;
}

#[tokio::test]
async fn a_change_made_with_no_instance_running_is_purged_before_one_is_ready() {
    let mut shop = Shop::open(1).await;
    assert_eq!(shop.rig.get(URL).await.text(), "v1");
    shop.rig.instances.clear();

    shop.database.run(CHANGE).await;
    replace_the_fleet(&mut shop).await;

    assert_eq!(shop.rig.get(URL).await.text(), "v2");
}

#[tokio::test]
async fn an_instance_that_dies_with_a_change_in_hand_leaves_it_to_the_next() {
    let mut shop = Shop::open(1).await;
    hold_between_commit_and_purge(&shop).await;

    replace_the_fleet(&mut shop).await;

    assert_eq!(shop.rig.get(URL).await.text(), "v2");
}

#[tokio::test]
async fn an_instance_that_freezes_with_a_change_in_hand_loses_its_turn() {
    let mut shop = Shop::open(1).await;
    hold_between_commit_and_purge(&shop).await;
    shop.rig.process.signal("STOP");
    shop.rig.redis.run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    shop.rig.redis.run(&["CLIENT", "UNPAUSE"]).await;

    shop.rig.add(&shop.settings).await;

    shop.database.until(WAITING, "0").await;
    assert_eq!(shop.rig[1].get(URL).await.text(), "v2");
}

#[tokio::test]
async fn while_redis_is_dead_each_instance_purges_for_itself_and_the_rows_wait() {
    let mut shop = Shop::open(2).await;
    hold_between_commit_and_purge(&shop).await;

    shop.rig.redis.process.kill();
    for _ in 0..2 {
        shop.rig.until_purged_everywhere(URL).await;
        for instance in &shop.rig.instances {
            instance.get(URL).await;
        }
        shop.database.run(CHANGE).await;
    }
    shop.rig.until_purged_everywhere(URL).await;
    assert_eq!(shop.database.run(WAITING).await, "3");

    shop.rig.redis.restart().await;
    shop.database.until(WAITING, "0").await;
}

#[tokio::test]
async fn a_change_outlives_a_crash_of_postgres_and_the_instance_together() {
    let mut shop = Shop::open(1).await;
    hold_between_commit_and_purge(&shop).await;

    shop.database.crash().await;
    shop.rig.instances.clear();
    shop.rig.redis.run(&["CLIENT", "UNPAUSE"]).await;
    shop.rig.add(&shop.settings).await;
    assert_eq!(shop.rig.stats().await["postgres"]["state"], "away");
    shop.database.recover().await;

    shop.rig.until_purged(URL).await;
    assert_eq!(shop.rig.get(URL).await.text(), "v2");
}

/// The tests above stop at one chosen point. Here each crash follows its commit by some random milliseconds,
/// so that it may come before, during or after any step of the purge.
#[tokio::test]
async fn a_crash_at_a_random_moment_after_a_commit_loses_no_purge() {
    let mut shop = Shop::open(2).await;
    let mut dice = fastrand::Rng::with_seed(1);

    for victim in ["instance", "redis", "postgres"].repeat(3) {
        let before = shop.rig.read_everywhere(URL).await;
        // The second commit lands in the pause between two reads of the outbox, so its purge is still to come.
        shop.database.run(&format!("SELECT herdless.purge('other'); {CHANGE}")).await;
        tokio::time::sleep(Duration::from_millis(dice.u64(0..25))).await;
        match victim {
            "instance" => {
                shop.rig.instances.remove(dice.usize(0..2));
                shop.rig.add(&shop.settings).await;
            }
            "redis" => shop.rig.redis.restart().await,
            _ => {
                shop.database.crash().await;
                shop.database.recover().await;
            }
        }

        shop.database.until(WAITING, "0").await;
        shop.rig.until_redis("up").await;
        shop.until_followed().await;
        shop.rig.until_purged_everywhere(URL).await;
        assert_ne!(shop.rig.read_everywhere(URL).await, before, "{victim}");
    }
}
