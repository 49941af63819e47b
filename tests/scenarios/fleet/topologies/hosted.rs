//! What hosted services and Kubernetes do differently from a Redis on one's own machine.

use tokio::net::TcpListener;

use super::until_all_use;
use crate::harness::{Access, Certificate, Cluster, Node, Rig, Sentinel};

#[tokio::test]
async fn a_cluster_is_found_again_however_often_its_primaries_change_address() {
    let mut cluster = Cluster::start(Access::Open).await;
    let rig = Rig::with(&(cluster.settings(0) + "redis.timeout = '250ms'")).await;
    let mut silent_addresses = vec![];

    for change in 0..6 {
        let node = &mut cluster.primaries[change % 3];
        let old_port = node.redis.port;
        node.change_port().await;
        silent_addresses.push(TcpListener::bind(("127.0.0.1", old_port)).await.unwrap());

        until_all_use(&rig, node).await;
    }

    rig.assert_united().await;
}

#[tokio::test]
async fn a_cluster_works_where_publish_is_sharded() {
    let cluster = Cluster::with_sharded_channels().await;

    let rig = Rig::fleet(2, &cluster.settings(0)).await;

    for _ in 0..6 {
        rig.assert_united().await;
    }
    assert_eq!([rig.stat("/redis/outages").await, rig.stat("/purge_log/unacknowledged").await], [0, 0]);
}

#[tokio::test]
async fn a_cluster_works_that_announces_addresses_and_has_a_certificate_for_a_name() {
    let cluster = Cluster::start(Access::ByName(Certificate::for_names(&["localhost"]))).await;

    let rig = Rig::fleet(2, &cluster.settings(0)).await;

    rig.assert_united().await;
}

#[tokio::test]
async fn servers_and_sentinels_that_demand_a_client_certificate_get_the_one_in_tls() {
    let sentinel = Sentinel::start(Access::Mutual(Certificate::new())).await;

    let rig = Rig::fleet(2, &sentinel.settings()).await;

    rig.assert_united().await;
}

#[tokio::test]
async fn the_log_says_so_if_redis_wants_a_client_certificate_and_there_is_none() {
    let access = Access::Mutual(Certificate::new());
    let node = Node::start(&access).await;

    let rig = Rig::with(node.settings(&access).split("redis.tls").next().unwrap()).await;

    assert!(rig.process.until_log("Redis is away").await.contains("redis.tls"));
}

#[tokio::test]
async fn a_self_signed_server_is_trusted_if_it_is_the_ca() {
    let access = Access::Secured(Certificate::self_signed(|_| {}));
    let node = Node::start(&access).await;

    let rig = Rig::fleet(2, &node.settings(&access)).await;

    rig.assert_united().await;
}

#[tokio::test]
async fn the_log_names_the_scheme_to_use_if_the_url_points_at_one_node_of_a_cluster() {
    let cluster = Cluster::start(Access::Open).await;

    let rig = Rig::with(&cluster.primaries[0].settings(&Access::Open)).await;

    assert!(rig.process.until_log("Redis is away").await.contains("redis-cluster://"));
    assert_eq!(rig.get("/menu").await.status, 200);
    assert!(rig.process.logs("Redis is back").is_empty());
}
