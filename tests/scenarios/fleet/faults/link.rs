//! A Redis that is far away, behind a narrow link, or paused. These run with the default `redis.timeout`.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Crowd, Instance, Relay, Reply, Rig, noise, until};

const MIB: usize = 1 << 20;
/// In bytes a second.
const NARROW: u32 = 2_000_000;
const WIDE: u32 = 100_000_000;
const NEAR: Duration = Duration::from_millis(2);
const PAUSE: Duration = Duration::from_millis(300);
const LONGER_THAN_A_LOCK: Duration = Duration::from_secs(4);
const LONG_LIVED: &str = "defaults.refresh = '1h'\n";
const SESSIONS: &str = "session.key = 'login:{token}'\nroute = [{ path = '/me', session = 'required' }]\n";

async fn fleet_behind(size: usize, round_trip: Duration, bytes_per_second: u32) -> (Rig, Relay) {
    let mut rig = Rig::fleet(0, "").await;
    rig.redis.run(&["HSET", "login:ann", "id", "1"]).await;
    let relay = Relay::start(&rig.redis, round_trip, bytes_per_second);
    let setup = rig.setup().toml(&(relay.settings() + LONG_LIVED + SESSIONS));
    rig.instances = join_all((0..size).map(|_| setup.start())).await;
    (rig, relay)
}

async fn log_in(instance: &Instance) -> u16 {
    instance.get("/me").header("authorization", "ann").await.status
}

fn assert_no_outage(rig: &Rig) {
    for instance in &rig.instances {
        assert_eq!(instance.process.logs("Redis is away"), [""; 0]);
    }
}

async fn fill_the_log(rig: &Rig) {
    let tags: Vec<_> = (0..10_000).map(|tag| tag.to_string()).collect();
    assert_eq!(rig.purge(json!({ "tags": tags })).await.status, 200);
}

#[tokio::test]
async fn logins_work_as_soon_as_a_pause_ends() {
    let (rig, relay) = fleet_behind(1, Duration::from_millis(20), u32::MAX).await;
    fill_the_log(&rig).await;

    for _ in 0..3 {
        tokio::join!(relay.pause(PAUSE), log_in(&rig));

        assert_eq!(log_in(&rig).await, 200);
    }
    assert_no_outage(&rig);
}

#[tokio::test]
async fn reconnecting_to_the_same_log_reads_only_what_is_new() {
    let (rig, relay) = fleet_behind(1, NEAR, u32::MAX).await;
    fill_the_log(&rig).await;
    // The old connections may still be carrying the notices of those purges.
    let old = relay.bytes_by_connection().len();

    rig.redis.run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    rig.process.until_log("Redis is back").await;

    // The whole log takes 500 KB.
    let bytes: usize = relay.bytes_by_connection()[old..].iter().sum();
    assert!((1..50_000).contains(&bytes), "{bytes}");
}

#[tokio::test]
async fn a_pause_during_a_herd_costs_no_second_origin_call() {
    let (rig, relay) = fleet_behind(4, NEAR, u32::MAX).await;
    let held = rig.origin.hold("*");
    let crowds: Vec<_> = (0..60).map(|id| rig.spawn_gets(&format!("/shop/{id}"), 4)).collect();
    rig.until_waiters(180).await;

    relay.set_paused(true);
    held.reply("soup");
    relay.pause(PAUSE).await;

    join_all(crowds.into_iter().map(Crowd::answers)).await;
    assert_eq!(rig.origin.calls("*"), 60);
}

#[tokio::test]
async fn a_lock_that_was_asked_for_in_a_long_pause_is_released_after_it() {
    let (rig, relay) = fleet_behind(1, NEAR, u32::MAX).await;
    rig.get("/warm-up").await;
    let before = rig.redis.calls("del").await;

    relay.set_paused(true);
    assert_eq!(rig.get("/menu").await.text(), "v1");
    relay.pause(LONGER_THAN_A_LOCK).await;

    until("the lock is deleted, and not left to lapse", async || rig.redis.calls("del").await > before).await;
    assert!(rig.redis.keys("*:lock").await.is_empty());
}

#[tokio::test]
async fn a_large_body_on_a_narrow_link_holds_up_no_login() {
    let (rig, _relay) = fleet_behind(2, NEAR, NARROW).await;
    let body = noise(4 * MIB, 1);
    rig.origin.set("/report", Reply::ok(&body));

    for instance in &rig.instances {
        let (download, mut logins) = (instance.get("/report").spawn(), vec![]);
        while !download.is_finished() || instance.stat("/fills").await > 0 {
            logins.push(log_in(instance).await);
        }
        assert!(download.await.unwrap().body == body);
        // Behind the body, eight in a row would time out. A busy machine can make one or two do so.
        assert!(!logins.windows(3).any(|three| three == [503; 3]), "{logins:?}");
    }

    assert_eq!(rig.origin.calls("/report"), 1);
    assert_no_outage(&rig);
}

#[tokio::test]
async fn a_new_instance_that_reads_many_large_entries_makes_redis_evict_nothing() {
    let mut rig = Rig::with(LONG_LIVED).await;
    rig.origin.set("*", Reply::ok(noise(2 * MIB, 2)));
    let paths: Vec<_> = (0..24).map(|id| format!("/report/{id}")).collect();
    for path in &paths {
        rig.call("HEAD", path).await;
    }
    rig.until_stat("/fills", 0).await;
    let limit = (rig.redis.info("used_memory").await + 24 * MIB as u64).to_string();
    rig.redis.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", &limit]).await;
    let relay = Relay::start(&rig.redis, NEAR, WIDE);
    rig.add(&(relay.settings() + LONG_LIVED)).await;

    paths.iter().map(|path| rig[1].call("HEAD", path)).collect::<Crowd>().answers().await;

    assert_eq!((rig.redis.info("evicted_keys").await, rig.origin.calls("*")), (0, 24));
}

#[tokio::test]
async fn a_redis_that_is_150_ms_away_is_no_outage() {
    let (rig, _relay) = fleet_behind(2, Duration::from_millis(150), u32::MAX).await;

    rig.assert_united().await;

    assert_no_outage(&rig);
}

#[tokio::test]
async fn a_refresh_uploads_a_large_body_only_if_it_has_changed() {
    let (mut rig, relay) = fleet_behind(2, NEAR, u32::MAX).await;
    rig.add(&format!("{LONG_LIVED}{SESSIONS}memory.size = 0")).await;

    for (refresher, seed, is_uploaded) in
        [(0, 1, true), (0, 1, false), (1, 1, false), (1, 2, true), (0, 2, false)]
    {
        let (body, round) = (noise(MIB, seed), format!("{refresher}-{seed}-{is_uploaded}"));
        rig.origin.set("/report", Reply::ok(&body).header("x-round", &round));
        rig.purge(json!({ "url": "/report", "soft": true })).await;
        let [before, _] = relay.bytes();

        rig[refresher].call("HEAD", "/report").await;
        rig[refresher].until_stat("/fills", 0).await;

        assert_eq!(relay.bytes()[0] - before > MIB, is_uploaded, "{round}");
        let stored = rig[2].get("/report").await;
        assert_eq!((stored.detail(), stored.header("x-round")), ("redis", Some(&*round)));
        assert!(stored.body == body);
    }
}

#[tokio::test]
async fn an_unchanged_body_is_uploaded_after_all_if_redis_has_lost_it() {
    let rig = Rig::fleet(2, "").await;
    let body = noise(MIB, 1);
    rig.origin.set("/report", Reply::ok(&body));
    rig.call("HEAD", "/report").await;
    rig.make_stale("/report").await;
    let mut held = rig.origin.hold("/report");
    let refresh = rig.call("HEAD", "/report").spawn();
    let fetch = held.next().await;

    rig.redis.run(&["DEL", &rig.redis_key("/report").await]).await;
    fetch.reply(Reply::ok(&body));

    refresh.await.unwrap();
    let stored = rig[1].get("/report").await;
    assert!(stored.detail() == "redis" && stored.body == body);
}

#[tokio::test]
async fn the_connection_that_carried_a_large_body_is_replaced_so_that_its_buffers_are_freed() {
    let rig = Rig::start().await;
    rig.origin.set("/report", Reply::ok(noise(2 * MIB, 1)));
    let connections = async || {
        rig.redis
            .run(&["CLIENT", "LIST"])
            .await
            .as_str()
            .unwrap()
            .lines()
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let before = connections().await;

    rig.call("HEAD", "/report").await;

    // The test's own connection is a new one each time.
    until("one of the instance's connections has been replaced", async || {
        let now = connections().await;
        now.len() == before.len() && now.iter().filter(|id| !before.contains(id)).count() == 2
    })
    .await;
    assert_no_outage(&rig);
}
