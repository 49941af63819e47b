//! One client cannot take all of Redis's memory.

use crate::harness::{Reply, Rig};

const GREEDY: &str = "192.0.2.1";
const OTHER: &str = "192.0.2.2";

/// Redis has room for about 80 of its responses.
async fn rig_with(settings: &str) -> Rig {
    let rig = Rig::with(&format!("server.trusted_proxies = ['127.0.0.1']\n{settings}")).await;
    rig.redis.run(&["CONFIG", "SET", "maxmemory", "20mb", "maxmemory-policy", "volatile-lru"]).await;
    rig.origin.set("*", Reply::ok(vec![b'1'; 200_000]).header("content-type", "image/png"));
    rig
}

async fn get_as(rig: &Rig, client: &str, target: &str) {
    assert_eq!(rig.get(target).header("x-forwarded-for", client).await.text().len(), 200_000);
    rig.until_stat("/fills", 0).await;
}

async fn flood(rig: &Rig) {
    for id in 0..150 {
        get_as(rig, GREEDY, &format!("/logo/{id}")).await;
    }
}

async fn has_evicted(rig: &Rig) -> bool {
    !rig.redis.run(&["INFO", "stats"]).await.as_str().unwrap().contains("evicted_keys:0")
}

#[tokio::test]
async fn a_flood_of_urls_evicts_no_login_and_is_still_cached_in_memory() {
    let rig = rig_with("session.key = 'login:{token}'").await;
    rig.redis.run(&["SET", "login:ann", "1", "EX", "600"]).await;

    flood(&rig).await;

    assert!(!has_evicted(&rig).await);
    let calls = rig.origin.calls("/logo/149");
    get_as(&rig, GREEDY, "/logo/149").await;
    assert_eq!((calls, rig.origin.calls("/logo/149")), (1, 1));
}

#[tokio::test]
async fn a_flood_of_urls_leaves_room_for_the_entries_of_other_clients() {
    let rig = rig_with("").await;
    for id in 0..6 {
        get_as(&rig, OTHER, &format!("/before/{id}")).await;
    }

    flood(&rig).await;
    rig[0].process.until_log("has used up its share of Redis").await;
    let held = rig.redis.keys("herdless:{*}").await.len();
    get_as(&rig, OTHER, "/after").await;

    assert_eq!(rig.redis.keys("herdless:{*}").await.len(), held + 1);
    assert!(!has_evicted(&rig).await);
}

#[tokio::test]
async fn a_client_that_is_all_but_alone_may_fill_redis() {
    let rig = rig_with("").await;
    get_as(&rig, OTHER, "/health").await;

    flood(&rig).await;

    assert!(has_evicted(&rig).await);
}
