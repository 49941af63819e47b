//! Standalone, Sentinel and Cluster: getting in with TLS and passwords, failing over and resharding.

mod hosted;

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::fleet::faults::IMPATIENT;
use crate::harness::{Access, Certificate, Cluster, Load, Node, Redis, Rig, Sentinel, free_port, until};

const LOG: &str = "herdless:purges";

async fn loaded_fleet(redis: &str, seed: u64) -> (Rig, Load) {
    let rig = Rig::fleet(2, &[redis, IMPATIENT, Load::SETTINGS].concat()).await;
    let load = Load::start(&rig, seed);
    (rig, load)
}

/// Waits until every instance has stored an entry on `node`, and is in touch.
async fn until_all_use(rig: &Rig, node: &Node) {
    static ATTEMPTS: AtomicU32 = AtomicU32::new(0);
    for instance in &rig.instances {
        until("the instance stores on the new primary", async || {
            let path = format!("/attempt/{}", ATTEMPTS.fetch_add(1, Ordering::Relaxed));
            instance.get(&path).await;
            !node.redis.keys(&instance.redis_key(&path).await).await.is_empty()
        })
        .await;
    }
    rig.until_redis("up").await;
}

#[tokio::test]
async fn a_password_and_a_database_number_work() {
    let redis = Redis::start_on(free_port(), &["--requirepass", "s3cret"]).await;

    let rig = Rig::fleet(2, &format!("redis.url = 'redis://:s3cret@127.0.0.1:{}/3'", redis.port)).await;

    rig.assert_united().await;
}

#[tokio::test]
async fn a_wrong_password_is_an_outage_that_does_not_print_it() {
    let redis = Redis::start_on(free_port(), &["--requirepass", "s3cret"]).await;

    let rig = Rig::with(&format!("redis.url = 'redis://:mistyped@127.0.0.1:{}'", redis.port)).await;

    assert_eq!(rig.get("/menu").await.status, 200);
    assert!(rig.process.until_log("Redis is away").await.contains("WRONGPASS"));
    assert!(rig.process.logs("mistyped").is_empty());
}

#[tokio::test]
async fn a_standalone_server_works_with_tls_and_a_user() {
    let access = Access::secured();
    let node = Node::start(&access).await;

    let rig = Rig::fleet(2, &node.settings(&access)).await;

    rig.assert_united().await;
}

#[tokio::test]
async fn a_server_signed_by_another_authority_is_not_used() {
    let node = Node::start(&Access::secured()).await;
    let trusted = Access::Secured(Certificate::new());

    let rig = Rig::with(&node.settings(&trusted)).await;

    assert_eq!(rig.get("/menu").await.status, 200);
    assert_eq!(rig.stats().await["redis"]["state"], "away");
    assert_eq!(node.run("DBSIZE").await, 0);
}

#[tokio::test]
async fn sentinel_works_with_tls_and_passwords_while_one_sentinel_is_down() {
    let mut sentinel = Sentinel::start(Access::secured()).await;
    sentinel.add_watcher().await;
    sentinel.watchers[1].process.kill();

    let rig = Rig::fleet(2, &sentinel.settings()).await;

    rig.assert_united().await;
}

#[tokio::test]
async fn clients_do_not_notice_sentinel_replacing_a_killed_or_frozen_primary() {
    for signal in ["KILL", "STOP"] {
        let sentinel = Sentinel::start(Access::Open).await;
        let (rig, load) = loaded_fleet(&sentinel.settings(), 1).await;

        load.during(async {
            sentinel.primary.redis.process.signal(signal);
            sentinel.until_failed_over().await;
            until_all_use(&rig, &sentinel.replica).await;
        })
        .await;

        load.finish().await;
        rig.assert_united().await;
        rig.assert_logged_once("Redis is away", "Redis is back").await;
    }
}

#[tokio::test]
async fn writes_that_a_demoted_primary_acknowledged_are_not_lost() {
    let sentinel = Sentinel::start(Access::Open).await;
    let (rig, load) = loaded_fleet(&sentinel.settings(), 2).await;

    load.run_on().await;
    sentinel.order_failover().await;
    sentinel.until_failed_over().await;
    load.run_on().await;
    // Sentinel would do this some seconds later.
    sentinel.primary.follow(&sentinel.replica).await;
    until_all_use(&rig, &sentinel.replica).await;

    load.finish().await;
    rig.assert_united().await;
}

#[tokio::test]
async fn a_cluster_works_with_tls_and_a_user() {
    let cluster = Cluster::start(Access::secured()).await;

    let rig = Rig::fleet(2, &cluster.settings(0)).await;

    for _ in 0..6 {
        rig.assert_united().await;
    }
}

#[tokio::test]
async fn a_purge_of_many_entries_on_a_cluster_reaches_and_sweeps_every_shard() {
    let cluster = Cluster::start(Access::Open).await;
    let settings = |node| format!("{}\nredis.purge_log = 100", cluster.settings(node));
    let mut rig = Rig::with(&settings(0)).await;
    rig.add(&settings(1)).await;
    rig.origin.on("*", |seen| seen.version().header("surrogate-key", "shops"));
    let paths: Vec<String> = (0..50).map(|id| format!("/shop/{id}")).collect();
    let entries = async |node: &Node| node.redis.keys("herdless:{*}").await.len();

    for (purge, version) in [(json!({ "tag": "shops" }), "v1"), (json!({ "prefix": "/shop/" }), "v2")] {
        for path in &paths {
            assert_eq!(rig.read_everywhere(path).await, version);
        }
        for node in &cluster.primaries {
            assert!(entries(node).await > 0);
        }
        assert_eq!(rig.purge(purge).await.status, 200);
        rig.until_purged_everywhere("/shop/0").await;
    }

    rig.make_a_sweep_due().await;
    for node in &cluster.primaries {
        until("the shard is swept", async || entries(node).await == 0).await;
    }
}

/// Loses the primary that has the purge log, or another one. Either way it is the only node in the URL.
async fn lose_a_primary(signal: &str, with_the_log: bool) {
    let cluster = Cluster::with_replicas(Access::Open).await;
    let lost = (Cluster::first_owner(cluster.slot(LOG).await) + usize::from(!with_the_log)) % 3;
    let (rig, load) = loaded_fleet(&cluster.settings(lost), 3).await;

    load.during(async {
        cluster.primaries[lost].redis.process.signal(signal);
        cluster.replicas[lost].until_primary().await;
        until_all_use(&rig, &cluster.replicas[lost]).await;
    })
    .await;

    load.finish().await;
    for _ in 0..6 {
        rig.assert_united().await;
    }
    rig.assert_logged_once("Redis is away", "Redis is back").await;
}

#[tokio::test]
async fn clients_do_not_notice_a_cluster_losing_the_primary_with_the_purge_log() {
    lose_a_primary("KILL", true).await;
}

#[tokio::test]
async fn clients_do_not_notice_a_cluster_losing_a_primary_with_entries_only() {
    lose_a_primary("KILL", false).await;
}

#[tokio::test]
async fn clients_do_not_notice_a_cluster_replacing_a_frozen_primary() {
    lose_a_primary("STOP", false).await;
}

#[tokio::test]
async fn resharding_under_load_is_no_outage() {
    let cluster = Cluster::start(Access::Open).await;
    let (rig, load) = loaded_fleet(&cluster.settings(0), 4).await;
    let mut slots = vec![cluster.slot(LOG).await];
    for row in Load::rows() {
        slots.push(cluster.slot(&rig.redis_key(&row).await).await);
    }
    slots.sort_unstable();
    slots.dedup();
    let next_owner = |slot| (Cluster::first_owner(slot) + 1) % 3;

    load.run_on().await;
    for &slot in &slots {
        cluster.migrate(slot, Cluster::first_owner(slot), next_owner(slot)).await;
    }
    load.run_on().await;
    for &slot in &slots {
        cluster.assign(slot, next_owner(slot)).await;
    }

    load.finish().await;
    rig.assert_united().await;
    for instance in &rig.instances {
        assert_eq!(instance.process.logs("Redis is away"), [""; 0]);
    }
}

#[tokio::test]
async fn instances_follow_a_planned_failover_while_the_old_primary_still_takes_writes() {
    let sentinel = Sentinel::start(Access::Open).await;
    let rig = Rig::with(&sentinel.settings()).await;

    sentinel.order_failover().await;

    assert!(rig.process.until_log("Redis is away").await.contains("new primary"));
    until_all_use(&rig, &sentinel.replica).await;
}

#[tokio::test]
async fn the_acl_in_the_manual_is_enough_for_sessions_limits_and_the_sweep() {
    let node = Node::start(&Access::Open).await;
    let redis = &node.redis;
    redis.run(&["HSET", "login:token:ann", "id", "1"]).await;
    let rig = Rig::fleet(
        2,
        &format!(
            "{}
        redis.purge_log = 100
        upstream.rate = '1000/s'
        session = {{ key = 'login:token:{{token}}', forward = {{ id = 'x-user-id' }} }}
        route = [{{ path = '/me', session = 'required', rate_limit.rate = '1/h' }}]",
            node.settings(&Access::Open)
        ),
    )
    .await;

    assert_eq!(rig.read_everywhere("/menu").await, "v1");
    assert_eq!(rig[0].get("/me").header("authorization", "ann").await.status, 200);
    assert_eq!(rig[1].get("/me").await.status, 429);
    rig.purge(json!({ "all": true })).await;
    rig.make_a_sweep_due().await;
    until("it is swept", async || redis.keys("herdless:{*").await.is_empty()).await;
    assert_eq!(redis.run(&["ACL", "LOG"]).await, json!([]));
}
