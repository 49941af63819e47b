//! Values of any type under our keys that we did not write.

use serde_json::json;

use crate::harness::{Load, Rig};

/// Commands without their key. None sets an expiry, so the junk stays until it is replaced.
const JUNK: [&[&str]; 8] = [
    &["SET", ""],
    &["SET", "junk"],
    &["SET", "\u{1}\u{7f}\u{7f}\u{7f}"],
    &["RPUSH", "junk"],
    &["HSET", "junk", "junk"],
    &["SADD", "junk"],
    &["ZADD", "1", "junk", "-inf", "", "inf", "more junk"],
    &["XADD", "*", "junk", "junk"],
];

/// Replaces the key in one step, so that no instance can write in between.
async fn plant(rig: &Rig, key: &str, junk: &[&str]) {
    rig.redis.run(&[&[junk[0], "junk"], &junk[1..]].concat()).await;
    rig.redis.run(&["RENAME", "junk", key]).await;
}

async fn assert_no_outage(rig: &Rig) {
    for instance in &rig.instances {
        assert_eq!(instance.stat("/redis/outages").await, 0);
    }
}

async fn is_overwritten(suffix: &str) {
    let rig = Rig::fleet(2, "").await;

    for (index, junk) in JUNK.iter().enumerate() {
        let path = format!("/shop/{index}");
        plant(&rig, &(rig.redis_key(&path).await + suffix), junk).await;

        assert_eq!(rig.read_everywhere(&path).await, "v1", "{junk:?}");
    }
    assert_no_outage(&rig).await;
}

#[tokio::test]
async fn junk_in_place_of_an_entry_is_a_miss_and_is_overwritten() {
    is_overwritten("").await;
}

#[tokio::test]
async fn junk_in_place_of_a_lock_holds_nobody_up() {
    is_overwritten(":lock").await;
}

#[tokio::test]
async fn an_entry_cut_short_or_under_the_wrong_key_is_a_miss() {
    let rig = Rig::fleet(2, "").await;
    rig.origin.set("/secret", "secret");
    rig[0].get("/secret").await;
    rig[0].get("/cut").await;
    rig.until_stat("/fills", 0).await;

    rig.redis.run(&["COPY", &rig.redis_key("/secret").await, &rig.redis_key("/menu").await]).await;
    let cut = "redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, -2), 'KEEPTTL')";
    rig.redis.run(&["EVAL", cut, "1", &rig.redis_key("/cut").await]).await;

    assert_eq!(rig[1].get("/menu").await.text(), "v1");
    assert_eq!(rig[1].get("/cut").await.text(), "v2");
}

#[tokio::test]
async fn junk_in_place_of_the_purge_log_does_not_stop_purges() {
    let rig = Rig::fleet(2, "").await;

    for junk in JUNK {
        plant(&rig, "herdless:purges", junk).await;

        // This returns once both instances follow the new log. What they fetched before that is stale.
        assert_eq!(rig.purge(json!({ "tag": "unused" })).await.status, 200);
        rig.assert_united().await;
    }
    assert_no_outage(&rig).await;
}

#[tokio::test]
async fn clients_do_not_notice_junk_under_every_key() {
    let rig = Rig::fleet(2, Load::SETTINGS).await;
    let load = Load::start(&rig, 8);

    load.during(async {
        for round in 0..3 {
            let mut keys = rig.redis.keys("herdless:*").await;
            keys.extend(["herdless:ids".to_owned(), "herdless:sweeper".to_owned()]);
            for (key, junk) in keys.iter().zip(JUNK.iter().cycle().skip(round)) {
                plant(&rig, key, junk).await;
            }
            load.run_on().await;
        }
    })
    .await;

    load.finish().await;
    rig.assert_united().await;
}
