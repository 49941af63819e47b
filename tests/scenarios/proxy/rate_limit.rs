//! `rate_limit`: one budget for each client, across the fleet.

use crate::harness::{Origin, Rig, Setup, free_port, until};

fn limited(rate: &str, burst: u32, by: &str) -> String {
    format!(
        "route = [{{ path = '/menu', rate_limit = {{ rate = '{rate}', burst = {burst}, by = '{by}' }} }}]"
    )
}

#[tokio::test]
async fn hits_count_against_one_budget_for_the_fleet() {
    let rig = Rig::fleet(3, &limited("1/h", 7, "ip")).await;

    let answers = rig.spawn_gets("/menu", 21).answers().await;

    let refused: Vec<_> = answers.iter().filter(|answer| answer.status != 200).collect();
    assert_eq!(refused.len(), 14);
    for answer in refused {
        assert_eq!((answer.status, answer.ttl(), answer.detail()), (429, "None", "rate-limited"));
        assert!((3500..=3600).contains(&answer.header("retry-after").unwrap().parse::<u32>().unwrap()));
    }
    assert_eq!(rig.get("/unlimited").await.status, 200);
}

#[tokio::test]
async fn the_bucket_fills_again() {
    let rig = Rig::with(&limited("2/s", 1, "ip")).await;

    until("the bucket is empty", async || rig.get("/menu").await.status == 429).await;
    until("there is room for one more", async || rig.get("/menu").await.status == 200).await;
}

#[tokio::test]
async fn neither_a_claimed_address_nor_another_spelling_gets_a_new_budget() {
    let rig = Rig::with(&limited("1/h", 1, "ip")).await;
    rig.get("/menu").await;

    assert_eq!(rig.get("/menu").header("x-forwarded-for", "192.0.2.1").await.status, 429);
    assert_eq!(rig.get("//m%65nu?again").await.status, 429);
}

#[tokio::test]
async fn behind_a_trusted_proxy_the_client_is_the_last_address_that_is_not_one() {
    let trusted = "server.trusted_proxies = ['127.0.0.1', '198.51.100.0/24']";
    let rig = Rig::with(&format!("{trusted}\n{}", limited("1/h", 1, "ip"))).await;

    for (chain, status) in [
        ("192.0.2.1", 200),
        ("192.0.2.2", 200),
        ("192.0.2.1, 198.51.100.9", 429),
        ("203.0.113.5, 192.0.2.2", 429),
    ] {
        assert_eq!(rig.get("/menu").header("x-forwarded-for", chain).await.status, status, "{chain}");
    }
}

#[tokio::test]
async fn a_header_can_name_the_client_and_leaving_it_out_is_no_escape() {
    let rig = Rig::with(&limited("1/h", 1, "header:x-api-key")).await;

    for (key, status) in [("key-of-ann", 200), ("key-of-bob", 200), ("key-of-ann", 429)] {
        assert_eq!(rig.get("/menu").header("x-api-key", key).await.status, status);
    }

    assert_eq!([rig.get("/menu").await.status, rig.get("/menu").await.status], [200, 429]);
    assert!(rig.redis.keys("*key-of-*").await.is_empty(), "a credential reached Redis");
}

#[tokio::test]
async fn without_a_redis_in_reach_each_instance_keeps_its_own_count() {
    let origin = Origin::start().await;
    let alone = Setup::new(&origin.url()).toml(&limited("1/h", 3, "ip"));
    let cut_off = alone.clone().redis(&format!("redis://127.0.0.1:{}", free_port()));

    for setup in [alone, cut_off] {
        let proxy = setup.start().await;
        let crowd = proxy.spawn_gets("/menu", 8);
        assert_eq!(crowd.answers().await.iter().filter(|answer| answer.status == 200).count(), 3);
    }
}
