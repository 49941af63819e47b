//! Purges that cannot be heard, or that may have been lost for good.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Relay, Rig, until};

const LONG: &str = "defaults.refresh = '1h'\n";

#[tokio::test]
async fn entries_have_a_limit_for_as_long_as_the_link_to_redis_stalls() {
    let mut rig = Rig::fleet(0, "").await;
    let relay = Relay::distant(&rig.redis, Duration::ZERO);
    // The lease runs out after one second, long before Redis counts as away.
    rig.add(&format!("{LONG}redis.url = '{}'", relay.url())).await;
    rig.get("/menu").await;

    relay.set_paused(true);
    rig.until_redis("stalled").await;

    let hit = rig.get("/menu").await;
    assert_eq!((hit.text(), hit.doubt()), ("v1", Some("unheard-purges")));
    assert!(rig.explain("/menu").await["entry"]["limit"]["seconds"].as_f64().unwrap() < 60.0);
    assert!(rig.admin_get("/metrics").await.text().contains(r#"herdless_purges_unheard{source="redis"} 1"#));

    relay.set_paused(false);
    rig.until_redis("up").await;

    let hit = rig.get("/menu").await;
    assert_eq!((hit.text(), hit.doubt()), ("v1", None));
    assert_eq!(rig.stat("/redis/outages").await, 1);
}

#[tokio::test]
async fn an_instance_that_dies_in_an_outage_with_a_queued_purge_turns_the_others_entries_stale_once() {
    let mut rig = Rig::fleet(2, &format!("{LONG}{}", super::IMPATIENT)).await;
    rig.assert_united().await;
    rig.origin.set("/menu", "old");
    rig.read_everywhere("/menu").await;
    rig.redis.process.signal("STOP");
    rig.until_redis("away").await;

    rig.origin.set("/menu", "new");
    rig[1].call("PUT", "/menu").await;
    rig[1].process.kill();
    rig.redis.process.signal("CONT");

    until("the change shows", async || rig[0].get("/menu").await.text() == "new").await;
    rig[0].process.until_log("its last purges may be lost").await;

    let joined = rig.redis.keys("*:joined:*purge*").await.remove(0);
    until("it is forgotten", async || {
        rig.redis.run(&["ZCOUNT", &joined, "1", "1"]).await.as_u64() == Some(1)
    })
    .await;
    rig.add(LONG).await;
    assert_eq!(rig[2].get("/menu").await.doubt(), None);
}

#[tokio::test]
async fn an_instance_that_crashes_limits_the_others_trust_and_one_that_shuts_down_does_not() {
    let rig = Rig::fleet(3, LONG).await;
    rig.assert_united().await;
    rig.get("/menu").await;

    rig[1].process.signal("TERM");
    rig[1].process.until_exit().await;
    // By the end of this purge, Redis has told the first instance who is left.
    rig.purge(json!({ "url": "/other" })).await;
    assert_eq!(rig.get("/menu").await.doubt(), None);

    rig[2].process.kill();
    rig[0].until_stat("/unheard/peer", true).await;
    assert_eq!(rig.get("/menu").await.doubt(), Some("unheard-purges"));
}

#[tokio::test]
async fn entries_from_before_a_restart_of_redis_that_no_instance_witnessed_are_stale() {
    let mut rig = Rig::with(LONG).await;
    rig.get("/menu").await;
    rig.add(LONG).await;
    assert_eq!(rig[1].explain("/menu").await["entry"]["state"], "fresh");
    rig.redis.run(&["SAVE"]).await;
    rig.purge(json!({ "url": "/menu" })).await;

    rig.instances.drain(..).for_each(|instance| instance.process.kill());
    rig.redis.restart().await;
    rig.add(LONG).await;

    assert_eq!(rig.explain("/menu").await["entry"]["state"], "stale");
    assert_eq!(rig.get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn a_lone_instance_that_is_replaced_limits_its_successors_trust_unless_it_shut_down() {
    for (signal, doubt) in [("TERM", None), ("KILL", Some("unheard-purges"))] {
        let mut rig = Rig::with(LONG).await;
        rig.get("/menu").await;
        rig[0].process.signal(signal);
        rig[0].process.until_exit().await;
        // As if the lease had long run out, so that the successor never sees it listed.
        for leases in rig.redis.keys("*:leases:*").await {
            rig.redis.run(&["DEL", &leases]).await;
        }

        rig.add(LONG).await;

        rig[1].until_stat("/unheard/peer", doubt.is_some()).await;
        let hit = rig[1].get("/menu").await;
        assert_eq!((hit.text(), hit.doubt()), ("v1", doubt), "{signal}");
    }
}
