//! A crash between a commit and its purge.

use super::shop::{CHANGE, Shop, URL};

/// Commits a change, and returns while the first instance is in its turn but cannot read the outbox.
/// Its read goes on when the session that is returned ends.
async fn hold_in_its_turn(shop: &Shop) -> tokio_postgres::Client {
    assert_eq!(shop.rig.read_everywhere(URL).await, "v1");
    let session = shop.database.connect().await;
    session.batch_execute("BEGIN; LOCK herdless.herdless_history").await.unwrap();
    shop.database.until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted", "t").await;
    shop.database.run(CHANGE).await;
    session
}

#[tokio::test]
async fn a_change_made_with_no_instance_running_is_purged_before_one_is_ready() {
    let mut shop = Shop::open(1).await;
    assert_eq!(shop.rig.get(URL).await.text(), "v1");
    assert_eq!(shop.rig.get("/tagged/product:2").await.text(), "v1");
    shop.rig.instances.clear();

    shop.database.run(CHANGE).await;
    shop.rig.add(&shop.settings).await;

    assert_eq!(shop.rig.get(URL).await.text(), "v2");
    assert_eq!(shop.rig.get("/tagged/product:2").await.text(), "v1");
}

#[tokio::test]
async fn an_instance_that_dies_or_freezes_in_its_turn_leaves_the_change_to_the_next() {
    for signal in ["KILL", "STOP"] {
        let mut shop = Shop::open(1).await;
        let session = hold_in_its_turn(&shop).await;

        shop.rig.process.signal(signal);
        drop(session);
        shop.rig.add(&shop.settings).await;

        shop.rig[1].until_purged(URL).await;
        assert_eq!(shop.rig[1].get(URL).await.text(), "v2", "{signal}");
    }
}

#[tokio::test]
async fn an_instance_that_dies_before_redis_has_its_purge_leaves_the_change_to_the_next() {
    let mut shop = Shop::open(1).await;
    let session = hold_in_its_turn(&shop).await;
    shop.rig.redis.run(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
    drop(session);
    shop.rig.until_purged(URL).await;

    shop.rig.instances.clear();
    shop.rig.redis.run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    shop.rig.redis.run(&["CLIENT", "UNPAUSE"]).await;
    shop.rig.add(&shop.settings).await;

    assert_eq!(shop.rig.get(URL).await.text(), "v2");
}

#[tokio::test]
async fn a_change_outlives_a_crash_of_postgres_and_the_instance_together() {
    let mut shop = Shop::open(1).await;
    let _session = hold_in_its_turn(&shop).await;

    shop.rig.instances.clear();
    shop.database.crash().await;
    shop.rig.add(&shop.settings).await;
    assert_eq!(shop.rig.stats().await["postgres"]["state"], "away");
    shop.database.recover().await;

    shop.rig.until_purged(URL).await;
    assert_eq!(shop.rig.get(URL).await.text(), "v2");
}

#[tokio::test]
async fn a_lost_connection_purges_only_what_changed_meanwhile() {
    let shop = Shop::open(1).await;
    let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'herdless'";

    assert_eq!(shop.purged_by(&format!("{cut}; {CHANGE}"), &["product:1", "product:2"]).await, ["product:1"]);
}
