//! Redis's clock is set back. Each test moves what Redis holds into the future, which comes to the same.

use crate::harness::{Reply, Rig, until};

const HOUR_IN_MICROSECONDS: &str = "3600000000";

#[tokio::test]
async fn an_entry_from_the_future_is_fetched_again() {
    let rig = Rig::with("memory.size = 0").await;
    rig.get("/menu").await;

    // This is the most significant byte of the time when it was stored.
    rig.redis.run(&["SETRANGE", &rig.redis_key("/menu").await, "56", "\u{9}"]).await;

    assert_eq!(rig.get("/menu").await.text(), "v2");
    assert_eq!(rig.get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn an_upstreams_rate_loses_one_window_at_most() {
    let rig = Rig::with("upstream = { rate = '1/s', queue_timeout = '2s' }").await;
    rig.get("/first").await;
    let postpone = "local due, wait = redis.call('LINDEX', KEYS[1], 0):match('^(%d+)(.*)$')
        redis.call('LSET', KEYS[1], 0, string.format('%d', due + ARGV[1]) .. wait) redis.call('PERSIST', KEYS[1])";
    rig.redis
        .run(&["EVAL", postpone, "1", &rig.redis.keys("herdless:rate:*").await[0], HOUR_IN_MICROSECONDS])
        .await;

    assert_eq!(rig.get("/second").await.status, 200);
}

#[tokio::test]
async fn a_clients_bucket_goes_on_filling() {
    let rig = Rig::with("defaults.rate_limit = { rate = '1/s', burst = 1 }").await;
    rig.get("/menu").await;
    let postpone = "redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]) + ARGV[1])";
    rig.redis
        .run(&["EVAL", postpone, "1", &rig.redis.keys("herdless:limit:*").await[0], HOUR_IN_MICROSECONDS])
        .await;

    until("the client is let in", async || rig.get("/menu").await.status == 200).await;
}

#[tokio::test]
async fn a_lease_from_the_future_is_cut_short_and_not_dropped() {
    let rig = Rig::start().await;
    let leases = rig.redis.keys("*:leases:*purges*").await.remove(0);

    rig.redis.run(&["ZADD", &leases, "9000000000000000", "1/250000"]).await;

    // Only an instance that has been listed can be missed.
    rig[0].until_stat("/unheard/peer", true).await;
}

#[tokio::test]
async fn a_backoff_does_not_outlast_its_length() {
    let rig = Rig::fleet(2, "defaults.error_backoff = '30s'").await;
    rig.origin.set("/menu", Reply::status(500));
    rig.get("/menu").await;
    rig.origin.set("/menu", "soup");
    assert_eq!(rig[1].get("/menu").await.status, 500);

    rig.redis.run(&["EXPIRE", &rig.redis.keys("*:lock").await[0], "3600"]).await;

    assert_eq!(rig[1].get("/menu").await.text(), "soup");
}
