//! Simultaneous misses share their calls to Redis.

use crate::harness::{Reply, Rig, Wire};

const CROWD: usize = 24;

/// Each request is for a URL of its own. All are waiting in their sockets when the instance wakes.
async fn miss_together(rig: &Rig, round: usize) {
    let mut wires = Vec::new();
    for _ in 0..CROWD {
        wires.push(Wire::open(rig.address).await);
    }
    rig[0].process.signal("STOP");
    for (id, wire) in wires.iter_mut().enumerate() {
        wire.send(format!("GET /menu/{round}-{id} HTTP/1.1\r\nhost: shop\r\nconnection: close\r\n\r\n"))
            .await;
    }
    rig[0].process.signal("CONT");
    for (id, wire) in wires.iter_mut().enumerate() {
        let response = wire.read_to_end().await;
        assert!(response.contains(&format!("\r\n\r\n/menu/{round}-{id} ")), "{response}");
    }
    rig.until_stat("/fills", 0).await;
}

/// Each response starts with its path, and has about 20 KB.
fn echo_paths(rig: &Rig) {
    rig.origin.on("*", |seen| Reply::ok(format!("{} {}", seen.path(), "x".repeat(20_000))));
}

#[tokio::test]
async fn each_of_the_misses_stores_its_own_entry_and_frees_its_lock() {
    let rig = Rig::fleet(2, "").await;
    echo_paths(&rig);

    miss_together(&rig, 0).await;

    for path in (0..CROWD).map(|id| format!("/menu/0-{id}")) {
        let hit = rig[1].get(&path).await;
        assert_eq!((hit.detail(), hit.text().split(' ').next()), ("redis", Some(&*path)));
    }
    assert_eq!(rig.redis.keys("*:lock").await, [""; 0]);
}

#[tokio::test]
async fn batches_do_not_take_a_full_redis_further_past_its_limit() {
    let rig = Rig::start().await;
    echo_paths(&rig);
    let limit = (rig.redis.info("used_memory").await + 1_000_000).to_string();
    rig.redis.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", &limit]).await;

    for round in 0..10 {
        miss_together(&rig, round).await;
    }

    // The last batch that Redis let begin may go past the limit, which is about 50 entries.
    assert!(rig.redis.keys("herdless:{*}").await.len() <= 50 + CROWD);
    assert_eq!(rig.stat("/redis/outages").await, 0);
}
