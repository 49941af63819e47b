//! What keeps an origin standing: the cap, the queue, the fleet's rate, replicas and the breaker.

mod fairness;
mod replicas;
mod slow_clients;
mod wire;

use crate::harness::{Crowd, Instance, Origin, Reply, Rig, Setup, until};

const BREAKER: &str = "/upstreams/0/replicas/0/breaker";

/// Asks for twenty URLs that start with `prefix`, one after another, and returns their statuses.
async fn browse(proxy: &Instance, prefix: &str) -> Vec<u16> {
    let mut statuses = vec![];
    for id in 0..20 {
        statuses.push(proxy.get(&format!("{prefix}/{id}")).await.status);
    }
    statuses
}

#[tokio::test]
async fn past_the_cap_requests_queue_and_past_the_queue_they_are_turned_away() {
    let rig = Rig::with("upstream = { max_concurrency = 3, max_queue = 5 }").await;
    let held = rig.origin.hold("*");
    let crowd: Crowd = (0..20).map(|id| rig.get(&format!("/shop/{id}"))).collect();

    until("twelve are turned away", async || crowd.answered() == 12).await;
    rig.origin.until_calls("*", 3).await;
    assert_eq!(rig.stat("/upstreams/0/queued").await, 5);
    held.reply("soup");

    let (served, refused): (Vec<_>, Vec<_>) =
        crowd.answers().await.into_iter().partition(|a| a.status == 200);
    assert_eq!((served.len(), rig.origin.peak()), (8, 3));
    for answer in refused {
        assert_eq!((answer.status, answer.detail()), (503, "overloaded"));
        assert!(answer.header("retry-after").is_some());
    }
}

#[tokio::test]
async fn a_permit_is_held_until_the_body_ends() {
    let rig = Rig::with("upstream.max_concurrency = 1\ndefaults.cache = false").await;
    let mut held = rig.origin.hold("/report");
    let download = tokio::spawn(rig.get("/report").open());
    let feed = held.next().await.stream(Reply::status(200));
    let _begun = download.await.unwrap().unwrap();

    let next = rig.get("/menu").spawn();
    rig.until_stat("/upstreams/0/queued", 1).await;
    feed.finish().await;

    assert_eq!(next.await.unwrap().text(), "v1");
}

#[tokio::test]
async fn a_download_that_its_client_abandons_gives_its_permit_back() {
    let rig = Rig::with("upstream.max_concurrency = 1\ndefaults.cache = false").await;
    let mut held = rig.origin.hold("/report");
    let download = tokio::spawn(rig.get("/report").open());
    let _feed = held.next().await.stream(Reply::status(200));

    drop(download.await.unwrap().unwrap());

    assert_eq!(rig.get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn a_queue_that_times_out_is_one_instances_trouble_and_starts_no_backoff() {
    let settings =
        "upstream = { max_concurrency = 1, queue_timeout = '100ms' }\ndefaults.error_backoff = '1m'";
    let rig = Rig::fleet(2, settings).await;
    let mut held = rig.origin.hold("/slow");
    let _slow = rig[0].get("/slow").spawn();
    let _fetch = held.next().await;

    assert_eq!(rig[0].get("/menu").await.status, 503);
    assert_eq!(rig[1].get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn with_the_origin_busy_a_stale_copy_is_served_instead_of_queueing() {
    let rig = Rig::with("upstream = { max_concurrency = 1, queue_timeout = '1h' }").await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    let mut held = rig.origin.hold("/slow");
    let _slow = rig.get("/slow").spawn();
    let _fetch = held.next().await;

    assert_eq!(rig.get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn the_origins_rate_is_one_budget_for_the_fleet_and_stale_comes_before_an_error() {
    let rig = Rig::fleet(2, "upstream = { rate = '4/h', queue_timeout = '100ms' }").await;

    let mut statuses = vec![];
    for id in 0..6 {
        statuses.push(rig[id % 2].get(&format!("/shop/{id}")).await.status);
    }
    rig.make_stale("/shop/0").await;

    assert_eq!(statuses, [200, 200, 200, 200, 503, 503]);
    assert_eq!(rig[1].get("/shop/0").await.text(), "v1");
    assert_eq!(rig.origin.calls("*"), 4);
}

#[tokio::test]
async fn requests_over_the_rate_queue_for_their_turn() {
    let rig = Rig::with("upstream.rate = '2/s'").await;

    let crowd: Crowd = (0..3).map(|id| rig.get(&format!("/shop/{id}"))).collect();

    assert_eq!(crowd.bodies().await, ["v1"; 3]);
}

#[tokio::test]
async fn the_breaker_fails_fast_for_a_dead_origin_serves_what_is_stored_and_recovers_unaided() {
    let origin = Origin::start().await;
    let (port, proxy) = (origin.port, Setup::new(&origin.url()).start().await);
    proxy.get("/menu").await;
    proxy.purge(serde_json::json!({ "url": "/menu", "soft": true })).await;
    drop(origin);

    let statuses = browse(&proxy, "/shop").await;
    assert!(statuses.starts_with(&[502]) && statuses.contains(&503), "{statuses:?}");
    assert_eq!(proxy.stats().await.pointer(BREAKER).unwrap(), "open");
    assert_eq!(proxy.get("/menu").await.text(), "v1");

    let _revived = Origin::start_on(port).await;
    until("the origin is used again", async || proxy.get("/new").await.status == 200).await;
    proxy.process.until_log("breaker closed").await;
    assert_eq!(proxy.process.logs("breaker opened").len(), 1);
}

#[tokio::test]
async fn an_open_breaker_spares_an_origin_that_answers_503_everywhere() {
    let rig = Rig::start().await;
    rig.origin.set("*", Reply::status(503));
    browse(&rig, "/shop").await;

    until("a request fails fast", async || rig.get("/new").await.detail() == "breaker-open").await;

    assert!(rig.origin.calls("*") < 20);
}

#[tokio::test]
async fn one_broken_url_does_not_take_a_healthy_origin_out() {
    let rig = Rig::with("defaults.cache = false").await;
    rig.origin.set("/broken", Reply::status(503));

    for page in 0..40 {
        rig.get(&format!("/broken?page={page}")).await;
    }

    assert_eq!(browse(&rig, "/shop").await, [200; 20]);
}

#[tokio::test]
async fn an_applications_own_500s_do_not_trip_the_breaker() {
    let rig = Rig::start().await;
    rig.origin.set("*", Reply::status(500));

    assert_eq!(browse(&rig, "/shop").await, [500; 20]);
}

#[tokio::test]
async fn a_crawler_of_broken_ids_shuts_out_nobody_while_good_ids_are_served() {
    let rig = Rig::start().await;
    rig.origin.on("*", |seen| Reply::status(if seen.path().starts_with("/shop/9") { 502 } else { 200 }));

    for round in 0..3 {
        assert_eq!(rig.get(&format!("/shop/{round}")).await.status, 200);
        assert_eq!(browse(&rig, &format!("/shop/9{round}")).await, [502; 20]);
    }
}

#[tokio::test]
async fn a_crawler_that_has_opened_the_breaker_shuts_out_only_itself() {
    let rig = Rig::start().await;
    rig.origin.on("*", |seen| Reply::status(if seen.path() == "/shop/tea" { 200 } else { 502 }));
    assert!(browse(&rig, "/shop").await.contains(&503));

    assert_eq!(rig.get("/shop/tea").header("user-agent", "a browser").await.status, 200);
}

#[tokio::test]
async fn a_broken_route_does_not_take_a_working_one_out() {
    let rig = Rig::start().await;
    rig.origin.on("*", |seen| Reply::status(if seen.path().starts_with("/report") { 503 } else { 200 }));
    rig.get("/shop/100").await;

    browse(&rig, "/report").await;

    assert_eq!(browse(&rig, "/shop").await, [200; 20]);
}
