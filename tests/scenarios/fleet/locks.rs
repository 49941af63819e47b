//! The fleet's lock and its races: herds, long fetches, dead owners and clients that leave.

use std::time::Duration;

use crate::harness::{Reply, Rig, Wire, until, until_some};

#[tokio::test]
async fn simultaneous_misses_cost_one_origin_request() {
    let rig = Rig::start().await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 20);

    rig.until_waiters(19).await;
    held.reply("soup");

    let answers = crowd.answers().await;
    assert!(answers.iter().all(|answer| answer.text() == "soup"));
    assert_eq!(answers.iter().filter(|answer| answer.ttl() == "None").count(), 1);
    assert_eq!(answers.iter().filter(|answer| answer.cache_status().contains("collapsed")).count(), 19);
    assert_eq!(rig.origin.calls("/menu"), 1);
}

#[tokio::test]
async fn a_thousand_cold_requests_over_four_instances_cost_one_origin_request() {
    let rig = Rig::fleet(4, "").await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 1000);

    rig.until_waiters(999).await;
    held.reply("soup");

    assert_eq!(crowd.bodies().await, vec!["soup"; 1000]);
    assert_eq!(rig.origin.calls("/menu"), 1);
}

#[tokio::test]
async fn a_thousand_requests_at_refresh_over_four_instances_cost_one_origin_request() {
    let rig = Rig::fleet(4, "").await;
    rig.spawn_gets("/menu", 4).answers().await;
    rig.make_stale("/menu").await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 1000);

    until("all but the refresher have the stale copy", async || crowd.answered() == 999).await;
    held.reply("stew");

    let (refreshed, stale): (Vec<_>, Vec<_>) =
        crowd.answers().await.into_iter().partition(|a| a.ttl() == "Void");
    assert_eq!((refreshed.len(), refreshed[0].text()), (1, "stew"));
    assert!(stale.iter().all(|answer| answer.text() == "v1"));
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn a_fill_that_ends_as_waiters_arrive_strands_none_of_them() {
    let rig = Rig::fleet(3, "").await;

    for id in 0..40 {
        assert_eq!(rig.spawn_gets(&format!("/shop/{id}"), 9).bodies().await, ["v1"; 9]);
    }

    assert_eq!(rig.origin.calls("*"), 40);
}

#[tokio::test]
async fn an_instance_with_an_old_copy_takes_the_new_one_from_redis() {
    let rig = Rig::fleet(2, "").await;
    rig.spawn_gets("/menu", 2).answers().await;
    rig.make_stale("/menu").await;
    rig[0].get("/menu").await;
    rig[0].until_stat("/fills", 0).await;

    until("the second has the new copy", async || rig[1].get("/menu").await.text() == "v2").await;

    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn a_fill_blocks_only_its_own_key() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/slow");
    let _waiting = rig.spawn_gets("/slow", 2);
    let _fetch = held.next().await;

    assert_eq!(rig.get("/quick").await.text(), "v1");
}

#[tokio::test]
async fn the_lease_is_renewed_while_a_fetch_runs_and_released_after_it() {
    let rig = Rig::fleet(2, "").await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 4);
    rig.until_waiters(3).await;
    let lock = until_some("the lock is taken", async || rig.redis.keys("*:lock").await.pop()).await;
    let owner = rig.redis.run(&["GET", &lock]).await;

    rig.redis.run(&["SET", "longer-than-a-lease", "", "PX", "3500"]).await;
    until("an unrenewed lease would have lapsed", async || rig.redis.keys("longer-*").await.is_empty()).await;
    assert_eq!(rig.redis.run(&["GET", &lock]).await, owner);
    held.reply("soup");

    assert_eq!(crowd.bodies().await, ["soup"; 4]);
    assert_eq!(rig.origin.calls("/menu"), 1);
    rig.until_stat("/fills", 0).await;
    assert!(rig.redis.keys("*:lock").await.is_empty());
}

#[tokio::test]
async fn waiters_take_over_when_the_lock_holder_is_killed() {
    let rig = Rig::fleet(3, "").await;
    let mut held = rig.origin.hold("/menu");
    tokio::spawn(rig[0].get("/menu").attempt());
    let _never_answered = held.next().await;
    let crowds = [rig[1].spawn_gets("/menu", 5), rig[2].spawn_gets("/menu", 5)];
    rig.until_waiters(10).await;

    rig[0].process.kill();
    held.reply("soup");

    for crowd in crowds {
        assert_eq!(crowd.bodies().await, ["soup"; 5]);
    }
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn a_holder_that_lost_its_lease_cannot_overwrite_its_successor() {
    let mut rig = Rig::fleet(2, "").await;
    let mut held = rig.origin.hold("/menu");
    let late = rig[0].get("/menu").spawn();
    let late_fetch = held.next().await;
    rig.redis.run(&["DEL", &rig.redis.keys("*:lock").await[0]]).await;
    held.reply("new");
    assert_eq!(rig[1].get("/menu").await.text(), "new");

    late_fetch.reply("old");
    late.await.unwrap();
    rig[0].until_stat("/fills", 0).await;

    rig.add("").await;
    assert_eq!(rig[2].get("/menu").await.text(), "new");
}

#[tokio::test]
async fn a_holder_that_lost_its_lease_cannot_release_its_successors() {
    let rig = Rig::fleet(2, "").await;
    let mut held = rig.origin.hold("/menu");
    let late = rig[0].get("/menu").spawn();
    let late_fetch = held.next().await;
    let lock = rig.redis.keys("*:lock").await.remove(0);
    rig.redis.run(&["DEL", &lock]).await;
    let _successor = rig[1].get("/menu").spawn();
    let _running = held.next().await;
    let owner = rig.redis.run(&["GET", &lock]).await;

    late_fetch.reply(Reply::status(500));
    late.await.unwrap();
    rig[0].until_stat("/fills", 0).await;

    assert_eq!(rig.redis.run(&["GET", &lock]).await, owner);
}

#[tokio::test]
async fn waiters_finish_although_the_client_that_fetched_hangs_up() {
    let rig = Rig::fleet(2, "").await;
    let mut held = rig.origin.hold("/menu");
    let mut impatient = Wire::open(rig.address).await;
    impatient.send("GET /menu HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    let fetch = held.next().await;
    let crowd = rig.spawn_gets("/menu", 4);
    rig.until_waiters(4).await;

    drop(impatient);
    rig.until_stat("/connections", 2).await;
    fetch.reply("soup");

    assert_eq!(crowd.bodies().await, ["soup"; 4]);
    assert_eq!(rig.origin.calls("/menu"), 1);
}

#[tokio::test]
async fn a_fill_is_stored_although_every_client_has_left() {
    let rig = Rig::start().await;
    let held = rig.origin.hold("/menu");
    let clients = [(); 3].map(|()| rig.get("/menu").spawn());
    rig.until_waiters(2).await;
    until("the fetch has begun", async || rig.origin.calls("/menu") == 1).await;

    for client in clients {
        client.abort();
    }
    rig.until_waiters(0).await;
    held.reply("soup");

    rig.until_entry("/menu", "fresh").await;
    assert_eq!(rig.origin.calls("/menu"), 1);
}

#[tokio::test]
async fn a_fetching_client_that_does_not_read_holds_nobody_up() {
    let rig = Rig::with("defaults.max_body = '32MiB'").await;
    let mut held = rig.origin.hold("/report");
    let mut stuck = Wire::open(rig.address).await;
    stuck.send("GET /report HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    let fetch = held.next().await;
    let waiter = rig.get("/report").spawn();
    rig.until_waiters(1).await;

    fetch.reply(Reply::ok(vec![7; 16 << 20]));

    assert_eq!(waiter.await.unwrap().body.len(), 16 << 20);
    assert_eq!(rig.origin.calls("/report"), 1);
}

#[tokio::test]
async fn a_fill_that_trickles_on_for_ever_fails_its_waiters() {
    let rig = Rig::with("upstream.timeout = '1s'").await;
    let mut held = rig.origin.hold("/menu");
    tokio::spawn(rig.get("/menu").attempt());
    let feed = held.next().await.stream(Reply::status(200));
    tokio::spawn(async move {
        let mut drip = tokio::time::interval(Duration::from_millis(100));
        while feed.offer(".").await {
            drip.tick().await;
        }
    });

    // A conditional request cannot read along, so it waits for the fill's end.
    let waiter = rig.get("/menu").header("if-none-match", "\"0\"").await;

    assert_eq!(waiter.status, 504);
}

#[tokio::test]
async fn a_fill_whose_lock_was_evicted_is_kept_in_both_tiers() {
    let rig = Rig::fleet(2, "").await;
    let mut held = rig.origin.hold("/menu");
    let client = rig.get("/menu").spawn();
    let fetch = held.next().await;

    rig.redis.run(&["DEL", &rig.redis.keys("*:lock").await[0]]).await;
    fetch.reply("soup");

    client.await.unwrap();
    assert_eq!(rig[0].get("/menu").await.detail(), "memory");
    assert_eq!(rig[1].get("/menu").await.detail(), "redis");
}

#[tokio::test]
async fn a_release_is_announced_only_if_another_instance_waits() {
    let rig = Rig::fleet(2, "").await;
    let releases = async || rig.redis.calls("publish").await;
    rig.get("/warm-up").await;
    let before = releases().await;

    rig.get("/alone").await;
    assert_eq!(releases().await, before);

    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 2);
    rig.until_waiters(1).await;
    held.reply("soup");
    crowd.answers().await;
    assert_eq!(releases().await, before + 1);
}

#[tokio::test]
async fn a_run_of_hits_from_redis_needs_no_script_and_any_other_read_may_follow_it() {
    let rig = Rig::with("memory.size = 0").await;
    rig.origin.set("/large", "x".repeat(100_000));
    rig.redis.run(&["RPUSH", &rig.redis_key("/junk").await, "junk"]).await;
    for path in ["/small", "/large"] {
        rig.get(path).await;
    }
    rig.until_stat("/fills", 0).await;

    for (path, detail) in [("/large", "redis"), ("/new", "origin"), ("/junk", "origin")] {
        // The script asks for the length of each record that it finds.
        let before = rig.redis.calls("strlen").await;
        for _ in 0..5 {
            assert_eq!(rig.get("/small").await.detail(), "redis");
        }
        assert_eq!(rig.redis.calls("strlen").await, before + 1);

        assert_eq!(rig.get(path).await.detail(), detail);
        rig.until_stat("/fills", 0).await;
    }
}
