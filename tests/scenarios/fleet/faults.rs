//! Redis's bad days. Under a [`Load`], no request may fail, and no instance may call the origin twice at once for a key.

mod clock;
mod junk;
mod link;
mod queue;
mod unheard;

use serde_json::json;

use crate::harness::{Load, Rig, until};

/// Short enough to notice a frozen server soon, and long enough not to mistake a busy machine for one.
pub(crate) const IMPATIENT: &str = "redis.timeout = '1s'\n";

async fn assert_one_outage(rig: &Rig) {
    rig.assert_logged_once("Redis is away", "Redis is back").await;
}

pub(crate) async fn restart_empty(rig: &mut Rig, load: &Load) {
    rig.redis.process.kill();
    rig.until_redis("away").await;
    load.run_on().await;
    rig.redis.restart().await;
    rig.until_redis("up").await;
}

pub(crate) async fn freeze(rig: &Rig, load: &Load) {
    rig.redis.process.signal("STOP");
    rig.until_redis("away").await;
    load.run_on().await;
    rig.redis.process.signal("CONT");
    rig.until_redis("up").await;
}

pub(crate) async fn run_out_of_memory(rig: &Rig, load: &Load) {
    rig.redis.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1"]).await;
    rig.until_redis("full").await;
    load.run_on().await;
    rig.redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    rig.until_redis("up").await;
}

/// Squeezes Redis until it evicts at random: entries, locks and the purge log alike.
pub(crate) async fn evict(rig: &Rig, load: &Load) {
    let before = rig.redis.info("evicted_keys").await;
    let limit = (rig.redis.info("used_memory").await + 1_000_000).to_string();
    rig.redis.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", &limit]).await;
    for round in 0..3 {
        for ballast in 0..30 {
            rig.redis.run(&["SETRANGE", &format!("ballast:{round}:{ballast}"), "100000", "x"]).await;
        }
        load.run_on().await;
    }
    assert!(rig.redis.info("evicted_keys").await > before);
    rig.redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    rig.until_redis("up").await;
}

pub(crate) async fn lose_the_log(rig: &Rig, load: &Load) {
    for _ in 0..3 {
        rig.redis.run(&["DEL", "herdless:purges"]).await;
        load.run_on().await;
    }
}

pub(crate) async fn drop_connections(rig: &Rig, load: &Load) {
    for kind in ["pubsub", "normal"] {
        rig.redis.run(&["CLIENT", "KILL", "TYPE", kind]).await;
        load.run_on().await;
        // A kill in the middle of reconnecting would make this an outage.
        rig.until_redis("up").await;
    }
}

#[tokio::test]
async fn instances_start_without_redis_and_unite_when_it_comes() {
    let mut rig = Rig::fleet(0, "").await;
    rig.redis.process.kill();
    rig.add(Load::SETTINGS).await;
    rig.add(Load::SETTINGS).await;
    let load = Load::start(&rig, 1);

    load.until_recovery(async {
        rig.redis.restart().await;
        rig.until_redis("up").await;
    })
    .await;

    load.finish().await;
    rig.assert_united().await;
    assert_one_outage(&rig).await;
}

#[tokio::test]
async fn an_instance_gets_ready_although_redis_accepts_connections_and_says_nothing() {
    let mut rig = Rig::fleet(0, "").await;
    rig.redis.process.signal("STOP");

    rig.add(IMPATIENT).await;

    assert_eq!(rig.get("/menu").await.text(), "v1");
    assert_eq!(rig.get("/menu").await.detail(), "memory");
    rig.redis.process.signal("CONT");
    assert_one_outage(&rig).await;
}

#[tokio::test]
async fn clients_do_not_notice_redis_being_killed_and_restarted_empty() {
    let mut rig = Rig::fleet(2, Load::SETTINGS).await;
    let load = Load::start(&rig, 2);

    load.during(restart_empty(&mut rig, &load)).await;

    load.finish().await;
    rig.assert_united().await;
    assert_one_outage(&rig).await;
}

#[tokio::test]
async fn clients_do_not_notice_redis_freezing() {
    let rig = Rig::fleet(2, &[IMPATIENT, Load::SETTINGS].concat()).await;
    let load = Load::start(&rig, 3);

    load.during(freeze(&rig, &load)).await;

    load.finish().await;
    rig.assert_united().await;
    assert_one_outage(&rig).await;
}

#[tokio::test]
async fn clients_do_not_notice_redis_running_out_of_memory() {
    let rig = Rig::fleet(2, Load::SETTINGS).await;
    let load = Load::start(&rig, 4);
    load.run_on().await;

    // No outage: writes must go on reaching the other instance.
    run_out_of_memory(&rig, &load).await;

    load.finish().await;
    rig.assert_united().await;
    rig.assert_logged_once("Redis is full", "Redis has room again").await;
    assert_eq!(rig.stat("/redis/outages").await, 0);
}

#[tokio::test]
async fn clients_do_not_notice_redis_evicting() {
    let rig = Rig::fleet(2, Load::SETTINGS).await;
    let load = Load::start(&rig, 5);

    evict(&rig, &load).await;

    load.finish().await;
    rig.assert_united().await;
}

#[tokio::test]
async fn clients_do_not_notice_the_purge_log_being_lost() {
    let rig = Rig::fleet(2, Load::SETTINGS).await;
    let load = Load::start(&rig, 6);

    lose_the_log(&rig, &load).await;

    load.finish().await;
    rig.assert_united().await;
}

#[tokio::test]
async fn clients_do_not_notice_dropped_connections_and_instances_subscribe_again() {
    // A write waits one lease for the new connection, and a busy host may need more than the default's.
    let rig = Rig::fleet(2, &format!("{}redis.timeout = '1s'", Load::SETTINGS)).await;
    let load = Load::start(&rig, 7);

    drop_connections(&rig, &load).await;

    load.finish().await;
    rig.assert_united().await;
    let subscribers = async || rig.redis.run(&["PUBSUB", "NUMSUB", "herdless:0:events"]).await[1] == 2;
    until("both instances are subscribed", subscribers).await;
}

#[tokio::test]
async fn without_redis_a_crowd_costs_one_origin_call_per_instance() {
    let rig = Rig::fleet(2, "").await;
    rig.redis.process.kill();
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 20);

    rig.origin.until_calls("/menu", 2).await;
    rig.until_waiters(18).await;
    held.reply("soup");

    assert_eq!(crowd.bodies().await, ["soup"; 20]);
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn a_fill_and_its_waiters_elsewhere_outlive_redis() {
    let rig = Rig::fleet(2, "").await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 10);
    rig.until_waiters(9).await;
    rig.origin.until_calls("/menu", 1).await;

    rig.redis.process.kill();
    rig.origin.until_calls("/menu", 2).await;
    held.reply("soup");

    assert_eq!(crowd.bodies().await, ["soup"; 10]);
    assert_eq!(rig.read_everywhere("/menu").await, "soup");
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn memory_serves_through_an_outage_and_is_not_emptied_after_it() {
    let rig = Rig::with(&[IMPATIENT, Load::SETTINGS].concat()).await;
    rig.get("/menu").await;

    for (signal, state) in [("STOP", "away"), ("CONT", "up")] {
        rig.redis.process.signal(signal);
        rig.until_redis(state).await;

        let answer = rig.get("/menu").await;
        assert_eq!((answer.text(), answer.detail()), ("v1", "memory"));
    }
}

#[tokio::test]
async fn a_full_redis_still_shares_what_it_has_and_carries_purges() {
    let rig = Rig::fleet(2, "").await;
    rig[0].get("/menu").await;
    rig.until_stat("/fills", 0).await;
    rig.redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    rig[0].get("/cold").await;
    rig[1].get("/cold").await;
    rig.until_redis("full").await;

    assert_eq!(rig[1].get("/menu").await.detail(), "redis");
    assert_eq!(rig[0].purge(json!({ "url": "/menu" })).await.status, 200);

    rig[1].until_purged("/menu").await;
    assert_eq!(rig[1].get("/menu").await.text(), "v2");
    assert_eq!(rig[1].get("/menu").await.detail(), "memory");
}

#[tokio::test]
async fn an_entry_that_is_too_long_for_redis_stays_in_memory_and_causes_no_outage() {
    let rig = Rig::fleet(2, "defaults.compress = false").await;
    rig.redis.run(&["CONFIG", "SET", "proto-max-bulk-len", "2mb"]).await;

    for (path, length, elsewhere) in [("/over", 2 << 20, "origin"), ("/under", 3 << 19, "redis")] {
        rig.origin.set(path, "x".repeat(length));
        rig[0].get(path).await;
        rig.until_stat("/fills", 0).await;

        assert_eq!([rig[0].get(path).await.detail(), rig[1].get(path).await.detail()], ["memory", elsewhere]);
    }
    rig.process.until_log("proto-max-bulk-len").await;
    assert_eq!(rig.stat("/redis/outages").await, 0);
}
